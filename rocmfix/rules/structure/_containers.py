"""Sequences and optionals as Python objects, so that only the tensors in them reach the graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from rocmfix.rules import Builder, Refusal, Remedy, Value
from rocmfix.rules.shapes.layout import from_start, packed, sizes

MOST_NODES = 4000
"""What one rewrite may add. MIGraphX's compile time is quadratic in nodes."""


@dataclass(frozen=True)
class Maybe:
    """An ONNX optional."""

    content: "Item | None"


Item = Value | list[Value] | Maybe
Arguments = Sequence[Item | None]


def tensor(item: Item | None) -> Value:
    if not isinstance(item, Value):
        raise Refusal("a sequence or an optional goes where only a tensor can be followed")
    return item


def sequence(item: Item | None) -> list[Value]:
    if not isinstance(item, list):
        raise Refusal("the sequence's items are not known; make each a model input of its own")
    return item


def stack(b: Builder, values: Sequence[Value], axis: int) -> Value:
    shape = sizes(values[0])
    if shape is None:
        return b.concat([b.Unsqueeze(value, axes=[axis]) for value in values], axis)
    axis %= len(shape) + 1
    return b.concat([packed(b, value, (*shape[:axis], 1, *shape[axis:])) for value in values], axis)


def _position(items: list[Value], given: Item | None, default: int, *, past_end: bool = False) -> int:
    position = default if given is None else int(tensor(given).scalar)
    if not -len(items) <= position < len(items) + past_end:
        raise Refusal(f"position {position} is outside a sequence of {len(items)}")
    return position + len(items) if position < 0 else position


def _at(b: Builder, inputs: Arguments, _: dict[str, Any]) -> Item:
    items, position = sequence(inputs[0]), tensor(inputs[1])
    if position.constant is not None or not items:
        return items[_position(items, position, 0)]
    if len({item.shape for item in items}) > 1:
        raise Refusal(
            f"'{position.name}' picks at run time among tensors of different shapes; --pin its input",
            Remedy.OTHER_FLAGS,
        )
    index = packed(b, from_start(b, position, len(items)), [1])
    return packed(b, b.Gather(stack(b, items, 0), index), items[0].shape)


def _insert(b: Builder, inputs: Arguments, _: dict[str, Any]) -> Item:
    items = sequence(inputs[0])
    position = _position(items, inputs[2], len(items), past_end=True)
    return [*items[:position], tensor(inputs[1]), *items[position:]]


def _erase(b: Builder, inputs: Arguments, _: dict[str, Any]) -> Item:
    items = sequence(inputs[0])
    position = _position(items, inputs[1], -1)
    return items[:position] + items[position + 1 :]


def _split(b: Builder, inputs: Arguments, given: dict[str, Any]) -> Item:
    x = tensor(inputs[0])
    axis = given.get("axis", 0) % x.rank
    split = np.array(1) if inputs[1] is None else tensor(inputs[1]).array
    if split.ndim:
        ends = list(accumulate(split.tolist()))
    elif split > 0 and x.dim(axis) <= MOST_NODES * int(split):
        ends = [min(start + int(split), x.dim(axis)) for start in range(0, x.dim(axis), int(split))]
    else:
        raise Refusal(f"it must split into at most {MOST_NODES:,} pieces of positive size")
    pieces = [b.slice(x, axis, start, end) for start, end in zip([0, *ends], ends, strict=False)]
    if inputs[1] is None and not given.get("keepdims", 1):
        return [b.Squeeze(piece, axes=[axis]) for piece in pieces]
    return pieces


def _concat(b: Builder, inputs: Arguments, given: dict[str, Any]) -> Item:
    items = sequence(inputs[0])
    if not items:
        raise Refusal("it joins an empty sequence")
    return stack(b, items, given["axis"]) if given.get("new_axis") else b.concat(items, given["axis"])


def _content(item: Item | None) -> Item | None:
    return item.content if isinstance(item, Maybe) else item


def _get(b: Builder, inputs: Arguments, _: dict[str, Any]) -> Item:
    content = _content(inputs[0])
    if content is None:
        raise Refusal("it reads an optional that is empty")
    return content


OPERATORS: dict[str, Callable[[Builder, Arguments, dict[str, Any]], Item]] = {
    "ConcatFromSequence": _concat,
    "Optional": lambda b, inputs, _: Maybe(inputs[0]),
    "OptionalGetElement": _get,
    "OptionalHasElement": lambda b, inputs, _: b.const(_content(inputs[0]) is not None),
    "SequenceAt": _at,
    "SequenceConstruct": lambda b, inputs, _: [tensor(each) for each in inputs if each is not None],
    "SequenceEmpty": lambda b, inputs, _: [],
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": lambda b, inputs, _: b.const(len(sequence(inputs[0])), np.int64),
    "SplitToSequence": _split,
}
"""Each takes the node's inputs, padded with None to at least three."""
