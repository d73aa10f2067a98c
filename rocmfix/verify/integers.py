"""Other values for a model's integer inputs, chosen by what the graph does with them."""

from collections.abc import Container, Iterator

import numpy as np

from rocmfix.graph import protos
from rocmfix.graph.interval import Interval
from rocmfix.graph.operator_classes import MOVES
from rocmfix.graph.tensors import Array, Feeds
from rocmfix.rules.integers.exactness import demands
from rocmfix.rules.site import GraphFacts

_ORDINARY = (7, 4, 1, 2, -7, 13, 1001)
_MOST_CONSTANTS = 16
_ROUNDS, _ROUNDS_IF_HEAVY = 8, 2
_LARGE = {"near 1.7e9, like Unix seconds": 1_700_000_000, "near 1.7e12, like Unix milliseconds": 1_700_000_000_000}


def changes(
    facts: GraphFacts, inputs: Feeds, setters: Container[str], *, is_heavy: bool
) -> Iterator[tuple[str, Feeds]]:
    """The inputs in `setters` decide how much work there is, so they move only a little."""
    ranges = facts.ranges
    free = {name: array for name, array in inputs.items() if name not in setters}
    indices = {name: a for name, a in free.items() if name in ranges.uses and ranges.uses[name].role == "index"}
    numbers = {name: array for name, array in free.items() if name not in indices}

    def within(arrays: Feeds) -> Feeds:
        return {name: _clipped(array, ranges[name], inputs[name]) for name, array in arrays.items()}

    small = {name: array for name, array in inputs.items() if name not in indices and array.dtype.itemsize > 1}
    yield "one greater", within({name: array.astype(object) + 1 for name, array in small.items()})
    yield (
        "negative indices",
        within({name: np.where(a < 0, a, ~a) for name, a in indices.items() if a.dtype.kind == "i"}),
    )
    yield "those of the largest entries", within({name: _telling_rows(facts, name, a) for name, a in indices.items()})
    yield "zero", within({name: np.zeros_like(array) for name, array in numbers.items()})
    numbers = {name: array for name, array in numbers.items() if name in small}
    for arrays in _around_constants(facts, numbers, _ROUNDS_IF_HEAVY if is_heavy else _ROUNDS):
        fitted = within(arrays)
        yield _spelled(fitted), fitted
    exact = {name: array for name, array in numbers.items() if name in demands(facts)}
    for words, size in _LARGE.items():
        tops = {name: min(size, int(ranges[name].high)) for name in exact}
        arrays = {name: _just_below(tops[name], array, at) for at, (name, array) in enumerate(exact.items())}
        yield words if size in tops.values() else "near the top of their range", within(arrays)


def _clipped(array: Array, allowed: Interval, like: Array) -> Array:
    """Python's integers hold what lies outside the input's type."""
    return np.array(np.clip(np.asarray(array, object), *allowed), like.dtype)


def _just_below(top: int, like: Array, position: int) -> Array:
    """Odd and even values, which differ by little from each other and from those of the other inputs."""
    steps = (np.arange(like.size) * (2 * position + 3) + position + 1) % 61
    return np.asarray(top - steps.astype(object)).reshape(like.shape)


def _around_constants(facts: GraphFacts, numbers: Feeds, most_rounds: int) -> Iterator[Feeds]:
    """An input with few elements takes several rounds to go through its values."""
    wanted = {name: _telling_values(facts, name) for name in numbers}
    rounds = max((-(-len(wanted[name]) // array.size) for name, array in numbers.items()), default=0)
    for number in range(min(rounds, most_rounds)):
        yield {
            name: np.resize(np.roll(wanted[name], position - number * array.size), array.shape)
            for position, (name, array) in enumerate(numbers.items())
        }


def _telling_values(facts: GraphFacts, name: str) -> Array:
    constants = _constants_met(facts, name)[:_MOST_CONSTANTS]
    around = [each + step for step in (1, 0, -1) for each in constants]
    past_multiples = [3 * each + 2 for each in constants]
    low, high = facts.ranges[name]
    values = dict.fromkeys([*_ORDINARY[:2], *around, *past_multiples, *_ORDINARY[2:]])
    return np.array([each for each in values if low <= each <= high] or [int(low)], object)


def _constants_met(facts: GraphFacts, name: str) -> list[int]:
    """The single numbers that the input, or an integer made from it, is computed or compared with."""
    model, reached, found = facts.model, {name}, dict[int, None]()
    for node, reads, writes in zip(model.nodes, model.reads, model.writes, strict=True):
        if reached.isdisjoint(reads):
            continue
        reached.update(each for each in writes if (spec := facts.spec(each)) and spec.dtype.kind in "iu")
        if node.op_type in MOVES or node.op_type.startswith("Reduce"):
            continue
        for other in reads:
            spec = facts.spec(other) if other in facts.dependence.fixed else None
            array = facts.value(other).constant if spec and spec.dtype.kind in "iu" and spec.size == 1 else None
            if array is not None:
                found[array.item()] = None
    return list(found)


def _telling_rows(facts: GraphFacts, name: str, like: Array) -> Array:
    """The rows of a stored table that hold its largest numbers, then the last row."""
    model, carriers, rows = facts.model, {name}, list[int]()
    for node in model.nodes:
        table = facts.value(node.input[0]).constant if node.op_type == "Gather" and node.input[1] in carriers else None
        if table is not None and table.size and table.dtype.kind in "iuf":
            axis = protos.attributes(node).get("axis", 0) % table.ndim
            others = tuple(each for each in range(table.ndim) if each != axis)
            peaks = np.maximum(table.max(others).astype(float), -table.min(others).astype(float))
            rows += np.argsort(-peaks, kind="stable")[: max(like.size - 1, 1)].tolist()
        elif (node.op_type in MOVES or node.op_type == "Cast") and node.input[0] in carriers:
            carriers.update(node.output)
    return np.resize(np.array([*rows, int(facts.ranges[name].high)], object), like.shape)


def _spelled(arrays: Feeds) -> str:
    """A user can give these again with --value, where they are few."""
    if all(array.size == 1 for array in arrays.values()):
        return ", ".join(str(array.item()) for array in list(arrays.values())[:4])
    values = list(dict.fromkeys(each for array in arrays.values() for each in array.flat[:6].tolist()))
    return ", ".join(map(str, values[:6])) + " and the like"
