"""A package and its session stay right when files change, processes fork or die, and inputs share memory."""

import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
from unittest import mock

import numpy as np
import onnx
import pytest

import rocmfix
from rocmfix.packages import folder as folders
from rocmfix.packages.runner.manifest import read_package
from rocmfix.runners.migraphx.worker.memory import HostMemory
from rocmfix.runners.migraphx.worker.runs import run_on_bytes
from tests.packages.support import DENSE, deploy, deployed, shares, weighted
from tests.shared import assert_same_numbers, normal, on_onnxruntime

FORKS = """
import os, sys, warnings, numpy as np, rocmfix
warnings.simplefilter("ignore")
session = rocmfix.load(sys.argv[1], target="ref")
inside, outside = ({"x": np.ones((rows, 32), "f")} for rows in (2, 9))
first = [session.run(None, each)[0] for each in (inside, outside)]
if os.fork() == 0:
    try:
        session.run(None, inside)
    except rocmfix.RocmfixError as error:
        print(error)
    if sys.argv[2] == "closes":
        session.close()
    sys.exit()
assert os.wait()[1] == 0
assert all((session.run(None, each)[0] == old).all() for each, old in zip((inside, outside), first))
"""
KILLED = """
import os, pathlib, sys
from rocmfix.packages.folder import staged
real = pathlib.Path.rename
def rename(self, target):
    real(self, target)
    os.kill(os.getpid(), 9)
pathlib.Path.rename = rename
with staged(pathlib.Path(sys.argv[1]), force=True) as partial:
    (partial / "weights.bin").write_bytes(b"half")
"""


@pytest.fixture(scope="module")
def two_profiles(tmp_path_factory):
    deployed(weighted(DENSE), folder := tmp_path_factory.mktemp("dense") / "package", dims=["n=2,4"])
    return folder


@pytest.fixture
def folder(two_profiles, tmp_path):
    return shutil.copytree(two_profiles, tmp_path / "package")


def test_a_session_never_mixes_two_packages(folder, tmp_path):
    small, large, outside = ({"x": normal(rows, 32)} for rows in (2, 4, 5))
    with rocmfix.load(folder, target="ref") as session:
        before = session.run(None, small)
        other = weighted(DENSE.replace("w1", "w3"))
        deployed(other, folder, dims=["n=2,4"], force=True)
        entries = set((tmp_path / "compiled").iterdir())
        assert_same_numbers(session.run(None, small), before)
        for feeds in (large, outside):
            with pytest.raises(rocmfix.RocmfixError, match="after this session opened it"):
                session.run(None, feeds)
        assert set((tmp_path / "compiled").iterdir()) == entries
    assert shares(other, folder, small, large) == [1, 1]


@pytest.mark.parametrize("ending", ["closes", "leaves"])
def test_a_forked_process_gets_a_clear_error_and_harms_nothing(folder, ending):
    done = subprocess.run([sys.executable, "-c", FORKS, folder, ending], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and "before a fork" in done.stdout, done.stderr


def test_every_changed_digit_of_the_manifest_is_refused(folder):
    text = (folder / "manifest.json").read_text()
    for digit in re.finditer(r"\d", text):
        (folder / "manifest.json").write_text(f"{text[: digit.start()]}{abs(int(digit[0]) - 1)}{text[digit.end() :]}")
        with pytest.raises(rocmfix.InputError, match=r"is damaged|not valid JSON"):
            read_package(folder)
    folders.check_destination(folder, force=True)  # deploying again is the cure
    (folder / "manifest.json").write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")
    assert len(read_package(folder).profiles) == 2


def test_inputs_that_start_at_one_address_get_buffers_of_their_own():
    memory, backend = np.arange(64, dtype=np.uint8), mock.MagicMock()
    feeds = {"short": memory[:16].data, "long": memory.data, "same": memory.data}
    backend.parameters.return_value = {name: len(data) for name, data in feeds.items()}
    run_on_bytes(backend, buffers := HostMemory(), None, feeds)
    addresses = backend.run.call_args.args[1].values()
    assert [ctypes.string_at(each, buffers.sizes[each]) for each in addresses] == list(map(bytes, feeds.values()))
    assert len(set(addresses) - {memory.ctypes.data}) == 3


def test_too_many_profiles_are_refused(tmp_path):
    sizes = ",".join(map(str, range(1, 101)))
    model = weighted("g (float[n,m] x) => (float[n,m] y) { y = Relu(x) }")
    with pytest.raises(rocmfix.InputError, match="10,000 combinations, and the limit is 256"):
        deploy(model, tmp_path / "package", dims=[f"n={sizes}", f"m={sizes}"])


def test_a_package_keeps_none_of_the_exporters_paths(tmp_path):
    model = weighted(
        """g (float[4,32] x, bool flag) => (float[4,32] y) { a = local.Twice(x)  b = MatMul(a, w1)
            y = If(flag) <then_branch = t () => (float[4,32] p) { p = Relu(b) },
                          else_branch = e () => (float[4,32] q) { q = Neg(b) }> }
        <domain: "local", opset_import: ["" : 17]> Twice (u) => (v) { v = Add(u, u) }""",
        local=1,
    )
    graph, trace = model.graph, 'File "/home/ada/net.py", line 3, in forward'
    body, function = graph.node[-1].attribute[0].g, model.functions[0]
    for part in (
        model,
        graph,
        body,
        function,
        *graph.node,
        *body.node,
        *function.node,
        *graph.input,
        *graph.initializer,
    ):
        part.doc_string = trace
        part.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    graph.name = "/Users/ada/net.pb"
    kept = {"names": "{0: 'cat/dog'}", "licence": "https://example.com/terms/of/use", "character": "a\n/\n\\\n"}
    for key, value in {**kept, "data": r"C:\Users\ada\coco.yaml", "args": "{'from': '~/ada'}"}.items():
        model.metadata_props.add(key=key, value=value)
    deployed(model, folder := tmp_path / "package")
    assert not [each.name for each in folder.glob("*.onnx") if b"ada" in each.read_bytes()]
    assert not [each.name for each in folder.iterdir() if os.fsencode(tmp_path) in each.read_bytes()]
    original = onnx.load(folder / "original.onnx")
    assert {each.key: each.value for each in original.metadata_props} == kept
    feeds = {"x": normal(4, 32), "flag": np.array(False)}
    assert_same_numbers(on_onnxruntime(original, feeds), on_onnxruntime(model, feeds))


def test_the_next_deploy_clears_what_a_killed_one_left_and_spares_a_live_one(folder, tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED, folder]).returncode == -signal.SIGKILL
    assert not folder.exists() and len(list(tmp_path.glob(".rocmfix-*"))) == 1
    with folders.staged(tmp_path / "live", force=False) as partial:
        (partial / "weights.bin").touch()
        folders.check_destination(tmp_path / "another", force=False)
        assert list(tmp_path.glob(".rocmfix-*")) == [partial.parent]
    assert sorted(os.listdir(tmp_path)) == ["live", "package"] and len(read_package(folder).profiles) == 2


def test_the_largest_difference_is_measured_on_migraphx_or_not_given(tmp_path, monkeypatch):
    model = weighted("""g (float16[64,32] x) => (float16[64,32] y) <float16 large = {17408}> {
        u = Cast <to = 10> (w1)  a = MatMul(x, u)  b = Mul(a, large)  y = Sin(b) }""")
    feeds = {"x": normal(64, 32).astype(np.float16)}
    report = deployed(model, tmp_path / "package", inputs=feeds)
    with rocmfix.load(tmp_path / "package", target="ref") as session:
        gap = np.abs(session.run(None, feeds)[0].astype(float) - on_onnxruntime(model, feeds)[0]).max()
    assert report.max_abs_difference >= gap > 0
    monkeypatch.setattr("rocmfix.packages.verifying.Verifier._affordable_runs", lambda *_: 0)
    assert deployed(weighted(DENSE), tmp_path / "slow", dims={"n": 2}).max_abs_difference is None
