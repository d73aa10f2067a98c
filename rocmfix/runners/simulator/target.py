"""MIGraphX's GPU target on a simulated card."""

from __future__ import annotations

import re
import sys

from rocmfix.errors import NoSimulatorError
from rocmfix.runners.migraphx.installs import Install
from rocmfix.runners.simulator import installation
from rocmfix.runners.simulator.cards import DEFAULT_ARCH, find_card
from rocmfix.runners.target import Target

# As native/common/gap.hpp has them.
_GAP_STATUS = 86
_GAP_LINE = re.compile(r"ROCMFIX-SIM-GAP: (.*)")


class Simulator(Target):
    name = "sim"
    migraphx_name = "gpu"
    caveat = "simulated GPU; no real GPU was tested"
    is_gpu_pipeline = is_simulated = True
    # Guard pages and fibers' stacks reserve address space that is never used.
    memory_resource = "RLIMIT_DATA"

    def __init__(self, arch: str | None = None) -> None:
        self._card = find_card(DEFAULT_ARCH if arch is None else arch)
        self.arch = self._card.arch
        self.notes = (self._card.note,) if self._card.note else ()

    @property
    def disclaimer(self) -> str:
        return f"This was a simulated {self.arch}: no real GPU was tested."

    def own_install(self, migraphx: str | None) -> Install:
        root = installation.simulator_root(migraphx)
        if not root.is_dir():
            raise NoSimulatorError(f"there is no simulator in {root.parent}. {installation.how_to_get_one(migraphx)}")
        if not installation.build_folder(root).is_dir():
            print("Building the simulator for this release of rocmfix; that is done once", file=sys.stderr, flush=True)
            installation.build_if_missing(root)
        return installation.simulator_install(root, self._card)

    def hardware(self) -> str:
        return f"{self._card.arch} {self._card.compute_units}"

    def gap(self, status: int | None, log: str) -> str | None:
        if status != _GAP_STATUS:
            return None
        said = _GAP_LINE.search(log)
        return said[1] if said else "its message was lost"
