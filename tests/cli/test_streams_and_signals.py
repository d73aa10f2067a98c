"""What happens to the process does not get blamed on the model, or on rocmfix."""

import os
import re
import signal
import subprocess
import sys
import textwrap

import onnx
import pytest

from tests.shared import cli, text_model

CHECK = "check good.onnx --target ref"


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, op_type in (("good", "Relu"), ("bad", "Mish")):
        onnx.save(text_model(f"g (float[2] x) => (float[2] y) {{ y = {op_type}(x) }}", 18), f"{name}.onnx")


def redirected(words, redirection, **streams):
    command = ["sh", "-c", f'exec "$0" -m rocmfix {words} {redirection}', sys.executable]
    done = subprocess.run(command, **{"capture_output": not streams, **streams}, text=True, timeout=300)
    done.stderr = done.stderr and re.sub(r"(?m)^\[[\d mins]+\] .*\n", "", done.stderr)  # a slow machine's progress
    return done


@pytest.fixture
def unread_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("words", "status"),
    [
        *((f"{CHECK} --format {each}", 0) for each in ("text", "json", "markdown", "sarif", "html")),
        ("check bad.onnx --target ref", 1),
        *((each, 0) for each in ("--help", "--version", "explain", "inspect good.onnx", "doctor --backend python")),
    ],
)
def test_the_status_is_the_same_with_no_reader(words, status, unread_pipe):
    for redirection in ("", ">&-"):
        done = redirected(words, redirection, stdout=unread_pipe, stderr=subprocess.PIPE)
        assert (done.returncode, done.stderr) == (status, "")


@pytest.mark.parametrize("redirection", ["", "2>&-", "2>/dev/full"])
@pytest.mark.parametrize("words", ["check absent.onnx", "check --no-such-flag"])
def test_an_error_that_nobody_reads_keeps_its_status(words, redirection, unread_pipe):
    done = redirected(words, redirection, stdout=subprocess.PIPE, stderr=unread_pipe)
    assert (done.returncode, done.stdout) == (2, "")


def test_a_model_is_written_with_every_stream_closed():
    assert redirected("fix bad.onnx -o out.onnx --target ref", "<&- >&- 2>&-").returncode == 0
    onnx.checker.check_model("out.onnx")


def test_a_closed_input_is_an_empty_one():
    closed, empty = (redirected("explain -", each) for each in ("<&-", "</dev/null"))
    assert (closed.returncode, closed.stdout, closed.stderr) == (empty.returncode, empty.stdout, empty.stderr)


@pytest.mark.parametrize("words", [CHECK, "--version", "explain"])
def test_a_report_lost_to_a_full_disk_is_an_error(words):
    done = redirected(words, ">/dev/full")
    assert (done.returncode, done.stderr) == (2, "error: standard output: No space left on device\n")


@pytest.mark.parametrize(
    ("module", "how"),
    [
        ("rocmfix.cli.app", "interrupt()"),
        ("typer", "interrupt()"),
        ("onnx", "interrupt()"),
        ("onnx", "as_a_native_module_does()"),
        ("onnx", "InADestructor(); time.sleep(200)"),
    ],
)
def test_ctrl_c_during_start_up_is_quiet(tmp_path, module, how):
    hook = f"""
        import signal, sys, time
        def interrupt():
            signal.raise_signal(signal.SIGINT)
        def as_a_native_module_does():
            try:
                interrupt()
            except BaseException:
                raise ImportError("initialization failed")
        class InADestructor:
            def __del__(self):
                interrupt()
        class Finder:
            def find_spec(self, name, *_):
                if name == {module!r} and "good.onnx" in sys.argv:
                    {how}
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.meta_path.insert(0, Finder())
    """
    (tmp_path / "sitecustomize.py").write_text(textwrap.dedent(hook))
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    done = cli(*CHECK.split(), env={"PYTHONPATH": path})
    assert (done.returncode, done.stdout, done.stderr) == (128 + signal.SIGINT, "", "")
