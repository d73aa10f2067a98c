import math
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from rocmfix.graph.describe import node_label
from rocmfix.graph.memo import once_each
from rocmfix.graph.operator_classes import PLAIN_LAYERS, RESHAPES
from rocmfix.graph.tensors import Array
from rocmfix.rules import Builder, Deployment, Refusal, Rule, Site, Value, is_op, repair
from rocmfix.rules.fusion._neighbours import is_folded, maker, only_reader
from rocmfix.rules.imaging._windows import sliding
from rocmfix.rules.shapes.layout import sizes
from rocmfix.rules.site import GraphFacts

_WORTH_A_REPAIR = 10**6
_WORTH_A_WARNING = 10**7
"""Multiply-adds: for one layer, and for all of a graph's. Debian's build does about ten million a second."""
_BEFORE_A_CONV = frozenset({"Dropout", "Identity", "Pad"})
_BEFORE_A_PRODUCT = RESHAPES | {"Dropout", "Transpose"}
"""MIGraphX drops these, merges them into the layer, or moves them out of the way."""
_BIAS_INPUT = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm"), 2),
    **dict.fromkeys(("BatchNormalization", "GroupNormalization", "InstanceNormalization", "LayerNormalization"), 2),
    "SkipLayerNormalization": 3,
}
_MOST_STEPS = 8


class _Waste(NamedTuple):
    adder: int
    """The node whose result MIGraphX sees as a tensor plus a constant."""
    work: int
    stored_bytes: int


def _ends_in_a_bias(site: Site, steps: int = _MOST_STEPS) -> bool:
    """The optimizer carries a constant term past factors, sums and joins."""
    if site.op_type in _BIAS_INPUT:
        bias = site.optional(_BIAS_INPUT[site.op_type])
        return site.op_type == "BatchNormalization" or (bias is not None and _is_a_term(bias))
    varying = [each for each in site.inputs if each and not is_folded(site, each)]
    if is_op(site, "Add", "Sub") and len(varying) == 1:
        return (site.op_type == "Add" or varying[0] is site.input(0)) and any(map(_is_a_term, site.inputs))
    return steps > 0 and _passes_a_bias_on(site, varying, steps)


def _passes_a_bias_on(site: Site, varying: list[Value], steps: int) -> bool:
    is_scaled = len(varying) == 1 and (is_op(site, "Mul") or (is_op(site, "Div") and varying[0] is site.input(0)))
    if not (is_scaled or is_op(site, "Add", "Concat")):
        return False
    sources = (maker(site, each) for each in varying)
    return all(
        each and (is_op(site, "Add") or only_reader(each)) and _ends_in_a_bias(each, steps - 1) for each in sources
    )


def _is_a_term(value: Value | None) -> bool:
    return value is not None and value.constant is not None and bool(value.constant.any())


def _operands(layer: Site) -> tuple[Value, Value] | None:
    """The data and the weights, if only the weights are constant."""
    if not is_op(layer, *PLAIN_LAYERS):
        return None
    first, second = layer.input(0), layer.input(1)
    data, weights = (second, first) if is_folded(layer, first) and layer.op_type != "Conv" else (first, second)
    return (data, weights) if is_folded(layer, weights) and not is_folded(layer, data) else None


def _readers(site: Site, name: str, between: frozenset[str]) -> list[Site | None]:
    """Of a tensor, through these operators. None stands for the model's caller."""
    found: list[Site | None] = [None] if name in site.model.output_set else []
    for reader in map(site.facts.site, site.model.consumers.get(name, ())):
        found += _readers(site, reader.node.output[0], between) if is_op(reader, *between) else [reader]
    return found


def _act_as_one(layers: list[Site]) -> bool:
    """The optimizer needs one reader. It joins products first, but leaves a Conv whose result is read twice."""
    if all(each.op_type != "Conv" for each in layers):
        return True
    return len(layers) == 1 and (layers[0].optional(2) is not None or len(layers[0].consumers()) <= 1)


def _waste(site: Site) -> _Waste | None:
    """Only for the first of the layers that read one tensor."""
    if (operands := _operands(site)) is None or operands[0].spec is None or operands[0].dtype.kind != "f":
        return None
    between = _BEFORE_A_CONV if site.op_type == "Conv" else _BEFORE_A_PRODUCT
    biased = site.behind(operands[0], between)
    if (adder := site.producer(biased)) is None or not _ends_in_a_bias(adder):
        return None
    readers = _readers(site, biased.name, between)
    layers = [each for each in readers if each and _operands(each)]
    if len(layers) < len(readers) or site.index != min(each.index for each in layers) or not _act_as_one(layers):
        return None
    elements, work = map(sum, zip(*map(_size_of_the_fold, layers), strict=True))
    return _Waste(adder.index, work, elements * operands[0].dtype.itemsize)


def _size_of_the_fold(layer: Site) -> tuple[int, int]:
    """The elements and the multiply-adds. With one row or pixel, the fold is no larger than a bias."""
    result, first, second = sizes(layer.output()), sizes(layer.input(0)), sizes(layer.input(1))
    if not (result and first and second):
        return 0, 0
    if layer.op_type == "Conv":
        elements, terms, is_bias = math.prod(result), math.prod(second[1:]), math.prod(result) == result[1]
    else:  # a batch of matrices shares one product
        elements, terms = math.prod(result[-2:]), first[0 if layer.attr("transA") else -1]
        is_bias = elements == max(result[-2:])
    return (0, 0) if is_bias else (elements, elements * terms)


@once_each
def _wastes(facts: GraphFacts) -> dict[int, _Waste]:
    layers = (index for index, node in enumerate(facts.model.nodes) if node.op_type in PLAIN_LAYERS)
    found = {index: _waste(facts.site(index)) for index in layers}
    return {index: each for index, each in found.items() if each and each.work >= _WORTH_A_REPAIR}


def needs_precaution(site: Site) -> str | None:
    return "A bias comes just before it." if site.index in _wastes(site.facts) else None


def predict(site: Site, _deployment: Deployment) -> str | None:
    """At the layer that costs most, for all of them."""
    wastes = _wastes(site.facts)
    if site.index not in wastes or site.index != max(wastes, key=lambda index: wastes[index].work):
        return None
    if sum(each.work for each in wastes.values()) < _WORTH_A_WARNING:
        return None
    others = f" All {len(wastes)} such layers take {_price(list(wastes.values()))}." if len(wastes) > 1 else ""
    return (
        f"MIGraphX moves the bias of {node_label(site.model, wastes[site.index].adder)} past it. For that it runs this "
        f"{site.op_type} at full size on the CPU while it compiles: {_price([wastes[site.index]])}.{others} "
        "`rocmfix fix` and `deploy` avoid this."
    )


def _price(wastes: list[_Waste]) -> str:
    work, stored = sum(each.work for each in wastes), sum(each.stored_bytes for each in wastes)
    return f"{work / 1e6:,.0f} million multiply-adds, and {stored / 1e6:,.1f} MB in the compiled program"


def hide_the_bias(site: Site, b: Builder) -> dict[str, Value]:
    """Two Neg nodes join the kernel before them, where the compiler cancels them. MLIR fuses Neg, but not Max."""
    adder = site.facts.site(_wastes(site.facts)[site.index].adder)
    node = deepcopy(adder.node)
    node.output[0] = b.name("biased")
    biased, *others = b.emit(node, adder.inputs)
    return dict(zip(adder.node.output, [b.Neg(b.Neg(biased)), *others], strict=True))


def move_the_bias(site: Site, b: Builder) -> dict[str, Value]:
    """Straight after a Conv, a barrier would need a kernel of its own. Without padding, none is needed."""
    weights = site.input(1)
    if any(each.begin or each.end for each in sliding(site, weights.shape[2:])):
        raise Refusal
    site.cluster = [site]
    data, offsets = _without_its_bias(site, b, site.input(0))
    taps = weights.array.sum(tuple(range(2, weights.rank)), np.float64)
    by_filter = np.repeat(offsets.reshape(site.attr("group"), -1), len(taps) // site.attr("group"), axis=0)
    bias = (taps * by_filter).sum(1) + (site.input(2).array if site.optional(2) else 0)
    return {site.node.output[0]: b.Conv(data, weights, b.const(bias, weights.dtype), **site.given)}


def _without_its_bias(site: Site, b: Builder, value: Value) -> tuple[Value, Array]:
    """A Conv's result through factors and terms by channel, as a tensor and what is added to each of its channels."""
    source = site.producer(value)
    if source is None or not only_reader(source):
        raise Refusal
    site.cluster.insert(0, source)
    if is_op(source, "Conv"):
        bias = source.input(2).array.astype(np.float64) if source.optional(2) else np.zeros(value.dim(1))
        plain = b.Conv(source.input(0), source.input(1), **source.given)
        b.origins[b.nodes[-1].name] = site.model.origin(source.index)
        return plain, bias
    if not is_op(source, "Add", "Mul"):
        raise Refusal
    x, constant = sorted((source.input(0), source.input(1)), key=lambda each: is_folded(site, each))
    shape = (1,) * (value.rank - constant.rank) + constant.shape
    if x.shape != value.shape or constant.array.size != shape[1]:
        raise Refusal
    data, offsets = _without_its_bias(site, b, x)
    by_channel = constant.array.ravel()
    return (data, offsets + by_channel) if source.op_type == "Add" else (data * constant, offsets * by_channel)


RULE = Rule(
    code="bias-before-layer",
    title="A bias just before a Conv or a MatMul makes the compile slow",
    what="""The compile takes minutes, with a busy CPU, and the compiled program is far larger than the model. The
        results are right.""",
    why="""The optimizer rewrites `layer(x + c)` as `layer(x) + layer(c)`. It then computes `layer(c)` with its slow
        CPU operator, for every pixel or row, and stores the result. `c` can be the bias of a normalization or of the
        layer before.""",
    releases="""Seen on 7.1.1, on the simulator (gfx90a). By its source, MIGraphX 2.16 avoids the work for a Conv
        with no groups and either no padding or a stride of 1, and still does it for the rest.""",
    at_export="Nothing needs to change. An activation between the bias and the layer also stops it.",
    with_rocmfix="""`fix` and `deploy` put two Neg nodes after the bias, which hide it and join its kernel. Between two
        Conv nodes they move the bias into the second, if that has no padding. If it has, a build without MLIR runs one
        more kernel. They do this for each layer that would cost a million multiply-adds, and `check` warns at ten
        million in all.""",
    predict=predict,
    needs_precaution=needs_precaution,
    only_slows=True,
    only_precautions=(
        repair(("Conv",), move_the_bias, "take over the bias of the Conv before it"),
        repair(PLAIN_LAYERS, hide_the_bias, "hide the bias before it from the optimizer"),
    ),
)
