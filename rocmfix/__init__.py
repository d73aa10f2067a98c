"""Find, explain and repair what stops an ONNX model from running on MIGraphX.

The names in `__all__` are the public API. Every submodule is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rocmfix._version import VERSION as __version__
from rocmfix.errors import InputError, RocmfixError, UnavailableError

if TYPE_CHECKING:
    from rocmfix.api import bundle, check, deploy, fix, freeze, load
    from rocmfix.findings import Change, Finding, NodeRef, Report, Stage

__all__ = [
    "Change",
    "Finding",
    "InputError",
    "NodeRef",
    "Report",
    "RocmfixError",
    "Stage",
    "UnavailableError",
    "__version__",
    "bundle",
    "check",
    "deploy",
    "fix",
    "freeze",
    "load",
]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `rocmfix --help` does not pay for them."""
    if name not in __all__:
        raise AttributeError(f"module 'rocmfix' has no attribute {name!r}")
    return getattr(importlib.import_module("rocmfix.api" if name.islower() else "rocmfix.findings"), name)


def __dir__() -> list[str]:
    return __all__
