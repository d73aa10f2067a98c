import io
import re
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest

from rocmfix.findings import NextStep
from tests.report.samples import ALL, CONCAT, FAILED, FIXED, FORMATS, HEAD, MISHES, TAIL, rendered, with_suffix, write
from tests.report.snapshot import assert_snapshot

CONTROLS = "\x1b[2J\r\x07\x9b\u202e\udc80\nforged"


class Screen(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def ordinary_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)


def on_screen(report):
    screen = Screen()
    write([report], "text", screen)
    return screen.getvalue()


def test_snapshot():
    assert_snapshot("several.txt", rendered(ALL, "text", several=True))


def test_only_several_has_a_table():
    assert "first problem" not in rendered([FAILED], "text")
    assert "first problem" in rendered([FAILED], "text", several=True)


def test_colour_only_on_a_terminal_that_wants_it(monkeypatch):
    coloured = on_screen(FAILED)
    assert "\x1b[1;31merror[empty-concat-input]" in coloured
    monkeypatch.setenv("NO_COLOR", "1")
    assert on_screen(FAILED) == re.sub(r"\x1b\[[\d;]*m", "", coloured)


def test_prose_wraps_but_commands_do_not(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    command = "rocmfix check model.onnx" + " --dim batch=1" * 20
    lines = on_screen(replace(FIXED, summary="word " * 40, next_steps=(NextStep(reason="Run", command=command),)))
    assert f"\nRun:\n  {command}\n" in lines
    assert "word " * 20 not in lines


@pytest.mark.parametrize("encoding", ["ascii", "gbk", "utf-8"])
@pytest.mark.parametrize("format", FORMATS)
def test_no_control_character_reaches_any_stream(format, encoding):
    text = rendered(with_suffix(ALL, CONTROLS + "图😀"), format, encoding)
    assert text.replace("\n", "").isprintable()
    assert "\nforged" not in text


def test_narrow_encodings_keep_what_they_can():
    assert "model.onnx | 40 nodes" in rendered([FAILED], "text", "ascii")
    assert "特征" in rendered([FAILED], "text", "gbk")


@pytest.mark.parametrize("encoding", ["ascii", "utf-8"])
def test_a_command_with_unshowable_names_still_pastes(encoding):
    name = "it's 图\x1b[0m\n$HOME.onnx"
    step = NextStep(reason="Run", command=shlex.join(["printf", "%s", name]))
    command = rendered([replace(FAILED, next_steps=(step,))], "text", encoding).splitlines()[-1]
    assert subprocess.run(["bash", "-c", command], capture_output=True, check=True).stdout == name.encode()


def test_different_failures_under_one_code_are_not_grouped():
    findings = (MISHES[0], replace(MISHES[1], migraphx_error="something else"))
    text = rendered([replace(FAILED, findings=findings)], "text")
    assert text.count("error[unknown-operator]") == 2


def test_the_telling_input_of_hundreds_is_shown():
    text = rendered([replace(FAILED, findings=(replace(CONCAT, inputs=(*[HEAD] * 300, TAIL)),))], "text")
    assert "input 300" in text
    assert "and 293 more inputs" in text


def test_text_imports_nothing_heavy():
    code = "import sys, rocmfix.report.text, rocmfix.report.progress; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"rich", "numpy", "rocmfix.report.html", "rocmfix.rules"} & set(loaded)
