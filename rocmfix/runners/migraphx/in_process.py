"""Starts MIGraphX in this process."""

from __future__ import annotations

import functools
import os
from typing import Callable, Iterator

from rocmfix.errors import NoMigraphxError
from rocmfix.runners.migraphx.worker.backend import Backend
from rocmfix.runners.migraphx.worker.c_api import CApi
from rocmfix.runners.migraphx.worker.places import (
    SONAME,
    libraries,
    libraries_under,
    module_folder,
    module_folders,
    modules_under,
    preload,
)
from rocmfix.runners.migraphx.worker.python_api import PythonApi


def find_migraphx(named: str | None) -> Backend:
    problems = []
    named = named or os.environ.get("ROCMFIX_MIGRAPHX")
    for start in _candidates(named):
        try:
            return start()
        except Exception as error:
            problems.append(str(error))
    where = f"in {named}" if named else "on this machine"
    raise NoMigraphxError(
        f"there is no working MIGraphX {where} ({'; '.join(dict.fromkeys(problems)) or 'no library or module'}). "
        "Install it, or name its folder in MIGRAPHX_PATH"
    )


def _candidates(named: str | None) -> Iterator[Callable[[], Backend]]:
    """A MIGraphX that the user names is the only one tried."""
    for library in libraries_under(named) if named else [*libraries(), SONAME]:
        yield functools.partial(_c_api, library)
    if not named:
        yield functools.partial(PythonApi, [])
    for folder in map(module_folder, modules_under(named)) if named else module_folders():
        yield functools.partial(PythonApi, [folder])


def _c_api(library: str) -> Backend:
    if os.path.isabs(library):
        preload(library)
    return CApi(library)
