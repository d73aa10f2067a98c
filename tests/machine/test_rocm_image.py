"""The step of the ROCm image that installs MIGraphX. AMD's repository cannot be had here, so apt only takes notes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.machine.support import write

SCRIPT = Path(__file__).parents[2] / "docker/install-migraphx.sh"


@pytest.mark.parametrize(
    ("version", "package", "works"), [("10.1.0", "amdrocm10-migraphx=2.18.*", True), ("6.4.1-83", "migraphx", False)]
)
def test_it_asks_for_the_releases_package_and_proves_the_result(machine, real, version, package, works):
    programs = {
        "apt-get": f'echo "$@" >>{machine}/asked',
        "python3": f'exec {sys.executable} "$@"',
        "rocmfix": f'exec {sys.executable} -m rocmfix "$@" --migraphx {real.path if works else machine}',
    }
    write(machine, {"rocm/.info/version": version, "libmigraphx_c.so.3": ""})
    for name, line in programs.items():
        (write(machine, {name: f"#!/bin/sh\n{line}\n"}) / name).chmod(0o755)
    env = {"PATH": f"{machine}:{os.environ['PATH']}", "ROCM_PATH": str(machine / "rocm")}
    done = subprocess.run([SCRIPT], env=env, cwd=SCRIPT.parents[1], capture_output=True, text=True)
    assert (machine / "asked").read_text().split()[-1] == package
    assert (done.returncode, "no MIGraphX here works" in done.stderr) == ((0, False) if works else (1, True))
