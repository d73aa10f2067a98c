"""Follows sizes through the nodes that compute with them, so that a Reshape or a Slice knows what it is given."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rocmfix.graph import protos, tensors
from rocmfix.graph.operator_classes import COMPARISONS, MOVES, SCATTERS
from rocmfix.graph.tensors import Array
from rocmfix.passes.bound import size
from rocmfix.passes.bound.tensor import Element, Node, objects
from rocmfix.rules.structure._folding import run_node

_MOVING = (MOVES - {"Identity"}) | SCATTERS | {"Concat"}
"""An Identity hands on the very tensor, with all that is known of it."""
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs, "Add": np.add, "And": np.logical_and, "Ceil": np.ceil, "Div": np.divide, "Equal": np.equal,
    "Floor": np.floor, "Greater": np.greater, "GreaterOrEqual": np.greater_equal, "Less": np.less,
    "LessOrEqual": np.less_equal, "Max": np.maximum, "Min": np.minimum, "Mod": np.mod, "Mul": np.multiply,
    "Neg": np.negative, "Not": np.logical_not, "Or": np.logical_or, "Pow": np.power, "Reciprocal": np.reciprocal,
    "Round": np.round, "Sqrt": np.sqrt, "Sub": np.subtract, "Where": np.where, "Xor": np.logical_xor,
}  # fmt: skip
_ON_WHOLE_NUMBERS: dict[str, Callable[..., Any]] = {
    "Abs": lambda a: size.maximum(a, 0 - a),
    "Add": operator.add,
    "Div": size.quotient,
    "Equal": size.equal,
    "Greater": lambda a, b: size.less(b, a),
    "GreaterOrEqual": lambda a, b: size.less(b - 1, a),
    "Less": size.less,
    "LessOrEqual": lambda a, b: size.less(a - 1, b),
    "Max": size.maximum,
    "Min": size.minimum,
    "Mod": lambda a, b: a - size.divide(a, b) * b,
    "Mul": operator.mul,
    "Neg": lambda a: 0 - a,
    "Sub": operator.sub,
    "Where": size.where,
}
_REDUCING = {"ReduceProd": "Mul", "ReduceSum": "Add", "ReduceMax": "Max", "ReduceMin": "Min"}


def evaluate(node: Node) -> list[tuple[Array, np.dtype[Any]]] | None:
    """The entries and the type of each output. An entry is None where it depends on the data."""
    op, inputs = node.op_type, [each for each in node.inputs if each]
    if protos.domain_of(node.proto) or not inputs or not all(each.is_small for each in inputs):
        return None
    dtype = inputs[-1 if op == "Where" else 0].dtype
    if not any(each.known is not None for each in inputs) and dtype.kind != "i":
        return None
    if op in _MOVING and "reduction" not in node.given:
        moved = _moved(node, range(len(inputs)) if op == "Concat" else (0, 2) if op in SCATTERS else (0,))
        return None if moved is None else [(each, dtype) for each in moved]
    if op == "Cast" and (to := tensors.numpy_type(node.attr("to"))) is not None and to.kind in "ifb":
        return [(_each(functools.partial(_cast, dtype, to), [inputs[0].entries]), to)]
    if op in _REDUCING and inputs[0].rank == 1 and inputs[0].sizes[0] and not node.attr("noop_with_empty_axes"):
        total = functools.reduce(functools.partial(_apply, _REDUCING[op], dtype), inputs[0].entries)
        return [(objects([total], [1] if node.attr("keepdims") else []), dtype)]
    if op in _FUNCTIONS and not node.attr("fmod") and (op not in ("Max", "Min") or len(inputs) == 2):
        entries = _each(functools.partial(_apply, op, dtype), [each.entries for each in inputs])
        return [(entries, np.dtype(bool) if op in COMPARISONS else dtype)]
    return None


def _moved(node: Node, positions: Sequence[int]) -> list[Array] | None:
    """The node is run on the elements' numbers, which shows where each goes."""
    pool, arrays = list[Any](), {}
    for position, (name, tensor) in enumerate(zip(node.proto.input, node.inputs, strict=True)):
        if tensor and position in positions:
            arrays[name] = np.arange(tensor.entries.size).reshape(tensor.entries.shape) + len(pool)
            pool += list(tensor.entries.ravel())
        elif tensor and (not tensor.is_constant or name in arrays):
            return None
        elif tensor:
            arrays[name] = tensor.value.array
    results = run_node(node.proto, arrays, node.opsets)
    if results is None or any(each.size > 1024 for each in results):
        return None
    return [objects([pool[at] for at in each.ravel()], each.shape) for each in results]


def _each(function: Callable[..., Any], operands: Sequence[Array]) -> Array:
    together = np.broadcast_arrays(*operands)
    return objects(list(map(function, *(each.flat for each in together))), together[0].shape)


def _cast(source: np.dtype[Any], to: np.dtype[Any], entry: Any) -> Any:
    if source == to or (source.kind == to.kind == "i" and to.itemsize >= 4):
        return entry
    if isinstance(entry, Element):
        return None
    return size.compute(lambda x: np.asarray(x).astype(to).astype(np.int64 if to.kind == "i" else to), entry)


def _apply(op: str, dtype: np.dtype[Any], *entries: Any) -> Any:
    if op == "Where" and isinstance(entries[0], bool):
        return entries[1] if entries[0] else entries[2]
    if any(each is None or isinstance(each, Element) for each in entries):
        return None
    if dtype.kind == "f":
        return size.compute(lambda *given: _FUNCTIONS[op](*(np.asarray(each, dtype) for each in given)), *entries)
    if op in _ON_WHOLE_NUMBERS and (dtype.kind != "b" or op == "Where"):
        return _ON_WHOLE_NUMBERS[op](*entries)
    return size.compute(_FUNCTIONS[op], *entries, op=op if op in ("And", "Not", "Or") else None)
