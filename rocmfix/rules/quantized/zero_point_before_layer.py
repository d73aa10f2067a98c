import math

import numpy as np

from rocmfix.graph.memo import once_each
from rocmfix.graph.operator_classes import PLAIN_LAYERS, RESHAPES
from rocmfix.graph.tensors import Array
from rocmfix.rules import Builder, Deployment, Refusal, Rule, Site, Value, is_op, maths, repair
from rocmfix.rules.fusion._neighbours import is_folded
from rocmfix.rules.imaging._windows import sliding
from rocmfix.rules.shapes.layout import sizes
from rocmfix.rules.site import GraphFacts

_WORTH_A_REPAIR = 10**6
_WORTH_A_WARNING = 10**7
"""Multiply-adds: for one layer, and for all of a graph's."""


def _signed_bytes_behind(site: Site, value: Value) -> Site | None:
    """The DequantizeLinear that makes it of int8 values. MIGraphX multiplies only those as integers."""
    source = site.producer(value)
    if source is None or not is_op(source, "DequantizeLinear") or source.input(0).spec is None:
        return None
    return source if source.input(0).dtype == np.int8 else None


def _has_zero_point(dequantize: Site) -> bool:
    zero = dequantize.optional(2)
    return zero is not None and zero.constant is not None and bool(zero.constant.any())


def _work(layer: Site) -> int:
    """The multiply-adds of the product of constants that the zero point leads to."""
    data = _signed_bytes_behind(layer, layer.input(0))
    other = _signed_bytes_behind(layer, layer.behind(layer.input(1), RESHAPES | {"Transpose"}))
    if not (data and other and _has_zero_point(data)) or is_folded(layer, layer.input(0)):
        return 0
    result, first, second = sizes(layer.output()), sizes(layer.input(0)), sizes(layer.input(1))
    if not (result and first and second) or not (is_folded(layer, layer.input(1)) or _has_zero_point(other)):
        return 0
    terms = math.prod(second[1:]) if layer.op_type == "Conv" else first[0 if layer.attr("transA") else -1]
    return math.prod(result) * terms


@once_each
def _costly_layers(facts: GraphFacts) -> dict[int, int]:
    layers = (facts.site(index) for index, node in enumerate(facts.model.nodes) if node.op_type in PLAIN_LAYERS)
    return {each.index: work for each in layers if not each.domain and (work := _work(each)) >= _WORTH_A_REPAIR}


def needs_precaution(site: Site) -> str | None:
    return "Its int8 input has a zero point." if site.index in _costly_layers(site.facts) else None


def predict(site: Site, _deployment: Deployment) -> str | None:
    """At the layer that costs most, for all of them."""
    works = _costly_layers(site.facts)
    if site.index not in works or site.index != max(works, key=works.__getitem__):
        return None
    if (total := sum(works.values())) < _WORTH_A_WARNING:
        return None
    layers = f"this {site.op_type}" if len(works) == 1 else f"this {site.op_type} and {len(works) - 1} more layers"
    return (
        f"Its int8 input has a zero point. For that MIGraphX runs {layers} at full size on the CPU while it compiles: "
        f"{total / 1e6:,.0f} million multiply-adds. `rocmfix fix` and `deploy` avoid this."
    )


def subtract_afterwards(site: Site, b: Builder) -> Value:
    """layer(s * (q - z)) is layer(s * q) - s * z * layer(ones), and a layer of ones only sums the other operand."""
    data = site.producer(site.input(0))
    assert data
    scale, zero = data.input(1), data.input(2)
    if scale.dtype != np.float32 or scale.array.size != 1:
        raise Refusal
    shifted = b.DequantizeLinear(data.input(0), b.const(scale.scalar, np.float32), b.const(0, np.int8))
    (product,) = maths.restated(site, b, [shifted, *site.inputs[1:]])
    offset = float(scale.scalar) * int(zero.scalar) * site.attr("alpha", 1)
    share = _share_of_a_conv(site, b, offset) if site.op_type == "Conv" else _share_of_a_product(site, b, offset)
    return Value(b, product.name, site.output().spec) - share


def _share_of_a_product(site: Site, b: Builder, offset: float) -> Value:
    other = site.input(1)
    if min(site.input(0).rank, other.rank) < 2:
        raise Refusal
    if not is_folded(site, other):
        columns = maths.swap_last_axes(b, other) if site.attr("transB") else other
        return b.ReduceSum(columns, axes=[other.rank - 2]) * offset
    weights = other.array.T if site.attr("transB") else other.array
    return b.const(weights.sum(-2, np.float64, keepdims=True) * offset, np.float32)


def _share_of_a_conv(site: Site, b: Builder, offset: float) -> Value:
    """Padding has no zero point to take off. Few windows differ in what they cover, so each kind is stored once."""
    weights = site.input(1)
    sums: Array = weights.array.sum(1, np.float64)[None] * offset
    kinds_of_windows = {}
    for axis, window in enumerate(sliding(site, weights.shape[2:]), 2):
        places = window.positions(site.output().dim(axis))
        covers, kinds = np.unique((places >= 0) & (places < site.input(0).dim(axis)), axis=0, return_inverse=True)
        sums = np.moveaxis(np.tensordot(sums, covers, (axis, 1)), -1, axis)
        if len(covers) > 1:
            kinds_of_windows[axis] = kinds.ravel()
    share = b.const(sums, np.float32)
    for axis, kinds in kinds_of_windows.items():
        share = b.Gather(share, b.const(kinds, np.int64), axis=axis)
    return share


RULE = Rule(
    code="zero-point-before-layer",
    title="An int8 input with a zero point makes the compile slow",
    what="""A statically quantized model takes many minutes or hours to compile, with a busy CPU. The results are
        right. ONNX Runtime's `quantize_static` writes such models by default.""",
    why="""MIGraphX multiplies in int8, and takes the zero point's share off afterwards. It finds that share by running
        the whole layer on a tensor that is filled with the zero point, with its slow CPU operator.""",
    releases="In the source from ROCm 6.1 to 7.2. Seen on 7.1.1, on the simulator (gfx90a).",
    at_export="Quantize symmetrically. In ONNX Runtime, set the extra option `ActivationSymmetric`.",
    with_rocmfix="""`fix` and `deploy` work the share out from the sums of the weights. The layer stays in int8. They
        do this for each layer that would cost a million multiply-adds, and `check` warns at ten million in all.""",
    predict=predict,
    needs_precaution=needs_precaution,
    only_slows=True,
    only_precautions=(repair(PLAIN_LAYERS, subtract_afterwards, "take the zero point's share off the result"),),
)
