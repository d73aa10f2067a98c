"""The command as users run it."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import onnx
import pytest

import rocmfix
from rocmfix.cli.arguments import regroup
from tests.shared import cli, text_model

ROOT = Path(__file__).parents[2]


def test_check_names_the_node_and_the_command_that_it_prints_cures_it(case):
    model, _ = case("torch_slice_assign_concat")
    first = cli("check", model.name, cwd=model.parent)
    assert first.returncode == 1
    assert "Concat '/Concat_1' (node 38 of 40) does not parse" in first.stdout
    assert "same_ndims: concat: Number of dimensions do not match" in first.stdout
    command = shlex.split(first.stdout.splitlines()[-1])
    assert command[:2] == ["rocmfix", "freeze"]
    assert cli(*command[1:], cwd=model.parent).returncode == 0
    last = cli("check", command[-1], "--target", "ref", cwd=model.parent)
    assert last.returncode == 0 and "no GPU was tested" in last.stdout


def test_a_hostile_name_stays_text_in_the_suggested_command(tmp_path):
    model = text_model("g (float[n,k] x) => (float[n,k] y) { y = Relu(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "x$(touch made);'`"
    onnx.save(model, tmp_path / "-a b.onnx")
    command = cli("check", "./-a b.onnx", cwd=tmp_path).stdout.splitlines()[-1]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(command, shell=True, cwd=tmp_path, env={**os.environ, "PATH": path}, capture_output=True)
    assert done.returncode == 0 and not (tmp_path / "made").exists()


@pytest.fixture
def no_migraphx(tmp_path):
    """A named install is the only one tried, and this one cannot load."""
    (tmp_path / "libmigraphx_c.so.3").write_bytes(b"")
    return {"ROCMFIX_MIGRAPHX": str(tmp_path)}


def test_without_migraphx_there_are_predictions_and_no_verdict(case, out, no_migraphx):
    model, _ = case("op_mish")
    done = cli("check", model, "--rocm", "6.2", "--format", "json", env=no_migraphx)
    report = json.loads(done.stdout)
    assert (done.returncode, report["verdict"], report["migraphx"]) == (3, "unknown", None)
    assert [(each["node"]["name"], each["evidence"]) for each in report["findings"]] == [("Mish_5", "predicted")]
    assert report["next_steps"][0]["command"] == "rocmfix runtime install"
    assert (cli("fix", model, "-o", out, env=no_migraphx).returncode, out.exists()) == (3, False)
    assert (cli("freeze", model, "-o", out, env=no_migraphx).returncode, out.exists()) == (3, True)


def test_a_folder_is_checked_past_a_bad_file_and_the_worst_result_counts(case, tmp_path):
    case("op_mish"), case("pad_edge")
    done = cli("check", tmp_path, "--jobs", "2", "--format", "json")
    assert (done.returncode, [each["verdict"] for each in json.loads(done.stdout)["reports"]]) == (1, ["fail", "pass"])
    (tmp_path / "empty.onnx").touch()
    done = cli("check", tmp_path, "--jobs", "2", "--no-compare")
    assert done.returncode == 2
    assert all(name in "".join(done.stdout.splitlines()[-3:]) for name in ("empty", "op_mish", "pad_edge"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["check", "absent.onnx"], "cannot read absent.onnx: No such file"),
        (["check", "m.onnx", "--format", "xml"], "--format must be one of"),
        (["check", "m.onnx", "--target", "tpu"], "--target must be one of"),
        (["check", "m.onnx", "--timeout", "0"], "--timeout must be"),
        (["check", "m.onnx", "--migraphx", "/nowhere"], "--migraphx names /nowhere"),
        (["freeze", "m.onnx", "-o", "o.onnx"], "--dim n=1..8"),
        (["explain", "empty-concat"], "Did you mean empty-concat-input"),
    ],
)
def test_bad_usage_is_exit_2_with_its_cause(words, cause, tmp_path):
    onnx.save(text_model("g (float[n,2] x) => (float[n,2] y) { y = Relu(x) }"), tmp_path / "m.onnx")
    done = cli(*words, cwd=tmp_path, stdin=subprocess.DEVNULL)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("line", "regrouped"),
    [
        ("--input-dim @x 1 3 @y 8 m.onnx", ["--input-dim", "@x 1 3 @y 8", "m.onnx"]),
        ("--shape x:[1, 3] y:1x8 m.onnx", ["--shape", "x:[1, 3]", "--shape", "y:1x8", "m.onnx"]),
        ("--outputs a b -o o", ["--outputs", "a", "--outputs", "b", "-o", "o"]),
        ("--save-mxr -o o", ["--save-mxr", ".", "-o", "o"]),
        ("--save-mxr p.mxr", ["--save-mxr", "p.mxr"]),
        ("--save-mxr m.onnxtxt", ["--save-mxr", ".", "m.onnxtxt"]),
        ("--outputs /a/b c m.ONNX", ["--outputs", "/a/b", "--outputs", "c", "m.ONNX"]),
        ("--outputs a ./model", ["--outputs", "a", "./model"]),
        ("--shape x=1 y=1,2..9 ./run=3", ["--shape", "x=1", "--shape", "y=1,2..9", "./run=3"]),
        ("--shape x:[1, 32..64:32] models", ["--shape", "x:[1, 32..64:32]", "models"]),
    ],
)
def test_options_of_several_words_whatever_is_on_disk(line, regrouped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert regroup(line.split()) == regrouped
    for word in line.split():
        Path(Path(word).name).touch()
    assert regroup(line.split()) == regrouped


def test_a_log_is_explained_and_with_the_model_points_at_the_node(case, no_migraphx):
    log = ROOT / "fixtures" / "dcu-concat-abort.log"
    text = cli("explain", "-", input=log.read_text()).stdout
    assert all(each in text for each in ("Hygon", "same_ndims", "ONNX Concat", "empty-concat-input", "rocmfix check"))
    for env in ({}, no_migraphx):
        done = cli("explain", log, "--model", case("torch_slice_assign_concat")[0], "--format", "json", env=env)
        assert [each["name"] for each in json.loads(done.stdout)["nodes"]] == ["/Concat_1"]


def test_a_rules_page_is_printed():
    page = cli("explain", "pad-mode").stdout
    assert all(heading in page for heading in ("What happens", "Why", "Releases", "At export", "With rocmfix"))


def descendants(pid):
    found = []
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found += [each for child in map(int, children.read_text().split()) for each in (child, *descendants(child))]
    return found


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def eventually(condition):
    for _ in range(600):
        if result := condition():
            return result
        time.sleep(0.1)
    raise AssertionError("it did not happen")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_command_leaves_no_process_and_no_file(number, case, tmp_path):
    model, _ = case("tile_many_repeats")
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "rocmfix", "fix", model, "-o", scratch / "out.onnx", "--target", "ref"]
    env = {**os.environ, "TMPDIR": str(scratch)}
    del env["ORT_DISABLE_TELEMETRY"]
    restore = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, preexec_fn=restore) as process:

        def stuck_job():
            before = descendants(process.pid)
            time.sleep(0.5)
            return before if len(before) >= 4 and before == descendants(process.pid) else None

        workers = eventually(stuck_job)
        process.send_signal(number)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode in (128 + number, -number)
    eventually(lambda: not any(map(is_running, workers)))
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("group", [(), ("runtime",)])
def test_every_summary_fits_80_columns(group):
    listed = cli(*group, "--help", env={"COLUMNS": "80"}).stdout.partition("Commands:\n")[2].splitlines()
    assert len(listed) >= 2
    assert all(len(line) <= 80 and re.fullmatch(r"  \S.*[^.]\.", line) for line in listed), listed


def test_help_and_version_import_nothing_heavy():
    for flag, expected in (("--help", "Examples:"), ("--version", f"rocmfix {rocmfix.__version__}")):
        done = cli(flag, env={"PYTHONPROFILEIMPORTTIME": "1"})
        assert expected in done.stdout
        assert not re.search(r"\|\s+(numpy|onnx|rich)\b", done.stderr)


def test_shell_completion_offers_the_commands():
    env = {"_ROCMFIX_COMPLETE": "complete_bash", "COMP_WORDS": "rocmfix f", "COMP_CWORD": "1"}
    assert cli(env=env).stdout.split() == ["freeze", "fix"]


def test_the_api_takes_a_proto_leaves_it_alone_and_prints_nothing(out, capfd):
    model = text_model("g (float[n,3] x) => (float[n,3] y) { y = Mish(x) }", 18)
    before = model.SerializeToString()
    assert rocmfix.check(model).verdict == "fail"
    assert rocmfix.freeze(model, out, shapes={"x": [2, 3]}).verdict == "fail"
    assert rocmfix.fix(model, out, dims={"n": 2}, force=True).verdict == "pass"
    assert rocmfix.bundle(model, out.with_suffix(".zip")).written[0].role == "bundle"
    assert model.SerializeToString() == before
    assert capfd.readouterr() == ("", "")


def test_a_wheel_works_outside_the_checkout(case, tmp_path):
    """The dependencies are borrowed from this environment; rocmfix itself comes from the wheel."""
    source, site = tmp_path / "source", tmp_path / "site"
    source.mkdir()
    subprocess.run(["cp", "-r", "rocmfix", "pyproject.toml", "README.md", "LICENSE", source], cwd=ROOT, check=True)
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", site, source]
    subprocess.run(install, check=True, capture_output=True)
    env = {"PYTHONPATH": str(site), "PYTHONVERBOSE": "1"}
    done = cli(
        "check", case("torch_slice_assign_concat")[0], "--rocm", "6.2", "--format", "html", cwd=tmp_path, env=env
    )
    assert done.returncode == 1 and "/Concat_1" in done.stdout
    assert str(site / "rocmfix") in done.stderr and str(ROOT / "rocmfix") not in done.stderr
    assert (site / "rocmfix" / "py.typed").exists()
