"""Differences that are nobody's fault: ties, rounding at a boundary, and a computation's own sensitivity."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from rocmfix.compare.tolerance import Tolerance, relative_error, wrong_elements
from rocmfix.graph import infer, protos, tensors
from rocmfix.graph.edit import Namer
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import CASTS, COMPARISONS, CONVOLUTIONS, PRODUCTS, RANKINGS, ROUNDINGS
from rocmfix.graph.tensors import Array, Feeds, is_float
from rocmfix.runners.reference.reference import CannotRun, Reference

_TRIALS = 3
_FLOOR_TRIALS = 8
_SMALL_WEIGHT_BYTES = 1 << 16
_FAR = 6e4
_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
MARGIN = 4
_LEAST_ROW = 64
_ROUNDING_STEPS = 4
_STEP = float(np.finfo(np.float32).eps)
_ROUNDED_NEAR_ONE = {
    **dict.fromkeys(("Sigmoid", "Softplus", "Gelu", "FastGelu", "BiasGelu", "Mish"), ("Add", _STEP / 2)),
    **dict.fromkeys(("Cos", "Erf", "Exp", "Tanh"), ("Mul", 1 + _STEP)),
}
# These do no arithmetic before they decide, so equal inputs leave them no excuse.
_DECIDES_EXACTLY = CASTS | COMPARISONS | RANKINGS | ROUNDINGS | {
    "BitCast", "Hardmax", "Mod", "NonZero", "OneHot", "Shrink", "ThresholdedRelu", "Unique",
}  # fmt: skip


def trials(reference: Reference, model: Model, feeds: Feeds) -> Iterator[list[Any]]:
    """The outputs when the inputs move by a few rounding steps, or the graph is optimized."""
    if len(model.nodes) == 1 and model.nodes[0].op_type in _DECIDES_EXACTLY:
        return
    rng = np.random.default_rng(0)
    for trial, tried in enumerate([*[model] * _TRIALS, *_with_rounded_functions(model)]):
        with contextlib.suppress(CannotRun):
            yield reference.run(tried, nudged_feeds(feeds, rng), optimized=trial == 1)


def slack(expected: Array, tried: Iterable[Any]) -> Array | None:
    """How far each element of one output may move, by its values in the `trials`."""
    if not is_numeric(expected):
        return None
    # Near values subtract exactly, and a language model's scores are too many to widen.
    dtype = np.float32 if expected.dtype == np.float32 else np.float64
    spread: Array = np.zeros(expected.shape, dtype)
    for got in tried:
        if isinstance(got, np.ndarray) and got.shape == expected.shape:
            with np.errstate(all="ignore"):
                moved = np.abs(got.astype(dtype, copy=False) - expected.astype(dtype, copy=False))
            np.maximum(spread, moved, out=spread, where=np.isfinite(moved))
    if not is_float(expected.dtype):
        return spread
    # A few trials miss some elements' worst case, so the typical movement counts for all.
    typical: Array = np.asarray(np.median(spread))
    if spread.ndim and spread.shape[-1] >= _LEAST_ROW:
        # A row, such as one token's scores, has a sensitivity of its own.
        typical = np.maximum(typical, np.median(spread, axis=-1, keepdims=True))
    return np.asarray(np.maximum(spread, typical * 2) * np.float64(MARGIN))


def _with_rounded_functions(model: Model) -> Iterator[Model]:
    """Any runtime's Sigmoid is off by a rounding step of 1, which is all of a result near zero."""
    static, proto, fresh = infer.infer(model), model.copy_proto(), Namer.for_graph(model.proto.graph)
    nodes = []
    for node in proto.graph.node:
        nodes.append(node)
        spec = static.spec(node.output[0]) if node.op_type in _ROUNDED_NEAR_ONE else None
        if spec and spec.dtype == np.float32:
            op_type, amount = _ROUNDED_NEAR_ONE[node.op_type]
            result, node.output[0] = node.output[0], fresh("exact")
            proto.graph.initializer.append(numpy_helper.from_array(np.array(amount, np.float32), name := fresh("step")))
            nodes.append(helper.make_node(op_type, [node.output[0], name], [result], fresh("rounded")))
    if len(nodes) > len(model.nodes):
        protos.replace_items(proto.graph.node, nodes)
        yield model.derive(proto)


def floors(reference: Reference, model: Model, feeds: Feeds, expected: list[Any]) -> Iterator[list[float]]:
    """For each output, the largest relative error that a few rounding steps in inputs and small weights cause.

    It is given after each trial, and only grows, so whoever has seen enough can spare the other trials.
    """
    rng, largest = np.random.default_rng(1), [0.0] * len(expected)
    # A model that rounds to half precision anywhere is as noisy as that.
    is_half = any(
        node.op_type == "Cast" and protos.attributes(node).get("to") in _HALVES
        for node in protos.all_nodes(model.proto.graph)
    )
    for trial in range(_FLOOR_TRIALS):
        tried = with_nudged_weights(model, rng, is_half) if trial % 2 else model
        with contextlib.suppress(CannotRun):
            for at, got in enumerate(reference.run(tried, nudged_feeds(feeds, rng, is_half), optimized=trial == 0)):
                if is_numeric(got) and got.shape == expected[at].shape:
                    largest[at] = max(largest[at], MARGIN * relative_error(got, expected[at]))
        yield largest


def with_nudged_weights(model: Model, rng: np.random.Generator, is_half: bool = False) -> Model:
    proto = model.copy_proto()
    for tensor in protos.all_tensors(proto):
        if 0 < tensors.stored_bytes(tensor) <= _SMALL_WEIGHT_BYTES and not tensors.is_external(tensor):
            array = tensors.to_array(tensor, model.folder)
            # Whole numbers are often scales and exponents, which set a shape or a domain.
            if is_float(array.dtype) and (array != np.round(array)).any():
                tensor.CopyFrom(numpy_helper.from_array(_nudged(array, rng, is_half), tensor.name))
    return model.derive(proto)


def after_half_layers(model: Model) -> set[str]:
    """The tensors that follow from a product or a convolution with float16 weights."""
    specs = {name: tensors.stored_spec(tensor) for name, tensor in model.stored.items()}
    weights, found = {name for name, spec in specs.items() if spec and spec.dtype == np.float16}, set[str]()
    for node, reads, writes in zip(model.nodes, model.reads, model.writes, strict=True):
        is_layer = node.op_type in (*CONVOLUTIONS, *PRODUCTS) and not weights.isdisjoint(reads)
        if is_layer or not found.isdisjoint(reads):
            found.update(writes)
    return found


def reached_by_nan(reference: Reference, model: Model, feeds: Feeds) -> list[Array]:
    """For each output, the elements that depend on what stands in place of the NaNs. Raises CannotRun."""
    low, high = (reference.run(model, without_nan(feeds, fill)) for fill in (-_FAR, _FAR))
    return [np.asarray(first != second) for first, second in zip(low, high, strict=True)]


def without_nan(feeds: Feeds, fill: float = 0.5) -> Feeds:
    return {n: np.where(np.isnan(a), fill, a).astype(a.dtype) if a.dtype.kind == "f" else a for n, a in feeds.items()}


def is_tie(model: Model, feeds: Feeds, got: list[Array], expected: list[Array]) -> bool:
    """Whether a one-node model chose other positions that hold the same values."""
    node = model.nodes[0]
    if node.op_type not in RANKINGS or node.output[-1] not in model.outputs:
        return False
    data = feeds.get(node.input[0], model.stored_array(node.input[0]))
    if data is None or len(got) < len(model.outputs):
        return False
    attributes = protos.attributes(node)
    axis = attributes.get("axis", -1 if node.op_type == "TopK" else 0)
    chosen, wanted = (
        each if each.ndim == data.ndim else np.expand_dims(each, axis) for each in (got[-1], expected[-1])
    )
    if (chosen < 0).any() or (chosen >= data.shape[axis]).any() or not np.diff(np.sort(chosen, axis), axis=axis).all():
        return False
    picked, best = (np.take_along_axis(data, each, axis) for each in (chosen, wanted))
    if len(got) == 2 and not np.array_equal(got[0], picked):
        return False
    if not attributes.get("sorted", 1):
        picked, best = np.sort(picked, axis), np.sort(best, axis)
    return bool(np.array_equal(picked, best))


def is_requantization_rounding(op_type: str, got: Array, expected: Array) -> bool:
    """A requantizing operator may round a few elements the other way, and its integer inputs cannot be nudged."""
    if not op_type.startswith(("QLinear", "QGemm", "Quantize", "DynamicQuantizeLinear")) or is_float(expected.dtype):
        return False
    if got.size != expected.size or wrong_elements(got, expected, Tolerance(0, 1)).any():
        return False
    return bool(np.count_nonzero(got.reshape(expected.shape) != expected) <= 0.01 * expected.size)


def is_undefined_for_nan(op_type: str, feeds: Feeds) -> bool:
    """ONNX does not say how a NaN compares or converts, so runtimes differ on the operators that must decide."""
    decides = re.search("Max|Min|[Ee]lu|Clip|Hard|TopK|Cast|Sign$|Shrink|Quantize|Softplus|Softmax", op_type)
    return bool(decides) and any(each.dtype.kind == "f" and np.isnan(each).any() for each in feeds.values())


def is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OSUc" and value.size > 0


def nudged_feeds(feeds: Feeds, rng: np.random.Generator, is_half: bool = False) -> Feeds:
    return {name: _nudged(array, rng, is_half) for name, array in feeds.items()}


def _nudged(array: Array, rng: np.random.Generator, is_half: bool = False) -> Array:
    if array.dtype.name not in ("float16", "float32", "float64"):
        return array
    is_half = is_half or array.dtype == np.float16
    step, steps = (np.finfo(np.float16).eps, 1) if is_half else (np.finfo(array.dtype).eps, _ROUNDING_STEPS)
    with np.errstate(all="ignore"):
        return np.asarray(array * (1 + step * rng.integers(-steps, steps + 1, array.shape))).astype(array.dtype)
