"""Checks the simulator's C++ with strict warnings, as errors. Run `rocmfix runtime install --simulator` first.

An install builds without -Werror, so that a newer compiler's warnings do not stop it.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rocmfix.runners.simulator.build import FLAGS
from rocmfix.runners.simulator.installation import simulator_root
from rocmfix.runners.simulator.libraries import NATIVE
from rocmfix.runners.simulator.toolchain import Toolchain

STRICT = (
    "-Werror", "-Wshadow", "-Wold-style-cast", "-Wimplicit-fallthrough", "-Wnon-virtual-dtor", "-Wunreachable-code",
    "-Wconditional-uninitialized", "-Wextra-semi", "-Wloop-analysis", "-Wzero-as-null-pointer-constant",
    "-Wno-#warnings",  # MIGraphX's headers include one that C++20 has dropped
)  # fmt: skip


def main() -> int:
    toolchain = Toolchain(simulator_root(None))

    def check(source: Path) -> int:
        flags = [*FLAGS, *STRICT, "-isystem", toolchain.migraphx_headers]
        return subprocess.run([toolchain.compiler, *flags, "-fsyntax-only", source], check=False).returncode

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return int(any(list(pool.map(check, sorted(NATIVE.rglob("*.cpp"))))))


if __name__ == "__main__":
    sys.exit(main())
