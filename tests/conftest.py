import gc
import logging
import os
import tempfile
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from fixtures.cases import write_case
from rocmfix.runners.migraphx import installs
from rocmfix.runners.migraphx.worker import places
from tests import shared
from tests.machine.support import REAL_PLACE, launcher
from tests.runners import jobs

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# As the command line does.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
gc.set_threshold(100_000)
# No test reads or fills the user's own programs. The simulator's kernels are shared, since each takes seconds.
_programs = tempfile.TemporaryDirectory(prefix="rocmfix-tests-")
os.environ["ROCMFIX_CACHE"] = _programs.name
os.environ.pop("ROCMFIX_CACHE_MB", None)

# Hypothesis also draws the literals of whatever source is imported, so any edit would change every test's examples.
providers._get_local_constants = lambda: providers._local_constants

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=12, suppress_health_check=list(HealthCheck)
)
settings.register_profile("wide", settings.get_profile("seeded"), max_examples=200)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every case of the tests that are marked `sampled`")


def pytest_collection_modifyitems(config, items):
    """Each kernel takes seconds to compile, so the usual run takes every Nth case of the slowest tables."""
    seen, left_out = Counter(), set()
    for item in () if config.getoption("--all") else items:
        if marker := item.get_closest_marker("sampled"):
            table = item.nodeid.partition("[")[0]
            left_out |= {item} if seen[table] % marker.args[0] else set()
            seen[table] += 1
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(autouse=True)
def rules_may_not_crash(monkeypatch):
    """In use a rule's bug is a warning. Here it fails the test."""
    monkeypatch.setattr("rocmfix.diagnose.guard.record_crash", lambda rule, *_: pytest.fail(f"{rule.code} crashed"))


@pytest.fixture
def engine():
    return shared.engine()


@pytest.fixture
def compiles(caplog):
    """Gives how often each program has been compiled in this test."""
    caplog.set_level(logging.INFO, "rocmfix.jobs")
    return lambda: jobs.done(caplog, "compile")


@pytest.fixture
def reference():
    return shared.reference()


@pytest.fixture
def case(tmp_path):
    """Writes a fixture by name, and returns its model and its sample."""
    return lambda name: write_case(name, tmp_path)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


@pytest.fixture(scope="session")
def real():
    """The real MIGraphX. Without one these tests fail: run `rocmfix runtime install`."""
    return next(installs.candidates(REAL_PLACE, "c"))


@pytest.fixture(scope="session")
def standin_python(real, tmp_path_factory):
    return launcher(tmp_path_factory.mktemp("standin") / "python", real)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """The root of a made-up machine with nothing installed, and an empty cache folder."""
    root = tmp_path / "machine"
    root.mkdir()
    monkeypatch.setattr(places, "OPT", str(root / "opt"))
    monkeypatch.setattr(installs, "_loader_may_find_it", lambda: False)
    monkeypatch.setattr("rocmfix.machine.runtime.sources._HOST_ROOT", root)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in (
        *("ROCMFIX_MIGRAPHX", "ROCMFIX_MIRROR", "ROCM_PATH", "DTKROOT", "PYTHONPATH", "HSA_OVERRIDE_GFX_VERSION"),
        *("ROCMFIX_ARCH", "ROCMFIX_CACHE", "MIGRAPHX_PROBLEM_CACHE", "MIGRAPHX_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"),
        *("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "http_proxy", "HTTP_PROXY"),
    ):
        monkeypatch.delenv(name, raising=False)
    return root
