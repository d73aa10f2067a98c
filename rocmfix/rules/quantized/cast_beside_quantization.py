from collections.abc import Iterator

import numpy as np

from rocmfix.graph.operator_classes import REDUCTIONS
from rocmfix.graph.quantization import DEQUANTIZING, QUANTIZING
from rocmfix.rules import Builder, Rule, Site, Value, is_op, precaution
from rocmfix.rules.barriers import gathered, with_inputs
from rocmfix.rules.fusion._neighbours import POINTWISE, is_folded, only_operand
from rocmfix.rules.hazard import pattern_detector, predictor
from rocmfix.rules.quantized._pairs import is_deleted

_CHAINED = (*POINTWISE, *REDUCTIONS, "QuantizeLinear", "Round")
_IN_FLOAT32 = ("InstanceNormalization", "LayerNormalization", "Softmax")
"""MIGraphX starts these with a Cast from float16."""
_OPS = ("Cast", *_IN_FLOAT32)


def _precision(value: Value) -> tuple[int, bool]:
    """In MIGraphX's order."""
    return value.dtype.itemsize, value.dtype.kind == "u"


def _only_operand(site: Site) -> Value | None:
    return only_operand(site) if is_op(site, *_CHAINED) else None


def _chain_before(cast: Site) -> Iterator[Site]:
    node = cast.producer(cast.input(0))
    while node:
        if (operand := _only_operand(node)) or node.op_type.startswith("QLinear"):
            yield node
        node = node.producer(operand) if operand else None


def _chain_after(cast: Site) -> Iterator[Site]:
    readers = cast.consumers()
    for reader in readers:  # grows as it is walked
        if _only_operand(reader):
            yield reader
            readers += reader.consumers()
        elif reader.op_type.startswith("QLinear"):
            yield reader


def _has_zero_point(site: Site) -> bool:
    zero = site.optional(2)
    return bool(zero and zero.constant is not None and zero.constant.any())


def _widens(cast: Site) -> bool:
    return cast.op_type in _IN_FLOAT32 or _precision(cast.output()) > _precision(cast.input(0))


def _spoiled(cast: Site) -> Site | None:
    """A node that gets the Cast's wider type for its scale or its zero point."""
    x, result = cast.input(0), cast.output()
    if not (x.spec and result.spec) or is_folded(cast, x):
        return None
    converts = x.dtype == np.float16 if cast.op_type in _IN_FLOAT32 else x.dtype != result.dtype
    if not converts:
        return None
    kinds, widens = {x.dtype.kind, result.dtype.kind}, _widens(cast)
    chain = (each for each in (_chain_before(cast) if widens else _chain_after(cast)) if not is_deleted(each))
    if kinds <= {"i", "u"}:
        return next((each for each in chain if each.op_type in (QUANTIZING if widens else DEQUANTIZING)), None)
    if kinds == {"f"}:
        return next((each for each in chain if each.op_type == "QuantizeLinear" and _has_zero_point(each)), None)
    return None


def _fault(site: Site) -> str | None:
    """With floats, a sample shows the fault clearly only where it leaves the quantized range."""
    if (spoiled := _spoiled(site)) is None:
        return None
    return f"The GPU target gives its wider type to the constants of the {spoiled.op_type} beside it."


def rewrite(site: Site, b: Builder) -> list[Value]:
    x = site.input(0)
    if _widens(site):
        return with_inputs(site, b, {x.name: gathered(b, x)})
    return [gathered(b, result) for result in with_inputs(site, b, {})]


RULE = Rule(
    code="cast-beside-quantization",
    title="A Cast changes the types of the quantization beside it",
    what="""A QuantizeLinear before a Cast to int32 gives only its highest or lowest level. Beside a Cast between
        float16 and float32, or before a float16 Softmax or normalization, it neither rounds nor saturates. There is no
        message.""",
    why="""The GPU target gives the wider type of a Cast to the chain of pointwise nodes on its narrow side. It does so
        for all their inputs, so a scale becomes an integer, or a zero point becomes a float.""",
    releases="The pass exists from ROCm 7.0. Seen on 7.1.1, on the simulator.",
    at_export="Cast the levels to float32, not to a wider integer. Quantize a float32 model.",
    with_rocmfix="`fix` ends the chain with a copy.",
    detect=pattern_detector(_OPS, _fault),
    predict=predictor(_OPS, _fault),
    repairs=(precaution(_OPS, rewrite, "copy its narrow side in a kernel that is not fused", where=_spoiled),),
    spans_nodes=True,
)
