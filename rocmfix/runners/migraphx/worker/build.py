"""All that a compiled program depends on, apart from its model."""

from __future__ import annotations

import os
import re
from typing import Mapping

from .backend import Backend
from .card import CARD_VARIABLES, card_facts

_LIBRARY = re.compile(r" (/.*/lib(?:migraphx|amdhip|MIOpen|rocblas|hipblas|hiprtc)[^/ ]*)$", re.MULTILINE)


def build_and_card(backend: Backend, target: str) -> str:
    backend.target(target)  # loads the libraries that the build is told by
    with open("/proc/self/maps", errors="replace") as maps:
        libraries = sorted(set(_LIBRARY.findall(maps.read())))
    files = [(path, os.path.getsize(path), os.path.getmtime(path)) for path in libraries if os.path.exists(path)]
    return ascii([backend.version(), files, target, card_facts()])


def compile_variables(environment: Mapping[str, str]) -> list[tuple[str, str]]:
    prefixes = ("MIGRAPHX_", "ROCMFIX_SIM_", *CARD_VARIABLES)
    return sorted(each for each in environment.items() if each[0].startswith(prefixes) and each[1])
