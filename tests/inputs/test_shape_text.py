import re

import pytest

from rocmfix.errors import InputError
from rocmfix.inputs.shape_text import parse_dims, parse_shapes, read_shapes_file
from tests.inputs.mutation import mutants, survivors

IMAGE = (1, 3, 640, 640)
ONE_INPUT = [
    "x=1,3,640,640",
    "x:1,3,640,640",
    "x:[1, 3, 640, 640]",
    "x:1x3x640x640",
    "'x':1x3x640x640",
    " x = (1, 3, 640, 640,) ",
    "x=torch.Size([1, 3, 640, 640])",
    "x=1,3,640,640,",
    "1,3,640,640",
    "[1, 3, 640, 640]",
    "1×3×640×640",
    "1*3*640*640",
    "@x 1 3 640 640",
    "x：1，3，640，640",
    "x＝【１，３，６４０，６４０】",
]
TWO_INPUTS = [
    ["x=1,3,640,640", "y=1,8"],
    ["x:1x3x640x640,y:1x8"],
    ["x:1,3,640,640 y:1,8"],
    ["x:1,3,640,640;y:1,8"],
    ["x:[1, 3, 640, 640] y:[1, 8]"],
    ["x:[1,3,640,640],y:[1,8]"],
    ["@x 1 3 640 640 @y 1 8"],
    ["x：1，3，640，640，y：1，8", "y=1,8"],
]
PIECES = [*",:=;[]()@x-. \n\0'\"，：²٣{}", "9" * 5000, "scalar", "null", "1e999", "true", "\udc80", "[" * 3000]


@pytest.mark.parametrize("text", ONE_INPUT)
def test_spellings_of_one_shape(text):
    assert parse_shapes([text], ["x"]) == {"x": IMAGE}


@pytest.mark.parametrize("texts", TWO_INPUTS)
def test_spellings_of_two_shapes(texts):
    assert parse_shapes(texts, ["x", "y"]) == {"x": IMAGE, "y": (1, 8)}


@pytest.mark.parametrize("name", ["input:0", "a=b", "/enc/in.1", "a,b", "7", "2,3", "x2", "输入：一", "my input", "@a"])
@pytest.mark.parametrize("form", ["x=4,5,{}=1,2", "x:4x5,{}:1x2", "x:4,5 {}:[1, 2]", "@x 4 5 @{} 1 2"])
def test_names_that_hold_separators(name, form):
    assert parse_shapes([form.format(name)], ["x", "input", "a", name]) == {"x": (4, 5), name: (1, 2)}


@pytest.mark.parametrize("text", ["x=,y=1", "x=[] y=1", "y=1,x=", "x:scalar,y:1", "@x @y 1", "x=() y=1", "x= y=1"])
def test_scalars(text):
    assert parse_shapes([text], ["x", "y"]) == {"x": (), "y": (1,)}


def test_unknown_names_and_impossible_sizes_come_back_as_written():
    found = parse_shapes(["images:0:-1,0,3", "图：像=2", "@other 1 2"], ["x"])
    assert found == {"images:0": (-1, 0, 3), "图：像": (2,), "other": (1, 2)}


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        (["1,3"], "names no input, and the model's inputs are 'x', 'y:0'"),
        (["x=batch,3"], "'batch' is not a size"),
        (["x=1,h,w,y:0=2"], "'h' is not a size"),
        (["x=1,3.5"], "'3.5' is not a size"),
        (["x=1,,3"], "a size or a name is missing"),
        (["x=1,3,y"], "'y' is not a size"),
        (["x:[1,"], "needs quotes"),
        (["y:0"], "gives no sizes"),
        ([""], "empty"),
        (["x=" + "9" * 30], "too large"),
        (["x=1,2", "x=1,3"], "twice, as [1, 2] and as [1, 3]"),
    ],
)
def test_malformed_shapes_are_explained(texts, words):
    with pytest.raises(InputError, match=re.escape(words)):
        parse_shapes(texts, ["x", "y:0"])


@pytest.mark.parametrize(
    ("texts", "dims"),
    [
        (["batch=1,4,8,4"], {"batch": (1, 4, 8)}),
        (["a=1,b=2", "c:3"], {"a": (1,), "b": (2,), "c": (3,)}),
        (["a：1，4，b＝２"], {"a": (1, 4), "b": (2,)}),
        (["past + 1=0", "Max(1, s0)=2", "@batch 4"], {"past + 1": (0,), "Max(1, s0)": (2,), "batch": (4,)}),
    ],
)
def test_dims(texts, dims):
    assert parse_dims(texts) == dims


@pytest.mark.parametrize("text", ["4", "batch", "batch=", "size=640x480", "a=1,a=2", "=3"])
def test_malformed_dims(text):
    with pytest.raises(InputError, match="--dim"):
        parse_dims([text])


FILES = {
    "a.json": '{"format_version": 1,\n"shapes": {"x": [1, 3], "in.1": "2x4"},\n"dims": {"批": [1, 4], "n": 2}}',
    "a.TOML": 'format_version = 1\n[shapes]\nx = [1, 3]\nin.1 = "2，4"\n[dims]\n"批" = "1,4"\nn = 2\n',
    "flat": '{"x": [1.0, "3"], "x": [1, 3], "in.1": "[2, 4]", "dims": {"批": [1, 4], "n": "2"}}',
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "gbk"])
@pytest.mark.parametrize("name", FILES)
def test_files_as_editors_save_them(tmp_path, name, encoding):
    (tmp_path / name).write_bytes(FILES[name].replace("\n", "\r\n").encode(encoding))
    assert read_shapes_file(tmp_path / name, ["x", "in.1"]) == (
        {"x": (1, 3), "in.1": (2, 4)},
        {"批": (1, 4), "n": (2,)},
    )


def test_an_input_may_be_called_dims(tmp_path):
    (tmp_path / "s.json").write_text('{"dims": [2], "shapes": []}')
    assert read_shapes_file(tmp_path / "s.json", ["dims", "shapes"]) == ({"dims": (2,), "shapes": ()}, {})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"x": [1], "x": [2]}', "twice"),
        ('{"x": [1], "shapes": {"x": [2]}}', "twice"),
        ('{"format_version": 2, "x": [1]}', "upgrade"),
        ('{"x": [1, null]}', "holds null"),
        ('{"x": [true]}', "holds true"),
        ('{"x": [1.5]}', "holds 1.5"),
        ('{"batch": 4}', 'goes in "dims"'),
        ('{"x": [1,\n', "not valid JSON.*line 2"),
        ("x: [1]", "not valid TOML"),
        ("", "gives no sizes"),
    ],
)
def test_malformed_files_are_explained(tmp_path, text, words):
    (tmp_path / "sizes").write_text(text)
    with pytest.raises(InputError, match=words):
        read_shapes_file(tmp_path / "sizes", ["x"])


def whole_numbers(table):
    return all(type(size) is int for sizes in table.values() for size in sizes)


def test_mutated_strings_are_read_or_refused():
    damaged = list(mutants([*ONE_INPUT, *(texts[0] for texts in TWO_INPUTS)], PIECES, 2000))
    assert all(map(whole_numbers, survivors(lambda text: parse_shapes([text], ["x"]), damaged)))
    assert all(map(whole_numbers, survivors(lambda text: parse_dims([text]), damaged)))


def test_mutated_files_are_read_or_refused(tmp_path):
    def read(text):
        (tmp_path / "sizes").write_bytes(text.encode(errors="surrogateescape"))
        shapes, dims = read_shapes_file(tmp_path / "sizes", ["x"])
        return shapes | dims

    assert all(map(whole_numbers, survivors(read, mutants(list(FILES.values()), PIECES, 800))))
