import os
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from tests.machine.support import launcher

SCRIPT = """
import importlib.util, sys
assert importlib.util.find_spec("rocmfix") is None
import numpy as np
from runner import Session
session = Session(".")
np.savez(sys.argv[2], *session.run(None, dict(np.load(sys.argv[1]))))
print(session.migraphx_share, "onnxruntime" in sys.modules)
"""


@pytest.fixture(autouse=True)
def no_entries_in_the_users_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCMFIX_CACHE", str(tmp_path / "compiled"))


@pytest.fixture
def alone(real, tmp_path):
    """Runs a package by its runner.py, in a Python that has only the named packages."""

    def run(folder, feeds, *packages, **variables):
        site = tmp_path / "-".join(["site", *packages])
        site.mkdir(exist_ok=True)
        for each in (each for name in packages for each in Path(sysconfig.get_path("purelib")).glob(f"{name}*")):
            if not (site / each.name).exists():
                (site / each.name).symlink_to(each)
        np.savez(tmp_path / "in.npz", **feeds)
        command = [launcher(tmp_path / "python", real), "-c", SCRIPT, tmp_path / "in.npz", tmp_path / "out.npz"]
        environment = {**os.environ, "PYTHONPATH": str(site), "MIGRAPHX_PATH": real.path, **variables}
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120)

    return run


@pytest.fixture
def copied(tmp_path, monkeypatch):
    """The bytes that have crossed to or from the simulated card since it was last called."""
    monkeypatch.setenv("ROCMFIX_COPY_LOG", str(log := tmp_path / "copies"))

    def count():
        total = sum(map(int, log.read_text().split()))
        log.write_text("")
        return total

    return count
