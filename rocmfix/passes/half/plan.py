"""Chooses the nodes that stay in float32, on the reference alone."""

from collections import deque
from collections.abc import Collection, Iterable, Sequence

from rocmfix.context import Context
from rocmfix.findings import Float32Node, NodeRef
from rocmfix.graph import protos
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import SHAPE_OPS
from rocmfix.passes.half import ranges, regions
from rocmfix.passes.half.accuracy import HEADROOM, Accuracy, Case, Error, worst
from rocmfix.passes.half.convert import Converter
from rocmfix.passes.half.operators import HALF, HEAVY, SINGLE
from rocmfix.passes.half.ranges import Reason
from rocmfix.passes.half.survey import Survey, with_distinct_names

_GOAL = 0.7
"""The share of the tolerance that emulated rounding may use. The target rounds in other places."""
_SEARCH_OPERATIONS, _FEWEST_TRIALS, _MOST_TRIALS = 2e11, 24, 160
_OPERATIONS_A_NODE, _OPERATIONS_A_BYTE = 2e6, 50
_JOINED = Reason("region", "its neighbours are in float32, so this saves casts")


class Plan:
    """The precision of each node of one float32 model."""

    def __init__(self, model: Model, tried: Sequence[Case], context: Context) -> None:
        context.settings.progress("choosing the nodes that need float32")
        model = with_distinct_names(model)
        self._accuracy = Accuracy(context.reference, model, tried, context.tolerance)
        self._survey = Survey.of(context.reference, model, tried[0].feeds)
        self.converter = converter = Converter(model, self._survey.types, context.scratch)
        self._kept: dict[str, Reason] = {}
        self.half: set[str] = set()
        peaks, ran = dict[str, float](), set[str]()
        for case in self._accuracy.cases:
            survey = self._survey if case is tried[0] else Survey.of(context.reference, model, case.feeds)
            ran.update(survey.operations)
            for name, peak in survey.peaks.items():
                # The enlarged input scales neither an embedding, nor a branch that it does not take.
                is_ordinary = not case.is_made_up or name not in self._survey.peaks
                room = HEADROOM if is_ordinary and name not in survey.constants else 1
                peaks[name] = max(peaks.get(name, 0.0), room * peak)
        untested = Reason("untested", "no input that was tried reaches it")
        self.keep(
            [
                *ranges.quantized_products(converter),
                *ranges.exact_repairs(converter),
                *ranges.masks(converter),
                *ranges.overflows(converter, peaks, spares=True),
                *ranges.underflows(converter),
                *ranges.whole_numbers(converter, self._survey),
                *((name, untested) for name in converter.slots if name not in ran),
            ]
        )
        self.keep(ranges.hidden_overflows(converter.convert(self.half), context.reference, tried[0].feeds))
        self._keep_sensitive()

    def keep(self, reasons: Iterable[tuple[str, Reason]]) -> bool:
        """Returns whether that takes any node out of float16."""
        for name, reason in reasons:
            if name in self.converter.slots:
                self._kept.setdefault(name, reason)
        free = self.converter.slots.keys() - self._kept.keys()
        before, self.half = self.half, free - regions.joined(self.converter, free)
        return self.half != before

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
                fixed = Reason("operator", f"{node.op_type} needs float32, or has no float16 form")
                kind, detail = self._kept.get(name, _JOINED) if name in converter.slots else fixed
                trace, index = self._survey.places[name]
                if (origin := trace.model.origin(index)) not in found or found[origin].reason == "region":
                    found[origin] = Float32Node(node=origin, reason=kind, detail=detail)
        return tuple(found.values())

    def emulated(self, half: Collection[str], tried: Sequence[Case] | None = None) -> list[Error]:
        return self._accuracy.on_reference(self.converter.emulate(half), tried)

    def _keep_sensitive(self) -> None:
        """Finds what ranges cannot show, such as cancellation. It asks the cases that fail, and then all again."""
        failing: list[Case] = []
        while (half := self.half) and (error := worst(self.emulated(half))).excess > _GOAL:
            if any(error.case is each for each in failing):
                return  # only the target can tell more
            failing.append(error.case)
            self._search([name for name in self.converter.slots if name in half], error)

    def _search(self, nodes: list[str], error: Error) -> None:
        """From float32, moves groups to float16 while the outputs hold. A group that does not fit is split."""
        converter, half = self.converter, set[str]()
        cost = sum(self._survey.operations.values()) + _OPERATIONS_A_NODE * len(converter.nodes)
        cost += _OPERATIONS_A_BYTE * converter.model.weight_bytes
        trials = min(max(int(_SEARCH_OPERATIONS / cost), _FEWEST_TRIALS), _MOST_TRIALS)
        pending, refused = deque(self._split(nodes)), dict[str, Error]()
        while pending and trials:
            group, trials = pending.popleft(), trials - 1
            tried = {*half, *group}
            (found,) = self.emulated(tried, [error.case])
            # The first groups may not use up the whole allowance, or harmless ones would be refused later.
            if found.excess <= _GOAL * (0.8 + 0.2 * len(tried) / len(nodes)):
                half = tried
            else:
                refused |= dict.fromkeys(group, found)
                pending += self._split(group)
        left = (name for name in nodes if name not in half)
        self.keep((name, Reason("rounding", f"in float16, {refused.get(name, error).summary}")) for name in left)

    def _split(self, group: list[str]) -> list[list[str]]:
        """Products apart from the rest, then by operator, since each layer repeats its fault, then by position."""
        op_types = {name: self.converter.nodes[name].op_type for name in group}
        kinds = list(dict.fromkeys(op_types.values()))
        first = [each for each in kinds if each in HEAVY]
        first = first if 0 < len(first) < len(kinds) else kinds[: len(kinds) // 2]
        if first:
            return [[name for name in group if (op_types[name] in first) == side] for side in (True, False)]
        return [group[: len(group) // 2], group[len(group) // 2 :]] if len(group) > 1 else []
