"""What Debian's suite held when rocmfix was tested. It picks no package: it only lets an error say what changed."""

import re
from collections.abc import Sequence

from rocmfix.machine.runtime.index import Package

MIGRAPHX = "2.14.0"
# From the manifests of an installed runtime and its simulator, without Debian's epoch and revision.
_PACKAGES = {
    "clang-21": "21.1.8", "libamd-comgr3": "7.0.2+dfsg", "libamdhip64-dev": "6.4.3", "libbsd0": "0.12.2",
    "libc6": "2.43", "libc6-dev": "2.43", "libclang-common-21-dev": "21.1.8", "libclang-cpp21": "21.1.8",
    "libedit2": "3.1-20260512", "libffi8": "3.8.0", "libgcc-16-dev": "16.2.0", "libgcc-s1": "16.2.0",
    "libgfortran5": "16.2.0", "libhipblas-common-dev": "7.1.0", "libhipblaslt-dev": "7.1.1+dfsg",
    "libhiprtc-builtins6": "6.4.3", "libhiprtc6": "6.4.3", "libllvm21": "21.1.8", "libmd0": "1.3.0",
    "libmigraphx-c3": "7.1.1", "libmiopen-dev": "6.4.3+dfsg", "libnuma1": "2.0.19", "libopenblas0-serial": "0.3.34+ds",
    "libprotobuf32t64": "3.21.12", "librocblas-dev": "6.4.4", "libsqlite3-0": "3.53.4", "libstdc++-16-dev": "16.2.0",
    "libstdc++6": "16.2.0", "libtinfo6": "6.6+20260608", "libxml2-16": "2.15.4+dfsg", "libz3-4": "4.13.3",
    "libzstd1": "1.5.7+dfsg", "linux-libc-dev": "7.2.13", "lld-21": "21.1.8", "migraphx-dev": "7.1.1",
    "libmigraphx-c-dev": "7.1.1", "migraphx-tools": "7.1.1", "zlib1g": "1.3.dfsg+really1.3.2",
}  # fmt: skip
HOW_TO_GO_BACK = (
    "To get an earlier day's packages, pass --mirror with a snapshot of Debian and --allow-expired, "
    "or --from with a folder that --download-to saved"
)


def differences(packages: Sequence[Package]) -> str:
    """Lines to add to an error. Empty where these are the tested packages, since Debian is then not the cause."""
    changes = []
    for package in packages:
        version, before = re.sub(r"^\d+:|-[^-]*$", "", package.version), _PACKAGES.get(package.name)
        if version != before:
            changes.append(
                f"{package.name} is {version}, was {before}" if before else f"{package.name} {version} is new"
            )
    if not changes:
        return ""
    return "\n".join(
        ["", "Debian has changed since rocmfix was tested:", *(f"  {each}" for each in changes), HOW_TO_GO_BACK]
    )


def note(version: str | None) -> str | None:
    if version in (None, MIGRAPHX):
        return None
    return f"note: this is MIGraphX {version}, and rocmfix was tested with {MIGRAPHX}. It may have other faults"
