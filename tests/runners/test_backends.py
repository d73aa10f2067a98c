"""The same jobs through the C API and through the Python module."""

import contextlib
import glob
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

from rocmfix.errors import UnavailableError
from rocmfix.runners.migraphx.engine import Engine, EngineOptions
from rocmfix.runners.migraphx.worker.tiny import COMMON_TYPES
from tests.machine.support import REAL_PLACE, STANDIN, children, eventually, is_running, launcher, model
from tests.runners import jobs

ADD = model("(float[n,3] x) => (float[n,3] y) <float[1] tenth = {0.1}> { y = Add(x, tenth) }")
X = np.arange(6, dtype=np.float32).reshape(2, 3)
ENDLESS = """(float[1,1] x) => (float[2000,2000] y) <int64[2] size = {2000, 2000}> {
    wide = Expand(x, size)
    y = MatMul(wide, wide)
}"""


@pytest.fixture(scope="module", params=["c", "python"])
def options(request, standin_python):
    if request.param == "c":
        return {"migraphx": REAL_PLACE, "backend": "c", "target": "ref"}
    return {"migraphx": str(STANDIN), "backend": "python", "python": standin_python, "target": "ref"}


@pytest.fixture(scope="module")
def engine(options):
    with contextlib.closing(Engine(EngineOptions(**options))) as engine:
        yield engine


def run(engine, source, feeds, **job):
    shapes = {name: value.shape for name, value in feeds.items()}
    data = {name: value.tobytes() for name, value in feeds.items()}
    return jobs.ask(engine, source, until="run", shapes=shapes, feeds=data, **job)


def arrays(outcome):
    assert outcome.failure is None
    return [output.array() for output in outcome.outputs]


def test_names_its_backend_and_version(engine, options):
    assert engine.info.backend == options["backend"]
    assert engine.info.version.startswith("2.")
    assert engine.info.found_by == "--migraphx"


@pytest.mark.parametrize(("until", "stages"), [("parse", ["parse"]), ("compile", ["parse", "compile"])])
def test_stops_where_asked(engine, until, stages):
    outcome = jobs.ask(engine, ADD, until=until, shapes={"x": (5, 3)})
    assert (outcome.failure, list(outcome.seconds), outcome.outputs) == (None, stages, None)
    assert [(each.dtype, each.shape) for each in outcome.shapes] == [("float32", (5, 3))]


def test_runs_a_file_and_bytes_with_external_data(engine, tmp_path):
    proto = onnx.load_from_string(model("(float[2,3] x) => (float[2,3] y) { y = Add(x, w) }"))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    path = tmp_path / "模型.onnx"
    onnx.save(proto, path, save_as_external_data=True, size_threshold=0)
    for outcome in (run(engine, path, {"x": X}), run(engine, path.read_bytes(), {"x": X}, folder=tmp_path)):
        np.testing.assert_array_equal(arrays(outcome), [2 * X])


def test_every_common_type_comes_back_in_order(engine):
    names = {name: onnx.TensorProto.DataType.Name(number).lower() for name, number in COMMON_TYPES.items()}
    inputs = ", ".join(f"{kind}[2,3] x_{name}" for name, kind in names.items())
    outputs = ", ".join(f"{kind}[3,2] y_{name}" for name, kind in names.items())
    nodes = "\n".join(f"y_{name} = Transpose(x_{name})" for name in names)
    feeds = {f"x_{name}": X.astype(name) for name in names}
    results = arrays(run(engine, model(f"({inputs}) => ({outputs}) {{ {nodes} }}"), feeds))
    for result, value in zip(results, feeds.values(), strict=True):
        np.testing.assert_array_equal(result, value.T, strict=True)


def test_bfloat16_output(engine):
    (result,) = arrays(run(engine, model("(float[2,3] x) => (bfloat16[2,3] y) { y = Cast<to=16>(x) }"), {"x": X}))
    np.testing.assert_array_equal(result, X.astype(ml_dtypes.bfloat16), strict=True)


def test_bfloat16_input_works_or_is_not_blamed_on_the_model(engine):
    widen = model("(bfloat16[2,3] x) => (float[2,3] y) { y = Cast<to=1>(x) }")
    feeds = {"x": X.astype(ml_dtypes.bfloat16)}
    if engine.info.backend == "c":
        np.testing.assert_array_equal(arrays(run(engine, widen, feeds)), [X])
    else:
        with pytest.raises(UnavailableError, match="cannot take a bfloat16 input; use --backend c"):
            run(engine, widen, feeds)


def test_broadcast_and_sliced_outputs(engine):
    views = model("""(float[2,3] x) => (float[4,2,3] wide, float[2,2] part)
        <int64[3] size = {4, 2, 3}, int64[1] one = {1}, int64[1] three = {3}> {
        wide = Expand(x, size)
        part = Slice(x, one, three, one)
    }""")
    wide, part = arrays(run(engine, views, {"x": X}))
    np.testing.assert_array_equal(wide, np.broadcast_to(X, (4, 2, 3)))
    np.testing.assert_array_equal(part, X[:, 1:])


def test_scalar(engine):
    (result,) = arrays(run(engine, model("(float x) => (float y) { y = Neg(x) }"), {"x": np.array(3, np.float32)}))
    assert result.ravel().tolist() == [-3]


def test_empty_input(engine):
    join = model("(float[n,3] past, float[2,3] x) => (float[m,3] y) { y = Concat<axis=0>(past, x) }")
    np.testing.assert_array_equal(arrays(run(engine, join, {"past": X[:0], "x": X})), [X])


def test_empty_slice_of_a_larger_tensor(engine):
    nothing = model("""(float[2,8] x) => (float[0,2] y) <int64[2] starts = {0, 0}, int64[2] ends = {0, 2}> {
        y = Slice(x, starts, ends)
    }""")
    (result,) = arrays(run(engine, nothing, {"x": np.ones((2, 8), np.float32)}))
    assert result.size == 0


def test_exception_keeps_migraphx_words(engine):
    failure = jobs.ask(engine, model("(float[2,2] x) => (float y) { y = Det(x) }")).failure
    assert (failure.stage, failure.kind) == ("parse", "exception")
    assert failure.brief.endswith("Unknown operator: Det")
    assert ".cpp:" in failure.text


@pytest.mark.parametrize(("feeds", "words"), [({}, "wants an input 'x'"), ({"x": b"123"}, "wants 12 bytes")])
def test_wrong_feeds_never_reach_migraphx(engine, feeds, words):
    assert words in jobs.ask(engine, ADD, until="run", feeds=feeds).failure.text


def test_crash_then_a_healthy_job(engine):
    far = model("(float[3] x, int64[1] at) => (float[1] y) { y = GatherElements(x, at) }")
    failure = run(engine, far, {"x": X[0], "at": np.array([1 << 40])}).failure
    assert (failure.stage, failure.kind) == ("run", "crash")
    assert failure.signal_meaning
    assert run(engine, ADD, {"x": X}).failure is None


def test_hang_then_a_healthy_job(engine):
    assert run(engine, model(ENDLESS), {"x": X[:1, :1]}, timeout=0.2).failure.kind == "hang"
    assert run(engine, ADD, {"x": X}).failure is None


def test_a_job_that_shares_its_processor_still_gets_its_whole_limit(options):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        with contextlib.closing(Engine(EngineOptions(**options))) as crowded:
            rival = subprocess.Popen(["sh", "-c", "while :; do :; done"], start_new_session=True)
            try:
                slow = model("(float[1,16] x) => (float[50000,16] y) <int64[2] n = {50000, 1}> { y = Tile(x, n) }")
                failure = jobs.ask(crowded, slow, timeout=0.6).failure
            finally:
                rival.kill()
                rival.wait()
    finally:
        os.sched_setaffinity(0, allowed)
    assert failure.kind == "hang" and failure.cpu_seconds > 0.5


def test_memory_limit(engine, monkeypatch):
    monkeypatch.setenv("ROCMFIX_MEMORY_MB", "1024")
    huge = model("() => (float[n] y) <int64[1] size = {1000000000}> { y = ConstantOfShape<value=float[1]{1}>(size) }")
    assert jobs.ask(engine, huge, until="run").failure.kind == "memory"


def test_saved_program_is_the_one_run(engine):
    outcome, saved = jobs.program(engine, ADD, shapes={"x": X.shape}).exported({"x": X})
    assert list(outcome.seconds) == ["load", "run"]
    assert b"migraphx_version" in saved
    np.testing.assert_array_equal(arrays(outcome), [X + np.float32(0.1)])


def test_fp16_rounds_but_keeps_the_output_type(engine):
    (result,) = arrays(run(engine, ADD, {"x": X}, fp16=True))
    assert result.dtype == np.float32
    np.testing.assert_array_equal(result, result.astype(np.float16))
    np.testing.assert_allclose(result, X + 0.1, rtol=2e-3)


def test_optimize_is_a_stage_and_changes_no_number(options):
    with contextlib.closing(Engine(EngineOptions(**options, optimize=True))) as engine:
        outcome = run(engine, ADD, {"x": X})
    assert list(outcome.seconds) == ["parse", "optimize", "compile", "run"]
    np.testing.assert_array_equal(arrays(outcome), [X + np.float32(0.1)])


def test_no_process_outlives_a_killed_parent(options, tmp_path):
    (tmp_path / "slow.onnx").write_bytes(model(ENDLESS))
    script = (
        "import pathlib; from tests.runners import jobs; from rocmfix.runners.migraphx.engine import *\n"
        f"engine = Engine(EngineOptions(**{asdict(EngineOptions(**options))})); print(flush=True)\n"
        f"jobs.ask(engine, pathlib.Path({str(tmp_path / 'slow.onnx')!r}), until='run', feeds={{'x': bytes(4)}})"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        try:
            parent.stdout.readline()
            (server,) = children(parent.pid)
            (job,) = eventually(lambda: children(server))
        finally:
            parent.send_signal(signal.SIGKILL)
    assert eventually(lambda: not is_running(server) and not is_running(job))


def test_the_worker_runs_on_python_3_8(real, tmp_path):
    pyenv = glob.glob(os.path.join(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"), "versions/3.8*/bin/python"))
    on_path = shutil.which("python3.8")
    found = pyenv or ([on_path] if on_path and "shims" not in on_path else [])
    if not found:
        pytest.skip("no Python 3.8 here")
    options = EngineOptions(migraphx=str(STANDIN), python=launcher(tmp_path / "python", real, found[0]))
    with contextlib.closing(Engine(options)) as engine:
        np.testing.assert_array_equal(arrays(run(engine, ADD, {"x": X})), [X + np.float32(0.1)])
