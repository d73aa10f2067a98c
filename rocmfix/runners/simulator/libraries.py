"""The native libraries that stand in for a card and for the vendor's maths."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

NATIVE = Path(__file__).with_name("native")
WRAPPERS = "librocmfix_wrappers"
"""It wraps functions of MIGraphX itself, so it is loaded before MIGraphX."""
SPEED_UPS = "librocmfix_speed_ups"
"""It wraps more of them, and is loaded before that."""
BLAS_LOCK = "librocmfix_blas_lock"
"""It is loaded before OpenBLAS."""


@dataclass(frozen=True)
class Library:
    stem: str
    """Its soname is the one with this stem that MIGraphX's GPU library asks for, if there is one."""
    sources: tuple[str, ...]
    """Patterns under native/. A source that several libraries name is compiled once."""
    version_script: str | None = None
    links: tuple[str, ...] = ()
    """The stems of Debian's libraries, or of libraries above this one in the table."""
    is_program: bool = False
    """A program is named by its stem alone, and links only Debian's libraries."""
    only_for: str | None = None
    """The soname of the one MIGraphX whose source it was written against. It is not built for another."""
    other_sonames: tuple[str, ...] = ()
    """Those by which ONNX Runtime's provider asks for it."""


LIBRARIES: tuple[Library, ...] = (
    Library(WRAPPERS, ("passes/*.cpp", "blas/workspace_query.cpp"), links=("libmigraphx",)),
    Library(
        SPEED_UPS,
        ("speed_ups/*.cpp", "miopen/convolution.cpp", "maths/*.cpp"),
        "speed_ups/exports.map",
        (WRAPPERS, "libmigraphx", "libopenblas"),
        only_for="libmigraphx.so.2014000",
    ),
    Library(BLAS_LOCK, ("blas/buffer_lock.cpp",)),
    Library("librocmfix_kernel", ("kernel/*.cpp",)),
    Library("rocmfix-kernel-compiler", ("compiler/*.cpp",), links=("libhiprtc", "libLLVM"), is_program=True),
    Library(
        "libamdhip64",
        ("hip/*.cpp",),
        "hip/exports.map",
        ("librocmfix_kernel",),
        other_sonames=("libamdhip64.so.6", "libamdhip64.so.7"),
    ),
    Library("libhiprtc", ("hiprtc/*.cpp",)),
    Library("libMIOpen", ("miopen/*.cpp", "maths/*.cpp"), "miopen/exports.map", ("libopenblas",)),
    Library("librocblas", ("blas/rocblas.cpp", "blas/gemm.cpp", "maths/*.cpp"), "blas/exports.map", ("libopenblas",)),
    Library(
        "libhipblaslt", ("blas/hipblaslt.cpp", "blas/gemm.cpp", "maths/*.cpp"), "blas/exports.map", ("libopenblas",)
    ),
    Library("libmigraphx_device", ("device/*.cpp", "maths/*.cpp"), "device/exports.map", ("libmigraphx",)),
)
