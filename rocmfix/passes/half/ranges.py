"""The nodes that float16's range rules out, on the inputs that were tried and on those that a user can give."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

from rocmfix.diagnose.rounding import LARGEST, SMALLEST_NORMAL
from rocmfix.findings import Float32Reason
from rocmfix.graph import tensors
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import ARITHMETIC, COMPARISONS, RANKINGS, RESIZES
from rocmfix.graph.tensors import Feeds
from rocmfix.passes.half.convert import Converter
from rocmfix.passes.half.operators import EXACT, HEAVY, MASK_SIZE, NO_ARITHMETIC, SINGLE
from rocmfix.passes.half.survey import Survey, finite_peak
from rocmfix.rules import Refusal
from rocmfix.rules.numeric._hidden_overflow import hidden_by
from rocmfix.rules.site import GraphFacts
from rocmfix.runners.reference.reference import Reference

_LOST = 0.05
# MIGraphX writes these out with a square or an exponential of the input, in the input's type.
_SQUARES = frozenset({
    "GlobalLpPool", "GroupNormalization", "LRN", "LpNormalization", "LpPool", "MeanVarianceNormalization", "ReduceL2",
})  # fmt: skip
# These do so in float32, unless `quantize_fp16` converts them.
_WIDENED_SQUARES = frozenset({
    "InstanceNormalization", "LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization",
    "SkipLayerNormalization", "SkipSimplifiedLayerNormalization",
})  # fmt: skip
_EXPONENTIALS = frozenset({"ReduceLogSumExp", "Softplus"})
_ARITHMETIC = ARITHMETIC | {
    "Ceil", "Clip", "CumSum", "Einsum", "Floor", "MatMul", "Pow", "ReduceL1", "ReduceMax", "ReduceMin", "ReduceProd",
    "ReduceSum", "Round", "ScatterElements", "ScatterND", "Sum", "TopK",
}  # fmt: skip
_NEEDS_EVERY_DIGIT = COMPARISONS | RANKINGS | {"Ceil", "Cos", "Floor", "Mod", "Range", "Round", "Sin", "Tan"}
_INTEGERS = frozenset(code for name, code in TensorProto.DataType.items() if "INT" in name)


class Float32Need(NamedTuple):
    kind: Float32Reason
    detail: str


Float32Needs = Iterator[tuple[str, Float32Need]]
"""Each with the name of its node."""


def large_constants(converter: Converter) -> Float32Needs:
    stored = cache(lambda name: finite_peak(tensors.to_array(converter.stored[name], converter.model.folder)))
    for name in converter.slots:
        for each in converter.floats(name)[0]:
            if each in converter.stored and stored(each) > LARGEST:
                yield name, Float32Need("constant", f"the constant '{each}' reaches {stored(each):.3g}")


def overflows(converter: Converter, peaks: Mapping[str, float]) -> Float32Needs:
    """With room above the peaks. A cheap node that magnifies its input gets more, since that costs little."""
    limits: dict[str, float] = {}
    for name in converter.slots:
        op_type, (reads, writes) = converter.nodes[name].op_type, converter.floats(name)
        given = max((peaks.get(each, 0.0) for each in reads), default=0.0)
        if op_type not in HEAVY:
            limits |= {each: LARGEST / 4 for each in writes if peaks.get(each, 0.0) > 4 * given}
        for each in (*reads, *writes):
            if peaks.get(each, 0.0) > 0.85 * limits.get(each, LARGEST):
                yield name, Float32Need("overflow", f"'{each}' may reach {peaks[each]:.3g}")
        if need := inner_overflow(op_type, given, is_quantized=False):
            yield name, need


def inner_overflow(op_type: str, peak: float, *, is_quantized: bool) -> Float32Need | None:
    """One that no tensor of the graph shows. `is_quantized` means MIGraphX's own `quantize_fp16`."""
    if (op_type in _SQUARES or (is_quantized and op_type in _WIDENED_SQUARES)) and peak > math.sqrt(LARGEST):
        return Float32Need("overflow", f"it squares values of up to {peak:.3g}")
    if op_type in _EXPONENTIALS and peak > math.log(LARGEST):
        return Float32Need("overflow", f"it takes the exponential of values of up to {peak:.3g}")
    return None


def hidden_overflows(halved: Model, reference: Reference, feeds: Feeds) -> Float32Needs:
    """No test of the outputs could show these, so no sample is trusted to rule them out."""
    facts = GraphFacts(halved, reference.trace(halved, feeds, keep_large=False))
    for site in map(facts.site, range(len(halved.nodes))):
        with contextlib.suppress(Refusal):
            if risk := hidden_by(site):
                need = Float32Need("overflow", f"a {site.op_type} would hide its overflow")
                yield from ((halved.nodes[index].name, need) for index in risk.region)


def masks(converter: Converter) -> Float32Needs:
    """A huge constant is a mask. It reaches the Softmax only where there is padding, which a sample may lack."""
    masked: dict[str, float] = {}
    for name in converter.slots:
        node, (reads, writes) = converter.nodes[name], converter.floats(name)
        size = max((masked.get(each) or abs(_scalar(converter, each)) for each in reads), default=0.0)
        if MASK_SIZE <= size < math.inf:
            yield name, Float32Need("constant", f"it meets a mask of size {size:.3g}")
            if node.op_type in NO_ARITHMETIC or node.op_type in ("Add", "Mul", "Neg", "Sub", "Sum"):
                masked |= dict.fromkeys(writes, size)


def underflows(converter: Converter) -> Float32Needs:
    """A tiny constant, and what an epsilon guards: that is as small as the epsilon wherever the data is zero."""
    floors: dict[str, float] = {}
    for name in converter.slots:
        node, (reads, writes) = converter.nodes[name], converter.floats(name)
        for each in reads:
            size = floors.get(each) or abs(_scalar(converter, each))
            is_lost = 0 < size < SMALLEST_NORMAL and abs(float(np.float16(size)) / size - 1) > _LOST
            if not is_lost and each not in floors:
                continue
            yield (
                name,
                Float32Need("underflow", f"'{each}' {'may be as small as' if each in floors else 'is'} {size:.3g}"),
            )
            if node.op_type in NO_ARITHMETIC or node.op_type in ("Add", "Clip", "Max"):
                floors |= dict.fromkeys(writes, size)
            elif node.op_type == "Sqrt" and math.sqrt(size) < SMALLEST_NORMAL:
                floors |= dict.fromkeys(writes, math.sqrt(size))


def whole_numbers(converter: Converter, survey: Survey) -> Float32Needs:
    """Positions and sizes, up to the node that needs all their digits. Larger ones than the sample's are likely."""
    counted: dict[str, NodeProto] = {}
    pending: list[NodeProto] = []
    for node in converter.nodes.values():
        floats = (each for each in node.input if converter.types.get(each) == SINGLE)
        live = [each for each in floats if each in counted or each not in survey.constants]
        is_derived = bool(live) and counted.keys() >= set(live)
        if _makes_whole_numbers(node, converter, is_derived):
            counted |= {each: node for each in node.output if converter.types.get(each) == SINGLE}
        if node.op_type in RESIZES:
            pending += [counted[each] for each in node.input[1:] if each in counted]
        elif is_derived and _needs_every_digit(node, converter, len(live)):
            pending.append(node)
    yield from _with_sources(pending, counted)


def _makes_whole_numbers(node: NodeProto, converter: Converter, reads_them: bool) -> bool:
    is_cast = node.op_type == "Cast" and converter.types.get(node.input[0]) in (*_INTEGERS, TensorProto.BOOL)
    keeps_them = node.op_type in NO_ARITHMETIC or node.op_type in _ARITHMETIC
    return is_cast or node.op_type == "Range" or (reads_them and keeps_them)


def _needs_every_digit(node: NodeProto, converter: Converter, computed_inputs: int) -> bool:
    is_difference = node.op_type == "Sub" and computed_inputs == 2
    is_truncation = node.op_type == "Cast" and converter.types.get(node.output[0]) in _INTEGERS
    return node.op_type in _NEEDS_EVERY_DIGIT or is_difference or is_truncation


def _with_sources(pending: list[NodeProto], counted: Mapping[str, NodeProto]) -> Float32Needs:
    seen = set()
    while pending:
        if (node := pending.pop()).name not in seen:
            seen.add(node.name)
            pending += [counted[each] for each in node.input if each in counted]
            yield node.name, Float32Need("integers", "it computes with whole numbers, which are exact only up to 2,048")


def fed_back(converter: Converter, caches: Mapping[str, str]) -> Float32Needs:
    """The nodes on the way from a cache's input to its output. Their rounding would be repeated in every step."""
    model = converter.model
    for output, source in caches.items():
        if output not in model.producer:
            continue
        carried = {source}
        for index in sorted(model.ancestors([model.producer[output]])):
            node = model.nodes[index]
            if node.op_type not in HEAVY and not carried.isdisjoint(model.reads[index]):
                carried.update(model.writes[index])
                yield node.name, Float32Need("rounding", f"it carries the cache '{source}' from step to step")


def quantized_products(converter: Converter) -> Float32Needs:
    """A Cast after their DequantizeLinear nodes would stop MIGraphX from computing them in integers."""
    dequantized = {node.output[0] for node in converter.nodes.values() if node.op_type == "DequantizeLinear"}
    for name, node in converter.nodes.items():
        if node.op_type in HEAVY and dequantized.issuperset(node.input[:2]):
            yield name, Float32Need("operator", "it is quantized")


def exact_repairs(converter: Converter) -> Float32Needs:
    """A repair may write such an operator out in float arithmetic, which then needs every digit too."""
    for name in converter.slots:
        if (origin := converter.model.origins.get(name)) and origin.op_type in EXACT:
            yield name, Float32Need("operator", f"{origin.op_type} needs float32")


def _scalar(converter: Converter, name: str) -> float:
    """0 for anything but a stored float that has one value."""
    tensor = converter.stored.get(name)
    if tensor is None or math.prod(tensor.dims) != 1:
        return 0.0
    return float(tensors.to_array(tensor, converter.model.folder).item())
