"""Text reads exactly, however it was saved."""

import pytest

from rocmfix.files import decode_text

LOG = "terminate called after throwing an instance of 'migraphx::exception'\n  what():  Unknown operator: DFT\n"
TEXTS = [
    "x=[1]",
    '{"输入":[1]}',
    '{"图像":[1,3]}',
    '"批" = 4\r\n',
    '{"dims": {"序列长度": 128}}\n',
    '"特征图_1" = [1, 3, 640, 640]\r\n',
    LOG,
    f"模型转换报错如下：\n{LOG}",
    f"{LOG}\x1b[31m已放弃 (核心已转储)\x1b[0m\n",
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gbk"])
def test_text_reads_exactly(encoding):
    assert [decode_text(text.encode(encoding)) for text in TEXTS] == TEXTS


def test_big_endian_with_a_byte_order_mark():
    assert [decode_text(f"\ufeff{text}".encode("utf-16-be")) for text in TEXTS] == TEXTS


@pytest.mark.parametrize("damage", [b"\xff\n", b"\0" * 8, "报错".encode()[:-1]])
def test_damage_spoils_only_itself(damage):
    assert decode_text(LOG.encode() + damage).startswith(LOG)


def test_a_damaged_log_with_colours_keeps_its_chinese():
    assert decode_text(TEXTS[-1].encode() + b"\xff\n").startswith(TEXTS[-1])


def test_an_empty_file():
    assert decode_text(b"") == ""
