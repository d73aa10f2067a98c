"""The native libraries that stand in for a card and for the vendor's maths."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

NATIVE = Path(__file__).with_name("native")
WRAPPERS = "librocmfix_wrappers"
"""It wraps functions of MIGraphX itself, so it is loaded before MIGraphX."""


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


LIBRARIES: tuple[Library, ...] = (
    Library(WRAPPERS, ("passes/*.cpp", "blas/workspace_query.cpp"), links=("libmigraphx",)),
    Library("librocmfix_kernel", ("kernel/*.cpp",)),
    Library("rocmfix-kernel-compiler", ("compiler/*.cpp",), links=("libhiprtc", "libLLVM"), is_program=True),
    Library("libamdhip64", ("hip/*.cpp",), "hip/exports.map", ("librocmfix_kernel",)),
    Library("libhiprtc", ("hiprtc/*.cpp",)),
    Library("libMIOpen", ("miopen/*.cpp", "maths/*.cpp"), "miopen/exports.map", ("libopenblas",)),
    Library("librocblas", ("blas/rocblas.cpp", "blas/gemm.cpp", "maths/*.cpp"), "blas/exports.map", ("libopenblas",)),
    Library(
        "libhipblaslt", ("blas/hipblaslt.cpp", "blas/gemm.cpp", "maths/*.cpp"), "blas/exports.map", ("libopenblas",)
    ),
    Library("libmigraphx_device", ("device/*.cpp", "maths/*.cpp"), "device/exports.map", ("libmigraphx",)),
)
