"""Runs the stored packages of formats 1 and 2, which are STORED_MODEL deployed for n=8..40 on ref."""

import ast
import json
import os
import subprocess
import sys
import threading
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import rocmfix
from rocmfix.packages.contents import runner_source
from tests.machine.support import STANDIN, children
from tests.packages.support import DENSE, STORED_MODEL, deployed, manifest, shares, weighted
from tests.shared import assert_same_numbers, cli, normal, on_onnxruntime

FEEDS = {"x": normal(1, 21, 32, seed=9)}


@pytest.fixture
def stored(request, tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name(f"format-{getattr(request, 'param', 1)}.zip")) as archive:
        archive.extractall(tmp_path / "package")
    return tmp_path / "package"


def edited(folder, change):
    document = manifest(folder)
    change(document)
    (folder / "manifest.json").write_text(json.dumps(document))
    return folder


@pytest.mark.parametrize("stored", [1, 2], indirect=True)
def test_the_stored_package_opens_whole(stored):
    samples = [{"x": normal(1, count, 32, seed=count)} for count in (8, 21, 40, 41, 7)]
    *inside, longer, shorter = shares(weighted(STORED_MODEL), stored, *samples, warns=1)
    assert min(inside) > 0.9 and longer == shorter == 0


@pytest.mark.parametrize("runner", ["stored", "today's", "today's, with the Python module"])
def test_a_package_runs_with_no_rocmfix(stored, alone, tmp_path, runner):
    if runner != "stored":
        (stored / "runner.py").write_text(runner_source())
    variables = {"ROCMFIX_MIGRAPHX": str(STANDIN)} if "module" in runner else {}
    done = alone(stored, FEEDS, "numpy", "onnxruntime", **variables)
    assert done.returncode == 0 and float(done.stdout.split()[0]) > 0.9, done.stderr
    assert runner == "stored" or "parse_onnx" not in done.stderr
    assert_same_numbers(list(np.load(tmp_path / "out.npz").values()), on_onnxruntime(weighted(STORED_MODEL), FEEDS))


def test_onnx_runtime_is_needed_only_for_the_host(alone, tmp_path):
    deployed(weighted(DENSE), folder := tmp_path / "package", dims={"n": "1..4"})
    assert alone(folder, {"x": normal(3, 32)}, "numpy").stdout.split() == ["1.0", "False"]
    assert "pip install onnxruntime" in alone(folder, {"x": normal(5, 32)}, "numpy").stderr
    assert "no working MIGraphX in" in alone(folder, {"x": normal(3, 32)}, "numpy", ROCMFIX_MIGRAPHX=str(folder)).stderr


def test_a_package_for_a_gpu_runs_on_the_host_where_there_is_none(stored, alone):
    (stored / "runner.py").write_text(runner_source())
    edited(stored, lambda document: document["verified_on"].update(target="gpu"))
    done = alone(stored, FEEDS, "numpy", "onnxruntime")
    assert done.stdout.split()[0] == "0.0" and done.stderr.count("finds no GPU") == 1
    assert shares(weighted(STORED_MODEL), stored, FEEDS, warns=1)[0] > 0.9  # ref was asked for by name


def test_the_runner_is_python_3_8_and_defines_each_name_once():
    tree = ast.parse(runner_source(), feature_version=(3, 8))
    names = [each.name for each in tree.body if isinstance(each, ast.FunctionDef | ast.ClassDef)]
    names += [target.id for each in tree.body if isinstance(each, ast.Assign) for target in each.targets]
    assert not [name for name, count in Counter(names).items() if count > 1]
    imports = [each for each in ast.walk(tree) if isinstance(each, ast.Import | ast.ImportFrom)]
    modules = {(getattr(each, "module", None) or each.names[0].name).partition(".")[0] for each in imports}
    assert modules - sys.stdlib_module_names == {"numpy"}


def test_the_session_has_onnx_runtimes_interface(stored):
    with rocmfix.load(stored) as session:
        assert [(each.name, each.type, each.shape) for each in session.get_inputs()] == [
            ("x", "tensor(float)", [1, "n", 32])
        ]
        assert [each.name for each in session.get_outputs()] == ["picked", "found"]
        picked, found = session.run(None, FEEDS)
        assert_same_numbers(session.run(["found", "picked"], {"x": np.asfortranarray(FEEDS["x"])}), [found, picked])
        assert_same_numbers(session.run([], {"x": FEEDS["x"].tolist()}, None), [picked, found])
        for names, feeds, words in (
            (["boxes"], FEEDS, "no output 'boxes'. Its outputs: picked, found"),
            (None, {"image": FEEDS["x"]}, "no input 'image'. Its inputs: x"),
            (None, {}, "'x' is missing"),
            (None, [FEEDS["x"]], "a dict of arrays"),
            (None, {"x": FEEDS["x"].astype(float)}, "takes float32, and this is float64"),
            (None, {"x": FEEDS["x"][0]}, "rank 3.* rank 2"),
            (None, {"x": FEEDS["x"][..., :5]}, "axis 2 must be 32, not 5"),
            (None, {"x": "text"}, "cannot be made an array"),
        ):
            with pytest.raises(rocmfix.InputError, match=words):
                session.run(names, feeds)
    with pytest.raises(rocmfix.RocmfixError, match="closed"):
        session.run(None, FEEDS)


def test_a_session_outlives_its_thread_and_a_crash_of_migraphx(stored):
    before, made = set(children(os.getpid())), []
    thread = threading.Thread(target=lambda: made.append(rocmfix.load(stored, target="ref")))
    thread.start()
    thread.join()
    with made[0] as session:
        expected = session.run(None, FEEDS)
        (worker,) = set(children(os.getpid())) - before
        os.kill(worker, 9)
        os.waitid(os.P_PID, worker, os.WEXITED | os.WNOWAIT)
        assert_same_numbers(session.run(None, FEEDS), expected)
    assert set(children(os.getpid())) <= before


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda folder: (folder / "manifest.json").unlink(), "is not a package"),
        (lambda folder: (folder / "manifest.json").write_text("{"), "not valid JSON"),
        (lambda folder: (folder / "manifest.json").write_text("[]"), "not the manifest of a package"),
        (lambda folder: (folder / "weights.bin").unlink(), "not whole.*weights.bin"),
        (lambda folder: (folder / "weights.bin").write_bytes(bytes(8192)), "weights.bin is damaged"),
        (lambda folder: edited(folder, lambda m: m.update(format_version=4)), "format 4, which is newer"),
        (lambda folder: edited(folder, lambda m: m.pop("profiles")), "lacks 'profiles'"),
        (lambda folder: edited(folder, lambda m: m["profiles"][0].update(programs=[1])), "nothing gives"),
        (lambda folder: edited(folder, lambda m: m["programs"][0].update(file="../x.onnx")), "outside the package"),
        (lambda folder: edited(folder, lambda m: m.update(original=str(folder / "original.onnx"))), "outside"),
        (
            lambda folder: (folder / "weights.bin").symlink_to((folder / "weights.bin").rename(folder.parent / "w")),
            "outside the package",
        ),
    ],
)
def test_a_damaged_package_gets_a_clear_error(stored, damage, words):
    damage(stored)
    with pytest.raises(rocmfix.InputError, match=words):
        rocmfix.load(stored)


def test_a_manifest_that_an_editor_saved_reads_the_same(stored):
    text = (stored / "manifest.json").read_text().replace("\n", "\r\n")
    (stored / "manifest.json").write_text(text, encoding="utf-8-sig")
    assert shares(weighted(STORED_MODEL), stored, FEEDS)[0] > 0.9


def test_compiled_programs_are_kept_and_a_damaged_one_is_made_again(stored, monkeypatch):
    monkeypatch.delenv("ROCMFIX_CACHE")

    def entries():
        assert shares(weighted(STORED_MODEL), stored, FEEDS)[0] > 0.9
        return {each: each.stat().st_ino for each in (stored / "cache").glob("*/*")}

    first = entries()
    (entry,) = (stored / "cache").glob("*/*")
    assert entry.suffix == ".mxr" and entries() == first
    whole = entry.read_bytes()
    entry.write_bytes(whole[:200] + bytes(len(whole) - 200))
    (again,) = entries()
    assert again.read_bytes()[200:].strip(b"\0")
    for variable in ("HIP_VISIBLE_DEVICES", "MIGRAPHX_DISABLE_MLIR"):
        monkeypatch.setenv(variable, "1")
        count = len(entries())
    assert count == 3


def test_where_the_package_cannot_be_written_the_cache_goes_elsewhere(stored, real, tmp_path, monkeypatch):
    monkeypatch.delenv("ROCMFIX_CACHE")
    (stored / "cache").write_text("in the way, for root too")
    for home in (tmp_path / "home", stored / "cache"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(home))
        assert shares(weighted(STORED_MODEL), stored, FEEDS, migraphx=real.path)[0] > 0.9
    assert len(list((tmp_path / "home").rglob("*.mxr"))) == 1


def test_the_command_runs_twice_at_once_and_reports_the_share(stored, tmp_path):
    np.savez(tmp_path / "in.npz", **FEEDS)
    words = [sys.executable, "-m", "rocmfix", "run", stored, "--inputs", tmp_path / "in.npz", "--format", "json", "-o"]
    started = [subprocess.Popen([*words, tmp_path / f"{each}.npz"], stdout=subprocess.PIPE) for each in "ab"]
    for process, name in zip(started, "ab", strict=True):
        report = json.loads(process.communicate(timeout=120)[0])
        assert (process.returncode, report["migraphx"]["target"]) == (0, "ref") and report["migraphx_share"] > 0.9
        got = np.load(tmp_path / f"{name}.npz")
        assert_same_numbers([got["picked"], got["found"]], on_onnxruntime(weighted(STORED_MODEL), FEEDS))
    assert {each.suffix for each in (tmp_path / "compiled").glob("*/*")} == {".mxr"}


def test_the_command_warns_once_outside_the_range_and_loses_nothing(stored, tmp_path):
    np.savez(given := tmp_path / "in.npz", x=normal(1, 50, 32))
    done = cli("run", stored, "--inputs", given, "-o", tmp_path / "out.npz")
    assert (done.returncode, (done.stdout + done.stderr).count("outside the sizes")) == (0, 1)
    for output, flags, words in ((tmp_path / "out.npz", [], "--force"), (given, ["--force"], "never replaced")):
        done = cli("run", stored, "--inputs", given, "-o", output, *flags)
        assert done.returncode == 2 and words in done.stderr


def test_a_loop_is_right_in_each_later_session_although_migraphx_loads_it_wrongly(tmp_path):
    model = weighted(
        """g (float[4,32] x) => (float[4,32] y, float[4,32] z) <int64 n = {2}, bool yes = {1}> {
        a = MatMul(x, w1)
        y, z = Loop(n, yes, x, a) <body = step (int64 i, bool go, float[4,32] p, float[4,32] q) =>
            (bool on, float[4,32] r, float[4,32] s) { on = Identity(go)  r = MatMul(p, w2)  s = Sub(q, p) }> }"""
    )
    deployed(model, tmp_path / "package", target="ref")
    for _session in range(2):
        assert shares(model, tmp_path / "package", {"x": normal(4, 32)}) == [1]
