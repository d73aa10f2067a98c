"""Unpacks what the simulator needs: MIGraphX's GPU library, AMD's kernel compiler, and a compiler for the host.

Each version is read from the package or the library that needs it, since Debian's suite moves on.
"""

from __future__ import annotations

import contextlib
import re
from pathlib import Path, PurePosixPath

from rocmfix.machine.runtime.index import Package
from rocmfix.machine.runtime.resolve import Unpacker, UnsuitableError, policy_name
from rocmfix.machine.runtime.sources import Source
from rocmfix.runners.simulator.elf import needed_libraries
from rocmfix.runners.simulator.libraries import LIBRARIES

# Taken without their dependencies, which are the gigabytes of GPU libraries that the simulator stands in for.
_HEADERS = (
    "migraphx-dev", "libamdhip64-dev", "libmiopen-dev", "librocblas-dev", "libhipblaslt-dev", "libhipblas-common-dev",
    "linux-libc-dev",
)  # fmt: skip
_API_HEADER = "libmigraphx-c-dev"
"""For building a C++ program, such as the example, against the simulator."""
_BLAS = "libopenblas0-serial"
_COMPILER_NEEDS = r"libclang-common-.*-dev|libstdc\+\+-.*-dev|libgcc-.*-dev|libc[\d.]+-dev"
_WANTED = re.compile(
    r"""usr/share/doc/[^/]+/copyright
      | usr/(include|lib/linux|lib/.*/include)/.*
      | usr/lib/llvm-[^/]+/bin/(clang|lld)
      | usr/lib.*/(?!libmigraphx_(device|py)\b)(lib|ld)[^/]*\.so(\.[^/]*)?
      | usr/lib/.*/(S?crt\w+\.o|lib(gcc|c_nonshared|pthread|dl)\.a)""",
    re.VERBOSE,
)


def unpack_simulator(source: Source, root: Path) -> list[Package]:
    """Returns the packages that it took. The runtime's are among them."""
    tree = Unpacker(source, root, _is_wanted)
    tree.take_migraphx()
    try:
        _take_compilers(tree, root)
    except _Unexpected as error:
        raise tree.failure(str(error)) from None
    return tree.packages


class _Unexpected(Exception):
    """The packages are not laid out as the simulator needs them."""


def _take_compilers(tree: Unpacker, root: Path) -> None:
    tree.take_library("libmigraphx_gpu.so")
    gpu_needs = needed_libraries(_one(root, "libmigraphx_gpu.so.*"))
    stood_in_for = [soname for soname in gpu_needs if soname.partition(".so")[0] in {each.stem for each in LIBRARIES}]
    hiprtc = _only([soname for soname in gpu_needs if soname.startswith("libhiprtc.")], "the hiprtc that MIGraphX uses")
    tree.take_libraries([hiprtc, *(soname for soname in gpu_needs if soname not in stood_in_for)])

    # hiprtc loads these two by name at run time, and its package does not depend on them.
    tree.take_named(policy_name(hiprtc.replace("hiprtc", "hiprtc-builtins")))
    mentioned = re.findall(rb"libamd_comgr\.so\.\d+", _one(root, hiprtc).read_bytes())
    comgr = _only([name.decode() for name in mentioned], "the comgr that hiprtc uses")
    comgr_package = tree.take_named(policy_name(comgr))

    # The host's compiler shares comgr's LLVM, which is the largest download.
    versions = [found[1] for name in comgr_package.depends if (found := re.match(r"libllvm(\d+)", name))]
    llvm = _only(versions, "the LLVM that comgr uses")
    clang = tree.take_named(f"clang-{llvm}")
    for_compiler = [name for name in clang.depends if re.fullmatch(_COMPILER_NEEDS, name)]
    for name in (f"lld-{llvm}", *for_compiler, *_HEADERS, _BLAS):
        tree.take_named(name)
    with contextlib.suppress(UnsuitableError):  # the simulator itself works without it
        tree.take_named(_API_HEADER)
    programs = [_one(root, f"llvm-{llvm}/bin/{name}") for name in ("clang", "lld")]
    for_programs = [soname for program in programs for soname in needed_libraries(program)]
    tree.take_libraries([comgr, _one(root, "libopenblas.so.*").name, *for_programs])


def _is_wanted(path: PurePosixPath) -> bool:
    return _WANTED.fullmatch(str(path)) is not None


def _one(root: Path, pattern: str) -> Path:
    for file in sorted(root.rglob(pattern)):
        return file
    raise _Unexpected(f"Debian's packages hold no {pattern}, which the simulator needs")


def _only(names: list[str], what: str) -> str:
    if len(set(names)) != 1:
        raise _Unexpected(f"cannot tell {what}: Debian's packages name {', '.join(sorted(set(names))) or 'none'}")
    return names[0]
