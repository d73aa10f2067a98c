"""What a program is known by, what is kept of it, and what may stand in for it."""

import contextlib
import os
import signal
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from rocmfix.errors import InputError
from rocmfix.graph import digest
from rocmfix.graph.load import load
from rocmfix.graph.model import Model
from rocmfix.runners import log
from rocmfix.runners.migraphx.cache import ProgramCache
from rocmfix.runners.migraphx.engine import Engine, EngineOptions
from rocmfix.runners.migraphx.job import Answer, CompileOptions
from rocmfix.runners.migraphx.outcome import Failure, Outcome, read_failure
from rocmfix.runners.migraphx.process import Worker
from rocmfix.runners.migraphx.worker.store import Store
from tests.runners import jobs
from tests.shared import Const, node_model, normal, text_model

W, X, OTHER = normal(32, 32), {"in0": normal(2, 32, seed=1)}, {"in0": normal(2, 32, seed=2)}
PLAIN = CompileOptions()


def product(weights=W):
    return Model(node_model("MatMul", X["in0"], Const(weights))[0])


def assert_right(outcome, feeds, weights=W):
    np.testing.assert_allclose(outcome.outputs[0].array(), feeds["in0"] @ weights, atol=1e-4)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCMFIX_CACHE", str(tmp_path / "programs"))
    return tmp_path / "programs"


@pytest.fixture
def command(folder, engine, monkeypatch):
    """Gives the engine with an empty memory, as the next command has it."""

    def start():
        monkeypatch.setattr(engine, "cache", ProgramCache())
        return engine

    return start


def answer_with(monkeypatch, action, change):
    real = Worker.run

    def run(worker, job, on_outcome=lambda _outcome: None):
        answer = change(real(worker, job)) if job.action == action else real(worker, job)
        for outcome in (answer.built, *answer.runs):
            on_outcome(outcome)
        return answer

    monkeypatch.setattr(Worker, "run", run)


def compile_in_a_new_process(options=PLAIN):
    with contextlib.closing(Engine(EngineOptions(target="ref"))) as engine:
        engine.compile(product(), options).compiled()


def test_one_compile_serves_every_question_and_the_next_command(command, compiles, caplog):
    for _ in range(2):
        engine = command()
        assert engine.compile(product(), PLAIN).compiled().failure is None
        assert engine.compile(product(), PLAIN).parsed().shapes[0].shape == (2, 32)
        for feeds in (X, OTHER, X):
            assert_right(engine.compile(product(), PLAIN).run(feeds), feeds)
    assert (compiles().total(), jobs.done(caplog, "parse").total(), jobs.done(caplog, "run").total()) == (1, 0, 4)


def test_other_weights_options_or_builds_miss(command, compiles, monkeypatch):
    engine, changed = command(), W.copy()
    changed[31, 31] += 1
    assert_right(engine.compile(product(), PLAIN).run(X), X)
    assert_right(engine.compile(product(changed), PLAIN).run(X), X, changed)
    others = {"fp16": True, "optimize": True, "shapes": {"in0": (3, 32)}, "switches": {"MIGRAPHX_DISABLE_MLIR": "1"}}
    for name, value in others.items():
        engine.compile(product(), CompileOptions(**{name: value})).compiled()
    monkeypatch.setenv("MIGRAPHX_ENABLE_NHWC", "1")
    compile_in_a_new_process()
    compile_in_a_new_process(CompileOptions(switches={"MIGRAPHX_ENABLE_NHWC": ""}))
    assert compiles().total() == 7
    monkeypatch.delenv("MIGRAPHX_ENABLE_NHWC")
    assert "libmigraphx_ref" in engine.worker.build(engine.target)
    answer_with(monkeypatch, "describe", lambda answer: replace(answer, build=answer.build.replace("2.", "3.")))
    compile_in_a_new_process()
    assert compiles().total() == 8


def key(proto, folder=Path()):
    return digest.as_migraphx_reads(Model(proto, folder), {})


def test_the_key_ignores_what_the_parser_does_not_read(tmp_path):
    proto = product().proto
    before = key(proto), digest.of_declarations(Model(proto))
    proto.graph.node[0].name = proto.graph.name = proto.doc_string = proto.graph.node[0].doc_string = "other"
    proto.graph.output[0].type.CopyFrom(proto.graph.input[0].type)
    proto.graph.value_info.add(name="in1")
    proto.metadata_props.add(key="a", value="b")
    assert key(proto) == before[0] and digest.of_declarations(Model(proto)) != before[1]
    proto.graph.initializer[0].CopyFrom(onnx.helper.make_tensor("in1", onnx.TensorProto.FLOAT, W.shape, W.ravel()))
    assert key(proto) == before[0]
    proto.graph.initializer[0].CopyFrom(numpy_helper.from_array(W, "in1"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="data")
    assert key(proto, tmp_path) == digest.as_migraphx_reads(load(tmp_path / "m.onnx"), {}) == before[0]
    (tmp_path / "new").write_bytes(bytes(W.nbytes))
    (tmp_path / "new").replace(tmp_path / "data")
    assert before[0] not in (key(proto, tmp_path), digest.as_migraphx_reads(load(tmp_path / "m.onnx"), {}))


def test_the_key_keeps_the_spellings_that_matter(engine, case, tmp_path):
    misread = load(case("external_data_key_order")[0])
    ordered = misread.copy_proto()
    ordered.graph.initializer[0].external_data.sort(key=lambda entry: ["location", "offset", "length"].index(entry.key))
    assert key(ordered, misread.folder) != key(misread.proto, misread.folder)
    blank, newer = product().proto, product().proto
    blank.graph.node[0].input.append("")
    newer.opset_import.add(domain="other", version=30)
    assert len({key(product().proto), key(blank), key(newer)}) == 3
    unsorted = text_model("g (float[2] x) => (float[2] y) { y = Neg(a)  a = Abs(x) }")
    onnx.save(unsorted, tmp_path / "unsorted.onnx")
    read = load(tmp_path / "unsorted.onnx")
    as_file, as_written, as_sorted = (
        engine.compile(each, PLAIN).key for each in (read, Model(unsorted), Model(read.proto))
    )
    assert as_file == as_written != as_sorted
    branch = "g (bool c, float x) => (float y) { y = If <then_branch = t () => (float a) { a = Neg(x) }> (c) }"
    assert key(text_model(branch)) != key(text_model(branch.replace("Neg", "Abs")))


def test_an_exception_is_kept_with_its_words(command, compiles):
    unknown = Model(node_model("Det", normal(2, 2))[0])
    first, second = (command().compile(unknown, PLAIN).run({}).failure for _ in range(2))
    assert (first, compiles().total()) == (second, 1) and "Unknown operator: Det" in second.text


@pytest.mark.parametrize(
    ("log", "ending", "in_one_command", "in_three"),
    [
        ("", {"signal_number": signal.SIGSEGV, "timeout": None}, 2, 2),
        ("", {"signal_number": None, "timeout": 1}, 1, 3),
        ("", {"signal_number": signal.SIGKILL, "timeout": None}, 1, 3),
        ("MIGraphX Error: std::bad_alloc", {"signal_number": None, "timeout": None}, 1, 3),
        ("MIGraphX Error: write: No space left on device", {"signal_number": None, "timeout": None}, 1, 3),
    ],
    ids=["crash", "timeout", "killed", "memory", "disk"],
)
def test_a_crash_is_confirmed_and_the_machines_failures_are_not_kept(
    command, compiles, monkeypatch, log, ending, in_one_command, in_three
):
    failure, engine = read_failure("compile", log, **ending), command()
    answer_with(monkeypatch, "compile", lambda _answer: Answer(Outcome(failure), []))
    assert [engine.compile(product(), PLAIN).run(feeds).failure for feeds in (X, OTHER, X, X)] == [failure] * 4
    assert compiles().total() == in_one_command
    for _ in range(2):
        command().compile(product(), PLAIN).compiled()
    assert compiles().total() == in_three


def test_a_crash_that_does_not_come_again_is_forgotten(command, monkeypatch):
    with monkeypatch.context() as once:
        answer_with(once, "compile", lambda _answer: Answer(Outcome(Failure("compile", "crash", "died")), []))
        assert command().compile(product(), PLAIN).compiled().failure
    assert_right(command().compile(product(), PLAIN).run(X), X)


def with_zeros(answer):
    runs = [
        replace(run, outputs=[replace(each, data=bytes(len(each.data))) for each in run.outputs]) for run in answer.runs
    ]
    return replace(answer, runs=runs)


@pytest.mark.parametrize(
    "change",
    [
        lambda _answer: Answer(Outcome(Failure("load", "crash", "died")), []),
        lambda answer: replace(answer, runs=[*answer.runs[:-1], Outcome(Failure("run", "crash", "died"))]),
        with_zeros,
    ],
    ids=["does not load", "crashes", "is wrong"],
)
def test_a_bad_saved_copy_is_no_verdict(command, monkeypatch, change):
    answer_with(monkeypatch, "load", change)
    for _ in range(2):
        engine = command()
        for feeds in (X, OTHER):
            assert_right(engine.compile(product(), PLAIN).run(feeds), feeds)


def test_a_program_that_cannot_be_saved_still_runs(command, monkeypatch):
    monkeypatch.setattr("rocmfix.runners.migraphx.program.path_of", lambda _file: "/nonexistent/program")
    program = command().compile(product(), PLAIN)
    for feeds in (X, OTHER):
        assert_right(program.run(feeds), feeds)
    assert program.exported(X)[0].failure.stage == "save"


@pytest.mark.parametrize("suffix", [".mxr", ".json"])
def test_a_damaged_entry_is_made_again(command, compiles, folder, suffix):
    command().compile(product(), PLAIN).compiled()
    (entry,) = folder.glob(f"*/*{suffix}")
    entry.write_bytes(entry.read_bytes()[:-20])
    for _ in range(2):
        assert_right(command().compile(product(), PLAIN).run(X), X)
    assert compiles().total() == 2
    assert {stat.S_IMODE(each.stat().st_mode) for each in (folder, *folder.rglob("*"))} == {0o700, 0o600}


@pytest.mark.parametrize("obstacle", ["off", "in the way", "full"])
def test_with_no_disk_a_command_still_compiles_once(command, compiles, folder, monkeypatch, obstacle):
    if obstacle == "off":
        monkeypatch.setenv("ROCMFIX_CACHE_MB", "0")
    elif obstacle == "full":
        monkeypatch.setattr(
            "rocmfix.runners.migraphx.worker.store.sha256_of", lambda _file: Path("/dev/full").write_text("x")
        )
    else:
        folder.write_text("for root too")
    for _ in range(2):
        engine = command()
        for feeds in (X, OTHER):
            assert_right(engine.compile(product(), PLAIN).run(feeds), feeds)
    assert compiles().total() == 2 and not list(folder.glob("*/*"))


def test_an_interrupted_job_keeps_its_program_and_its_slow_runs(command, compiles, caplog, monkeypatch):
    monkeypatch.setattr("rocmfix.runners.migraphx.program._SLOW_RUN_SECONDS", 0)

    def interrupt(record):
        if record.job.action == "run" and jobs.done(caplog, "run"):
            raise KeyboardInterrupt
        return True

    with monkeypatch.context() as once, pytest.raises(KeyboardInterrupt):
        once.setattr(log.LOGGER, "filters", [interrupt])
        command().compile(product(), PLAIN).run(X, [OTHER])
    for feeds in (X, OTHER):
        assert_right(command().compile(product(), PLAIN).run(feeds), feeds)
    assert (compiles().total(), jobs.done(caplog, "run").total()) == (1, 2)


def test_a_long_job_shows_its_pass_and_its_time(monkeypatch):
    shown, clock = [], iter([0, 0.5, 2.5])
    monkeypatch.setattr(log, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    log.noting_steps(shown.append)("compiling")
    with log.showing(lambda: "fuse_pointwise") as tick:
        tick()
        tick()
    assert shown == ["compiling", "compiling: MIGraphX is in fuse_pointwise, 2 s", "compiling"]


def test_a_bad_limit_is_named(command, monkeypatch):
    monkeypatch.setenv("ROCMFIX_CACHE_MB", "1G")
    with pytest.raises(InputError, match="ROCMFIX_CACHE_MB must be a whole number"):
        command()


def test_the_least_recently_used_go_first_and_other_files_stay(tmp_path):
    store, keys = Store(tmp_path, 4 << 20), [f"{number:032x}" for number in range(5)]
    (tmp_path / "notes.txt").write_text("mine")
    for number, name in enumerate(keys[:3]):
        assert store.put(name, ".mxr", lambda file: file.write(bytes(1 << 20)))
        (entry,) = tmp_path.glob(f"*/{name}*")
        os.utime(entry, (0, entry.stat().st_mtime - 100 + number))
    abandoned = entry.with_name(f"{keys[4]}-{'0' * 16}.partial")
    abandoned.write_bytes(bytes(100))
    os.utime(abandoned, (0, 0))
    assert store.read(keys[0], ".mxr")
    assert store.put(keys[3], ".mxr", lambda file: file.write(bytes(1 << 20)))
    assert not store.put(keys[4], ".mxr", lambda file: file.write(bytes(5 << 20)))
    assert [bool(store.read(name, ".mxr")) for name in keys] == [True, False, True, True, False]
    assert (tmp_path / "notes.txt").exists() and not list(tmp_path.rglob("*.partial"))


def test_writers_and_readers_at_once_see_only_whole_entries(tmp_path):
    def work(number):
        store = Store(tmp_path, 1 << 20)
        store.put("a" * 32, ".mxr", lambda file: file.write(bytes([number]) * 100_000))
        return store.read("a" * 32, ".mxr")

    with ThreadPoolExecutor(4) as threads:
        seen = [each for each in threads.map(work, range(40)) if each]
    assert seen and all(each == each[:1] * 100_000 for each in seen)


def test_the_reference_evaluates_equal_models_and_feeds_once(reference, compiles, caplog):
    weights = normal(32, 32, seed=77)
    for _ in range(2):
        assert reference.trace(product(weights), dict(X)).outputs
        reference.run(product(weights), {"in0": X["in0"].copy()})
    assert jobs.done(caplog, "reference").total() == 2
    for each, feeds in ((weights + 1, X), (weights, OTHER)):
        np.testing.assert_allclose(reference.run(product(each), feeds)[0], feeds["in0"] @ each, atol=1e-4)
