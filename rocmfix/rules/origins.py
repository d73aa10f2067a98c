"""Where an unusual value, such as an infinity or a large offset, can come from.

Range analysis knows no bound for most tensors of a network. But a layer does not make such values out of ordinary
ones. They come from an input or a constant, and only some operators hand them on.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from rocmfix.graph import protos, tensors
from rocmfix.graph.interval import Interval
from rocmfix.graph.operator_classes import CASTS, MEANS, RESHAPES, RESIZES, SCATTERS, UNROUNDED
from rocmfix.rules.builder import Value
from rocmfix.rules.operators import is_op
from rocmfix.rules.ranges.formulas import LARGEST_FLOAT
from rocmfix.rules.site import GraphFacts, Site

_FROM_FIRST_INPUT = (UNROUNDED - {"Clip", "Concat", "Max", "Min", "Pad", "Where"}) | CASTS | MEANS | RESIZES | {
    "AveragePool", "Ceil", "Celu", "CumSum", "Elu", "Exp", "Floor", "Gelu", "HardSwish", "LeakyRelu", "Log",
    "LogSoftmax", "Mish", "Pow", "PRelu", "Reciprocal", "ReduceLogSum", "ReduceLogSumExp", "ReduceSum",
    "ReverseSequence", "Round", "Selu", "Softplus", "Sqrt",
}  # fmt: skip
_FROM_ALL_INPUTS = frozenset({"Add", "Clip", "Concat", "Div", "Max", "Mean", "Min", "Mul", "Sub", "Sum"})
_FROM_SOME_INPUTS = {
    **dict.fromkeys(("Pad", *SCATTERS, "BatchNormalization"), (0, 2)),
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "InstanceNormalization", "LayerNormalization"), (2,)),
    "Where": (1, 2),
    "OneHot": (2,),
}
_KEEPS_ORDER = RESHAPES | CASTS | {"Expand"}
_LOGARITHMS = ("Log", "ReduceLogSum")


class _Summary(NamedTuple):
    peak: float
    offset: float
    """The largest mean of a row."""
    has_nan: bool


_summaries: WeakKeyDictionary[GraphFacts, dict[str, _Summary]] = WeakKeyDictionary()


def upstream(site: Site, value: Value, operands: Callable[[Site], list[Value]]) -> Iterator[Value]:
    """The tensor, and each that `operands` leads back to from it."""
    found, names = [value], {value.name}
    for each in found:
        yield each
        if not is_fixed(site, each) and (maker := site.producer(each)) and not maker.domain:
            for operand in operands(maker):
                if operand.name not in names:
                    names.add(operand.name)
                    found.append(operand)


def is_fixed(site: Site, value: Value) -> bool:
    return value.name in site.facts.dependence.fixed


def maker_of(site: Site, value: Value) -> Site | None:
    """The node that computes the tensor, looking past casts and changes of shape."""
    return site.producer(site.behind(value, _KEEPS_ORDER))


def subtracts_its_mean(site: Site) -> bool:
    mean = maker_of(site, site.input(1)) if is_op(site, "Sub") else None
    return mean is not None and is_op(mean, *MEANS) and is_same(site, mean.input(0), site.input(0))


def is_same(site: Site, first: Value, second: Value) -> bool:
    """Whether they are one tensor, but for casts and changes of shape."""
    return site.behind(first, _KEEPS_ORDER).name == site.behind(second, _KEEPS_ORDER).name


def fed_from(site: Site, value: Value) -> Value | None:
    """An input of the model that hands on values of any size."""
    return next((each for each in upstream(site, value, _handed_on) if _is_free_float(site, each)), None)


def infinity_from(site: Site, value: Value, dtype: np.dtype[np.generic] | None = None) -> Value | None:
    """A constant or a logarithm that hands on an infinity, or a value near the end of a type on the way."""
    path = list(upstream(site, value, _handed_on))
    types = [*(each.dtype for each in path if each.spec), dtype]
    largest = min((LARGEST_FLOAT[each.itemsize] for each in types if each and each.kind == "f"), default=math.inf)
    # The sum of two such values is infinite.
    limit = min(largest, LARGEST_FLOAT[4]) / 2
    for each in path:
        if is_fixed(site, each):
            if _summary(site, each).peak >= limit:
                return each
        elif (maker := site.producer(each)) and is_op(maker, *_LOGARITHMS) and site.range_of(maker.input(0)).low <= 0:
            return each
    return None


def nan_from(site: Site, value: Value) -> Value | None:
    """An input or a constant that can hand on NaN, which often stands for a missing value."""
    for each in upstream(site, value, _handed_on):
        if _is_free_float(site, each) or (is_fixed(site, each) and _summary(site, each).has_nan):
            return each
    return None


def offset_from(site: Site, value: Value, least: float) -> Value | None:
    """An input that can move all of a row away from zero, or a constant that moves it by `least` or more."""
    for each in upstream(site, value, _shifted_by):
        if is_fixed(site, each):
            if _summary(site, each).offset >= least:
                return each
        elif _comes_from_outside(site, each) and not site.range_of(each).is_within(Interval(-1, 1)):
            return each
    return None


def _handed_on(site: Site) -> list[Value]:
    if site.op_type in _FROM_FIRST_INPUT:
        return [site.input(0)]
    if site.op_type in _FROM_ALL_INPUTS:
        return [] if subtracts_its_mean(site) else [each for each in site.inputs if each]
    return [each for each in map(site.optional, _FROM_SOME_INPUTS.get(site.op_type, ())) if each]


def _shifted_by(site: Site) -> list[Value]:
    """A constant factor scales the spread as much as the offset, and a constant limit adds neither."""
    if site.op_type in ("Mul", "Div", "Clip", "Max", "Min"):
        return [each for each in _handed_on(site) if not is_fixed(site, each)]
    if site.op_type == "MatMul" and (weights := maker_of(site, site.input(0))) and is_op(weights, "Softmax"):
        return [site.input(1)]  # attention takes a weighted mean of its values
    return _handed_on(site)


def _comes_from_outside(site: Site, value: Value) -> bool:
    """What a body returns is as unknown as an input."""
    maker = site.producer(value)
    return not is_fixed(site, value) and (maker is None or any(protos.subgraphs(maker.node)))


def _is_free_float(site: Site, value: Value) -> bool:
    if not _comes_from_outside(site, value) or value.spec is None or not tensors.is_float(value.dtype):
        return False
    return math.isinf(site.range_of(value).peak)


def _summary(site: Site, constant: Value) -> _Summary:
    """Kept, because one large table reaches each layer of a transformer."""
    known = _summaries.setdefault(site.facts, {})
    if constant.name not in known:
        array = constant.constant
        if array is None or not array.size or array.dtype.kind not in "iuf":
            return _Summary(0, 0, False)
        rows = np.atleast_1d(array)
        with np.errstate(invalid="ignore", over="ignore"):
            means = np.abs(rows.mean(-1, dtype=np.float64))
        ends = (np.fmin.reduce(rows, None), np.fmax.reduce(rows, None))
        peak = max(abs(float(end)) for end in ends)
        known[constant.name] = _Summary(peak, float(np.fmax.reduce(means, None)), bool(np.isnan(rows.max())))
    return known[constant.name]
