"""From a located fault to a packed reproducer that has been seen to fail."""

import contextlib
from dataclasses import dataclass, replace
from enum import Enum

from rocmfix._version import VERSION
from rocmfix.bundles import packing, simplify
from rocmfix.bundles.case import Case
from rocmfix.bundles.manifest import Reproducer
from rocmfix.bundles.names import Names
from rocmfix.bundles.oracle import Oracle
from rocmfix.bundles.pieces import smallest_piece
from rocmfix.bundles.recipes import Search, has_open_loop
from rocmfix.bundles.scratch import Scratch
from rocmfix.bundles.template import MAX_BYTES, Recipe, Template
from rocmfix.diagnose.fault import Fault
from rocmfix.diagnose.harness import Harness
from rocmfix.errors import InputError
from rocmfix.graph.model import Model
from rocmfix.runners.reference.reference import Reference
from rocmfix.search.bisect import OutOfTime

_ENDLESS_LOOP_SECONDS = 10


class Obstacle(Enum):
    """Why a failure has no reproducer."""

    NEEDS_VALUES = "it shows only with the real weights or samples, which --include-values would add"
    NEEDS_MODEL = "no small piece of the graph fails this way, so it takes the whole model (--include-model)"
    TOO_LARGE = f"no copy of under {MAX_BYTES >> 20} MiB fails this way, so it takes the whole model (--include-model)"
    NO_ROOM = "the bundle is at its size limit"
    UNSTEADY = "the piece that failed did not fail again as a packed copy, so it may take --include-model"
    OUT_OF_TIME = "time ran out; raise --time-limit"


@dataclass(frozen=True)
class Reduced:
    reproducer: Reproducer
    members: dict[str, bytes]
    fault: Fault
    """As seen in the packed bytes, so with no name or value that the bundle does not hold."""


@dataclass(frozen=True)
class Reducer:
    harness: Harness
    names: Names
    scratch: Scratch
    include_values: bool

    def reduce(self, fault: Fault, code: str, folder: str) -> Reduced | Obstacle:
        oracle = Oracle(self.harness, fault, code)
        try:
            piece = smallest_piece(oracle, fault)
            if piece is None:
                return Obstacle.OUT_OF_TIME if fault.suspects else Obstacle.NEEDS_MODEL
            with contextlib.ExitStack() as stack:
                if has_open_loop(piece):
                    # Other values may never end the loop, and the usual limit on the reference is minutes.
                    impatient = stack.enter_context(contextlib.closing(Reference(timeout=_ENDLESS_LOOP_SECONDS)))
                    oracle.harness = replace(self.harness, reference=impatient)
                return self._reduce_piece(oracle, simplify.with_small_bodies(oracle, piece), folder)
        except OutOfTime:
            return Obstacle.OUT_OF_TIME

    def _reduce_piece(self, oracle: Oracle, piece: Case, folder: str) -> Reduced | Obstacle:
        template = Template(piece, oracle.trace(piece), self.scratch)
        # A shrunken hang may turn out to be only slow. Then it keeps its sizes.
        for shrink in (True, False):
            found = self._recipe(oracle, Search(oracle, piece, template, shrink=shrink))
            if found is None:
                too_large = template.bytes_of(Recipe()) > MAX_BYTES or oracle.is_too_slow(piece)
                return Obstacle.TOO_LARGE if too_large else Obstacle.UNSTEADY
            recipe, is_real = found
            if is_real and not self.include_values:
                return Obstacle.NEEDS_VALUES
            case = simplify.without_unused_imports(oracle, template.instantiate(recipe))
            if reduced := self._confirmed(oracle, simplify.without_empty_inputs(oracle, case), folder, is_real):
                return reduced
            if not recipe.sizes and not recipe.shapes:
                break
        return Obstacle.UNSTEADY

    def _recipe(self, oracle: Oracle, search: Search) -> tuple[Recipe, bool] | None:
        """The recipe, and whether it holds real values."""
        oracle.is_lenient = False
        recipe = search.made_up()
        if recipe is None and not oracle.signature.needs_run:
            # Made-up values can spoil a lookup table, say, but MIGraphX stops before it would notice.
            oracle.is_lenient = True
            recipe = search.made_up()
        if recipe:
            return recipe, False
        recipe = search.real()
        return (recipe, bool(recipe.real)) if recipe else None

    def _confirmed(self, oracle: Oracle, case: Case, folder: str, is_real: bool) -> Reduced | None:
        case = self._renamed(case)
        reproducer, members = packing.pack(case, self.harness, oracle.signature, folder, is_real=is_real)
        try:
            unpacked, _ = packing.unpack(reproducer, members.__getitem__, self.scratch)
        except InputError:
            return None
        fault = oracle.confirm(self.harness.reference.trace(unpacked.model, unpacked.feeds), unpacked.index)
        return Reduced(reproducer, members, fault) if fault else None

    def _renamed(self, case: Case) -> Case:
        proto, names = case.model.copy_proto(), self.names
        proto.graph.name = ""
        names.clean(proto)
        proto.graph.name, proto.producer_name, proto.producer_version = "reproducer", "rocmfix", VERSION
        feeds = {names.of("tensor", name): array for name, array in case.feeds.items()}
        blamed = case.blamed and names.of("node", case.blamed)
        return Case(Model(proto, case.model.folder), feeds, blamed, case.files)
