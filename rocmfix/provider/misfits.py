"""Nodes that test what a file's partitions assume. Each function gives a float scalar that is 0 where all is well."""

import functools
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from rocmfix.graph.tensors import Array, Spec
from rocmfix.inputs.ranges import Place
from rocmfix.inputs.request import Request
from rocmfix.passes.bound.interface import size_name
from rocmfix.rules import Builder, Value


def total(b: Builder, misfits: Iterable[Value]) -> Value:
    return functools.reduce(b.Add, misfits)


def outside(b: Builder, value: Value, low: float, high: float) -> Value:
    """It counts the elements. A NaN is outside every range."""
    x = b.cast(value, np.float64)
    is_inside = b.Equal(b.Min(b.Max(x, float(low)), float(high)), x)
    return b.ReduceSum(b.cast(b.Not(is_inside), np.float32), keepdims=0)


def unequal(b: Builder, value: Value, expected: Array) -> Value:
    return total(b, [_other_list(b, b.Shape(value), expected.shape), _other_list(b, value, expected.ravel())])


def true_sizes(b: Builder, request: Request, inputs: Mapping[str, Value]) -> dict[str, Value]:
    """For each range, by the name of its size input. It is NaN for an input that lacks the axis."""
    places = (each.places[0] for each in request.ranges)
    return {
        size_name(name, axis): b.slice(_first(b, b.Shape(inputs[name]), axis + 1), 0, axis, axis + 1)
        for name, axis in places
    }


def other_shapes(b: Builder, request: Request, inputs: Mapping[str, Value]) -> Iterator[Value]:
    """ONNX Runtime itself refuses an input that does not have a size which the model declares."""
    sizes, varying = true_sizes(b, request, inputs), dict[Place, Value]()
    for each, size in zip(request.ranges, sizes.values(), strict=True):
        varying |= dict.fromkeys(each.places, size)
        yield outside(b, size, each.low, each.high)
        if each.step > 1:
            yield outside(b, b.Mod(b.Sub(size, each.low), each.step, fmod=1), 0, 0)
    for name, shape in request.sizes.known.items():
        if request.model.input_specs[name].dims is None:
            wanted = [varying.get((name, axis)) or b.const([size], np.float64) for axis, size in enumerate(shape)]
            yield _other_list(b, b.Shape(inputs[name]), b.concat(wanted, 0) if wanted else ())


def _other_list(b: Builder, value: Value, expected: Value | Iterable[float]) -> Value:
    wanted = expected if isinstance(expected, Value) else b.const(list(expected), np.float64)
    count = wanted.dim(0)
    length = b.Sub(b.cast(b.Size(value), np.float64), count)
    return b.Add(outside(b, length, 0, 0), outside(b, b.Sub(_first(b, value, count), wanted), 0, 0))


def _first(b: Builder, value: Value, count: int) -> Value:
    """That many of its elements, and NaNs for those that it lacks. So a test runs on an input of any shape."""
    longer = b.Concat(b.cast(b.Reshape(value, [-1]), np.float64), np.full(count + 1, np.nan), axis=0)
    first = b.Slice(longer, [0], [count])
    return Value(b, first.name, Spec(first.dtype, (count,)))
