"""The calls that MIGraphX imports and that no ONNX model leads to, made by direct_calls.cpp."""

import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np

from rocmfix.runners.simulator.installation import build_folder, build_if_missing, simulator_root
from rocmfix.runners.simulator.toolchain import Toolchain

SAMPLE = np.array([[3, -1, 2], [-5, 4, 0.5]])
SUCCESS, MIOPEN_BAD_PARAMETER, ROCBLAS_INVALID_SIZE = 0, 3, 4
EXPECTED = {
    "largest": -np.sort(-SAMPLE)[:, :2],
    "largest at": np.argsort(-SAMPLE)[:, :2],
    "smallest": np.sort(SAMPLE)[:, :2],
    "smallest at": np.argsort(SAMPLE)[:, :2],
    "padded": np.pad(SAMPLE, (0, 1)),
    "transposed": SAMPLE.T,
    "absolute": np.abs(SAMPLE),
    "wrong and right channels": [MIOPEN_BAD_PARAMETER, SUCCESS],
    "loaded solution": 2 * SAMPLE[:, :-1] - SAMPLE[:, 1:],
    "short and right leading dimension": [ROCBLAS_INVALID_SIZE, SUCCESS],
    "float64": 2 * (1 + 1e-12),
    **{
        name: np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, name)).astype(np.float32)
        for name in ("float8_e4m3fn", "float8_e5m2", "float8_e5m2fnuz")
    },
}


def test_direct_calls(tmp_path):
    toolchain = Toolchain(simulator_root(None))
    build_if_missing(toolchain.root)
    built, program = build_folder(toolchain.root), tmp_path / "direct_calls"
    stems = ("libMIOpen", "librocblas", "libhipblaslt", "libmigraphx_device")
    libraries = [toolchain.library("libmigraphx"), *(file for stem in stems for file in built.glob(f"{stem}.so*"))]
    flags = ["-std=c++20", "-D__HIP_PLATFORM_AMD__", "-isystem", toolchain.migraphx_headers]
    source = Path(__file__).with_name("direct_calls.cpp")
    subprocess.run([toolchain.compiler, *flags, source, *libraries, "-o", program], check=True)
    library_path = ":".join(map(str, (built, *toolchain.library_path)))
    output = subprocess.check_output([toolchain.loader, "--library-path", library_path, program], text=True)

    results = dict(line.split(":") for line in output.splitlines())
    assert results.keys() == EXPECTED.keys()
    for label, numbers in results.items():
        np.testing.assert_array_equal(np.array(numbers.split(), float), np.ravel(EXPECTED[label]), err_msg=label)
