"""Choosing the simulator, and what a job on it comes to."""

import contextlib
import json
import os
import shutil
from pathlib import Path

import pytest

from rocmfix.errors import InputError, NoMigraphxError, SimulatorGapError, UnavailableError
from rocmfix.machine.doctor.checkup import examine
from rocmfix.report.doctor import as_text
from rocmfix.runners.migraphx import tuning
from rocmfix.runners.migraphx.engine import Engine, EngineOptions, try_target
from rocmfix.runners.migraphx.installs import runtime_folder
from rocmfix.runners.migraphx.worker import tiny
from rocmfix.runners.simulator import installation
from rocmfix.runners.simulator.cards import CARDS
from tests.machine.support import REAL_PLACE, STANDIN, model
from tests.runners import jobs

REAL = Path(REAL_PLACE).absolute()


@pytest.fixture
def without_simulator(machine):
    runtime_folder().mkdir(parents=True)
    (runtime_folder() / "usr").symlink_to(REAL / "usr")
    return runtime_folder()


@pytest.fixture
def installed(simulator, without_simulator):
    """The real simulator, with caches of this test's own."""
    (without_simulator / "simulator").symlink_to(REAL / "simulator")


def started(**options):
    return contextlib.closing(Engine(EngineOptions(**options)))


def chosen(**options):
    with started(**options) as engine:
        return engine.info.target, engine.info.arch


def test_auto_takes_the_simulator_where_there_is_no_card(installed):
    with started() as engine:
        assert (engine.info.target, engine.info.arch, engine.info.gpu_tested) == ("sim", "gfx90a", False)
        assert engine.info.target_reason == "this MIGraphX cannot load a gpu target"
        assert engine.notes == []


def test_a_card_comes_before_the_simulator(installed, machine, standin_python, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "1")
    monkeypatch.setenv("ROCM_PATH", str(STANDIN.parent))
    monkeypatch.setattr("rocmfix.runners.migraphx.installs._interpreter", lambda _python: standin_python)
    assert chosen() == ("gpu", None)
    assert chosen(arch="MI100") == ("sim", "gfx908")


def test_without_a_simulator_auto_takes_ref_and_arch_names_the_command(without_simulator):
    assert chosen() == ("ref", None)
    with pytest.raises(NoMigraphxError, match="runtime install --simulator"):
        chosen(arch="gfx90a")


def test_the_variable_gives_way_to_both_flags(installed, monkeypatch):
    monkeypatch.setenv("ROCMFIX_ARCH", "RX 7900 XTX")
    assert chosen() == chosen(target="sim") == ("sim", "gfx1100")
    assert chosen(arch="gfx942") == ("sim", "gfx942")
    assert chosen(target="ref") == ("ref", None)


def test_only_the_named_runtime_is_looked_in(installed):
    assert chosen(migraphx=str(runtime_folder()))[0] == "sim"
    assert chosen(migraphx=str(runtime_folder() / "usr"))[0] == "ref"
    with pytest.raises(NoMigraphxError, match="leave out --migraphx"):
        chosen(migraphx=str(runtime_folder() / "usr"), target="sim")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"arch": "gfx90a", "target": "ref"}, "cannot go with --target ref"),
        ({"arch": "gfx90a", "target": "gpu"}, "cannot go with --target gpu"),
        ({"target": "sim", "backend": "python"}, "only MIGraphX's C API"),
        ({"arch": "RTX 4090"}, "not a card that rocmfix knows"),
    ],
)
def test_bad_options(machine, options, words):
    with pytest.raises(InputError, match=words):
        chosen(**options)


def test_a_dcus_note_reaches_the_engine(installed):
    with started(arch="K100 AI") as engine:
        assert "Hygon DCU" in engine.notes[0]


def test_a_broken_simulator_is_passed_over_only_by_auto(without_simulator):
    (without_simulator / "simulator").mkdir()
    with started() as engine:
        assert engine.info.target == "ref"
        assert "runtime install --simulator` repairs it" in engine.notes[0]
    with pytest.raises(UnavailableError, match="the simulator does not start"):
        chosen(target="sim")
    assert "simulator-broken" in [fault.code for fault in examine(EngineOptions()).faults]


def test_changed_sources_get_a_build_and_kernels_of_their_own(installed, tmp_path, monkeypatch):
    def folders():
        return installation.build_folder(tmp_path), installation._kernel_cache(tmp_path)

    before = folders()
    copy = shutil.copytree(installation.NATIVE.parent, tmp_path / "copy") / "native"
    monkeypatch.setattr(installation, "NATIVE", copy)
    assert folders() == before
    (copy / "blas/new.hpp").touch()
    assert (folders()[0] != before[0], folders()[1] != before[1]) == (True, False)
    (copy / "kernel/new.hpp").touch()
    assert folders()[1] != before[1]


@pytest.mark.sampled(4)
@pytest.mark.parametrize("arch", CARDS)
def test_every_architecture_runs_a_model(simulator, arch):
    with started(arch=arch) as engine:
        assert try_target(engine.worker, engine.target) is None


def test_it_runs_where_the_cache_cannot_be_written(simulator, machine, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", __file__)
    with started(migraphx=str(REAL), target="sim") as engine:
        assert try_target(engine.worker, engine.target) is None


def test_no_switch_of_migraphx_is_set(simulator):
    names = {name for name, _ in simulator().worker.install.environment if not name.startswith("ROCMFIX_SIM_")}
    assert names == {"GLIBC_TUNABLES"}


def test_a_gap_is_no_verdict_and_the_engine_goes_on(simulator):
    lrn = model("(float[1, 4, 2, 2, 2] x) => (float[1, 4, 2, 2, 2] y) { y = LRN<size = 3>(x) }")
    with pytest.raises(SimulatorGapError, match="says nothing about the model: MIOpen's"):
        jobs.ask(simulator(), lrn, until="run", feeds={"x": bytes(128)})
    assert jobs.ask(simulator(), tiny.doubling(4)).failure is None


def test_doctor_tries_the_card_and_marks_the_simulator_in_use(installed, machine):
    checkup = examine(EngineOptions(arch="gfx928"), machine)
    assert [(each.arch, each.used) for each in checkup.installs] == [(None, False), ("gfx908", True)]
    text = as_text(checkup)
    assert "sim  works as gfx908" in text and "note[nearest-arch]" in text
    assert text.endswith("(simulated GPU; no real GPU was tested).")


def test_doctor_misses_the_simulator_only_when_asked_for_it(without_simulator, machine):
    assert [fault.code for fault in examine(EngineOptions(), machine).faults] == ["no-gpu"]
    assert examine(EngineOptions(arch="gfx90a"), machine).faults[0].code == "no-simulator"


# Only MLIR's kernels are tuned, and Debian's build has none. So this shows that MIGraphX reads and writes the file.
SOLVED = [[{"name": "gpu::mlir_op", "problem": "conv -n 1"}, "v2:64,64"]]


def test_migraphx_is_handed_earlier_tuning_and_hands_it_back(installed, monkeypatch):
    returned = []
    monkeypatch.setattr(tuning.TuningCache, "read", lambda _self: json.dumps(SOLVED).encode())
    monkeypatch.setattr(tuning.TuningCache, "add", lambda _self, text: returned.append(text))
    with started() as engine:
        assert jobs.ask(engine, model("(float[2] x) => (float[2] y) { y = Identity(x) }")).failure is None
    assert returned[0] != json.dumps(SOLVED).encode(), "MIGraphX lays its own file out over several lines"
    assert json.loads(returned[0]) == SOLVED


def test_the_users_own_tuning_file_is_used(installed, tmp_path, monkeypatch):
    monkeypatch.setenv("MIGRAPHX_PROBLEM_CACHE", str(tmp_path / "mine.json"))
    with started() as engine:
        assert jobs.ask(engine, model("(float[2] x) => (float[2] y) { y = Identity(x) }")).failure is None
    assert os.path.exists(tmp_path / "mine.json")
