"""Choosing a target and a card. The GPU here is the stand-in module's pretence."""

import contextlib
import os
import signal

import pytest

from rocmfix.errors import InputError, UnavailableError
from rocmfix.runners.gpu import Gpu
from rocmfix.runners.migraphx.engine import Engine, EngineOptions
from rocmfix.runners.migraphx.installs import candidates
from rocmfix.runners.migraphx.job import CompileOptions, Job
from rocmfix.runners.migraphx.process import Worker
from rocmfix.runners.migraphx.worker import tiny
from rocmfix.runners.ref import Ref
from tests.machine.support import STANDIN, eventually, is_running


@pytest.fixture
def info(machine, standin_python, monkeypatch):
    def start(cards, **options):
        monkeypatch.setenv("STANDIN_GPUS", str(cards))
        with contextlib.closing(
            Engine(EngineOptions(migraphx=str(STANDIN), python=standin_python, **options))
        ) as engine:
            return engine.info

    return start


def test_auto_takes_a_gpu_that_works(info):
    found = info(1)
    assert (found.target, found.gpu_tested, found.target_reason) == ("gpu", True, None)


def test_auto_falls_back_and_says_why(info):
    found = info(0)
    assert (found.target, found.gpu_tested) == ("ref", False)
    assert found.target_reason == "a tiny model fails to compile: get_device_id: No device"


def test_gpu_never_falls_back(info):
    with pytest.raises(UnavailableError, match=r"--target gpu does not work here.*No device"):
        info(2, target="gpu", device=2)


def test_device_counts_among_the_visible_cards(info, monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "7, 1")
    assert info(2, device=1).target == "gpu"
    with pytest.raises(UnavailableError, match="not among the 2 visible devices"):
        info(2, device=2)


@pytest.mark.parametrize(("options", "words"), [({"target": "tpu"}, "--target must be"), ({"device": -1}, "from 0")])
def test_bad_options(info, options, words):
    with pytest.raises(InputError, match=words):
        info(1, **options)


@pytest.mark.parametrize("ending", ["crash", "interrupt"])
def test_a_gpu_compile_leaves_no_compiler_and_no_file(machine, standin_python, tmp_path, monkeypatch, ending):
    scratch, pid_file = tmp_path / "scratch", tmp_path / "pid"
    scratch.mkdir()
    end = "kill -SEGV $PPID" if ending == "crash" else f"kill -USR1 {os.getpid()}"
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setenv("STANDIN_GPUS", "1")
    monkeypatch.setenv("STANDIN_COMPILER", f"mktemp -d && echo $$ > {pid_file} && {end}; exec sleep 100")
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with contextlib.closing(Worker(next(candidates(str(STANDIN), python=standin_python)))) as worker:
            job = Job(tiny.doubling(1), Gpu(), CompileOptions(timeout=60))
            if ending == "crash":
                assert worker.run(job).built.failure.signal == "SIGSEGV"
            else:
                with pytest.raises(KeyboardInterrupt):
                    worker.run(job)
            assert list(scratch.iterdir()) == []
            assert eventually(lambda: not is_running(int(pid_file.read_text())))
            assert worker.run(Job(tiny.doubling(1), Ref(), CompileOptions(timeout=60))).built.failure is None
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_a_job_that_sleeps_is_ended_by_the_wall_clock(machine, standin_python, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "1")
    monkeypatch.setenv("STANDIN_COMPILER", "exec sleep 100")
    with contextlib.closing(Worker(next(candidates(str(STANDIN), python=standin_python)))) as worker:
        assert worker.run(Job(tiny.doubling(1), Gpu(), CompileOptions(timeout=0.5))).built.failure.kind == "hang"
