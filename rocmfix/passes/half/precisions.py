"""Chooses the nodes that stay in float32, on the reference alone."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence

from rocmfix.context import Context
from rocmfix.findings import Float32Node, NodeRef
from rocmfix.graph import protos, tensors
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import SHAPE_OPS
from rocmfix.passes.half import ranges
from rocmfix.passes.half.accuracy import HEADROOM, Deviation, worst
from rocmfix.passes.half.convert import Converter
from rocmfix.passes.half.emulation import Emulation
from rocmfix.passes.half.operators import HALF, HEAVY, NO_ARITHMETIC, SINGLE
from rocmfix.passes.half.ranges import Float32Need
from rocmfix.search.min_cut import TwoSides
from rocmfix.verify.sample import Sample

_CAST_COST = 4
"""In cheap nodes that go to float32."""
_LARGE_WEIGHT_BYTES = 1 << 14
_GOAL = 0.7
"""The share of the tolerance that emulated rounding may use. The target rounds in other places."""
_SEARCH_OPERATIONS, _FEWEST_TRIALS, _MOST_TRIALS = 2e11, 24, 160
_OPERATIONS_A_NODE, _OPERATIONS_A_BYTE = 2e6, 50
_JOINED = Float32Need("region", "its neighbours are in float32, so this saves casts")


class Precisions:
    """The precision of each node of one float32 model."""

    def __init__(self, model: Model, samples: Sequence[Sample], context: Context, caches: Mapping[str, str]) -> None:
        context.settings.progress("choosing the nodes that need float32")
        self._emulation = emulation = Emulation(model, samples, context)
        self._survey, self.converter = emulation.survey, emulation.converter
        self._kept: dict[str, Float32Need] = {}
        self.half: set[str] = set()
        converter, (peaks, ran) = self.converter, self._peaks_with_room()
        untested = Float32Need("untested", "no input that was tried reaches it")
        self.keep(
            [
                *ranges.quantized_products(converter),
                *ranges.exact_repairs(converter),
                *ranges.fed_back(converter, caches),
                *ranges.masks(converter),
                *ranges.large_constants(converter),
                *ranges.overflows(converter, peaks),
                *ranges.underflows(converter),
                *ranges.whole_numbers(converter, self._survey),
                *((name, untested) for name in converter.slots if name not in ran),
            ]
        )
        self.keep(ranges.hidden_overflows(self.converted(), context.reference, samples[0].feeds))
        self._keep_sensitive()

    def _peaks_with_room(self) -> tuple[dict[str, float], set[str]]:
        """How large each tensor may get, and the nodes that any sample reaches."""
        peaks, ran = dict[str, float](), set[str]()
        for sample in self._emulation.accuracy.samples:
            survey = self._emulation.survey_on(sample)
            ran.update(survey.operations)
            for name, peak in survey.peaks.items():
                # The enlarged input scales neither an embedding, nor a branch that it does not take.
                is_ordinary = not sample.is_extreme or name not in self._survey.peaks
                room = HEADROOM if is_ordinary and name not in survey.constants else 1
                peaks[name] = max(peaks.get(name, 0.0), room * peak)
        return peaks, ran

    def keep(self, needs: Iterable[tuple[str, Float32Need]]) -> bool:
        """Returns whether that takes any node out of float16."""
        for name, need in needs:
            if name in self.converter.slots:
                self._kept.setdefault(name, need)
        free = self.converter.slots.keys() - self._kept.keys()
        before, self.half = self.half, free - _joined(self.converter, free)
        return self.half != before

    def converted(self) -> Model:
        return self.converter.convert(self.half)

    def emulated(self) -> Model:
        return self.converter.emulate(self.half)

    @property
    def share(self) -> float:
        """Of the arithmetic on the sample, the part that is done in float16."""
        operations, converter = self._survey.operations, self.converter
        fixed = (node for name, node in converter.nodes.items() if name not in converter.slots)
        half = self.half | {node.name for node in fixed if HALF in map(converter.types.get, node.output)}
        return sum(work for name, work in operations.items() if name in half) / (sum(operations.values()) or 1)

    def float32_nodes(self) -> tuple[Float32Node, ...]:
        """A node of the user's file is listed once, even if a repair has made several of it."""
        found, half, converter = dict[NodeRef, Float32Node](), self.half, self.converter
        for name, node in converter.nodes.items():
            is_idle = node.op_type in ("Constant", *SHAPE_OPS) or any(protos.subgraphs(node))
            is_idle |= converter.is_float_cast(name)
            has_floats = any(converter.types.get(each) == SINGLE for each in (*node.input, *node.output))
            if name not in half and has_floats and not is_idle and name in self._survey.places:
                fixed = Float32Need("operator", f"{node.op_type} needs float32, or has no float16 form")
                kind, detail = self._kept.get(name, _JOINED) if name in converter.slots else fixed
                trace, index = self._survey.places[name]
                if (origin := trace.model.origin(index)) not in found or found[origin].reason == "region":
                    found[origin] = Float32Node(node=origin, reason=kind, detail=detail)
        return tuple(found.values())

    def _keep_sensitive(self) -> None:
        """Finds what ranges cannot show, such as cancellation. It asks the samples that fail, and then all again."""
        failing: list[Sample] = []
        while (half := self.half) and (deviation := worst(self._emulation.deviations(half))).excess > _GOAL:
            if deviation.sample in failing:
                return  # only the target can tell more
            failing.append(deviation.sample)
            self._search([name for name in self.converter.slots if name in half], deviation)

    def _search(self, nodes: list[str], deviation: Deviation) -> None:
        """From float32, moves groups to float16 while the outputs hold. A group that does not fit is split."""
        converter, half = self.converter, set[str]()
        cost = sum(self._survey.operations.values()) + _OPERATIONS_A_NODE * len(converter.nodes)
        cost += _OPERATIONS_A_BYTE * converter.model.weight_bytes
        trials = min(max(int(_SEARCH_OPERATIONS / cost), _FEWEST_TRIALS), _MOST_TRIALS)
        pending, refused = deque(self._split(nodes)), dict[str, Deviation]()
        while pending and trials:
            group, trials = pending.popleft(), trials - 1
            tried = {*half, *group}
            (found,) = self._emulation.deviations(tried, [deviation.sample])
            # The first groups may not use up the whole allowance, or harmless ones would be refused later.
            if found.excess <= _GOAL * (0.8 + 0.2 * len(tried) / len(nodes)):
                half = tried
            else:
                refused |= dict.fromkeys(group, found)
                pending += self._split(group)
        left = (name for name in nodes if name not in half)
        self.keep(
            (name, Float32Need("rounding", f"in float16, {refused.get(name, deviation).summary}")) for name in left
        )

    def _split(self, group: list[str]) -> list[list[str]]:
        """Products apart from the rest, then by operator, since each layer repeats its fault, then by position."""
        op_types = {name: self.converter.nodes[name].op_type for name in group}
        kinds = list(dict.fromkeys(op_types.values()))
        first = [each for each in kinds if each in HEAVY]
        first = first if 0 < len(first) < len(kinds) else kinds[: len(kinds) // 2]
        if first:
            return [[name for name in group if (op_types[name] in first) == side] for side in (True, False)]
        return [group[: len(group) // 2], group[len(group) // 2 :]] if len(group) > 1 else []


def _joined(converter: Converter, half: Collection[str]) -> set[str]:
    """The nodes of `half` that are better off in float32. No product and no reader of a large weight is.

    Casts are to be few, which is a minimum cut between the two precisions.
    """
    light = {name for name in half if _is_light(converter, name)}
    sides = TwoSides(SINGLE, HALF)
    for name in light:
        sides.charge(name, HALF, converter.nodes[name].op_type not in NO_ARITHMETIC)
    # With nothing heavy, saving the casts at the model's own ends would leave nothing in float16.
    for ends in _ends(converter, with_model_ends=len(light) < len(half)).values():
        places = (end if end in light or isinstance(end, int) else HALF if end in half else SINGLE for end in ends)
        sides.charge_if_apart(places, _CAST_COST)
    return light & sides.first_side()


def _ends(converter: Converter, *, with_model_ends: bool) -> dict[str, list[str | int]]:
    """For each computed float, the nodes that write or read it. Its own type stands for an end that cannot change."""
    floats = {name: kind for name, kind in converter.types.items() if kind in (HALF, SINGLE)}
    ends: dict[str, list[str | int]] = {name: [] for name in floats if name not in converter.stored}
    if with_model_ends:
        for graph in protos.all_graphs(converter.model.proto.graph):
            for name in (value.name for value in (*graph.input, *graph.output) if value.name in ends):
                ends[name].append(floats[name])
    for name, node in converter.nodes.items():
        if node.op_type in SHAPE_OPS:
            continue
        own = {each for side in converter.floats(name) for each in side} if name in converter.slots else ()
        for each in ends.keys() & {*node.input, *node.output}:
            ends[each].append(name if each in own else floats[each])
    return ends


def _is_light(converter: Converter, name: str) -> bool:
    weights = (converter.stored[each] for each in converter.floats(name)[0] if each in converter.stored)
    return converter.nodes[name].op_type not in HEAVY and sum(map(tensors.stored_bytes, weights)) < _LARGE_WEIGHT_BYTES
