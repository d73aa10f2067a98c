"""The C++ example, built with the simulator's compiler and run on the simulated GPU."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from rocmfix.runners.simulator.installation import simulator_root
from rocmfix.runners.simulator.target import Simulator
from rocmfix.runners.simulator.toolchain import Toolchain
from tests import shared
from tests.commands.test_bounded import ENCODER, with_weights

SOURCE = Path(__file__).parents[1] / "examples" / "encode.cpp"


@pytest.fixture(scope="module")
def encode(tmp_path_factory):
    toolchain, program = Toolchain(simulator_root(None)), tmp_path_factory.mktemp("cpp") / "encode"
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-Wl,--allow-shlib-undefined"]
    subprocess.run([toolchain.compiler, *flags, SOURCE, toolchain.library("libmigraphx_c"), "-o", program], check=True)
    install = Simulator().own_install(None)
    search, preload = (os.pathsep.join(map(str, paths)) for paths in (install.library_path, install.preload))

    def run(model, *ids):
        command = [install.loader, "--library-path", search, "--preload", preload, program, model, *map(str, ids)]
        return subprocess.run(command, env={**os.environ, **dict(install.environment)}, capture_output=True, text=True)

    return run


def test_it_gives_the_originals_outputs_and_compiles_once(encode, out):
    original = with_weights(ENCODER)
    assert shared.fix(original, out, dims=["batch=1", "length=1..16"], arch="gfx90a").verdict == "pass"
    saved_at = set()
    for ids in ([3, 30, 4], [7], list(range(16))):
        done = encode(out, *ids)
        assert done.returncode == 0, done.stderr
        (expected,) = shared.on_onnxruntime(original, {"ids": np.int64([ids])})
        got = np.loadtxt(done.stdout.splitlines(), ndmin=2)
        assert got.shape == expected.shape[1:]
        np.testing.assert_allclose(got, expected[0], rtol=1e-3, atol=1e-4)
        saved_at.add(out.with_suffix(".mxr").stat().st_mtime_ns)
    assert len(saved_at) == 1
    too_long = encode(out, *range(17))
    assert (too_long.returncode, too_long.stderr) == (1, "error: this model takes 1 to 16 tokens\n")


def test_it_loads_the_program_that_fix_saved(encode, out):
    original, saved = with_weights(ENCODER), out.with_suffix(".mxr")
    report = shared.fix(original, out, dims=["batch=1", "length=1..16"], save_mxr=saved)
    assert [each.role for each in report.written] == ["model", "mxr"]
    assert (report.stages[-1].name, report.stages[-1].status) == ("mxr", "passed")
    before = saved.read_bytes()
    (expected,) = shared.on_onnxruntime(original, {"ids": np.int64([[5, 9]])})
    np.testing.assert_allclose(np.loadtxt(encode(out, 5, 9).stdout.splitlines()), expected[0], rtol=1e-3, atol=1e-4)
    assert saved.read_bytes() == before
