import numpy as np

from rocmfix.rules import Builder, Mend, Rule, Site, Value, is_op, precaution
from rocmfix.rules.barriers import lightest, with_inputs
from rocmfix.rules.fusion._neighbours import clashing_inputs, maker, only_reader
from rocmfix.rules.hazard import pattern_detector, predictor
from rocmfix.rules.quantized._pairs import is_deleted
from rocmfix.rules.quantized.quantize_form import dequantize


def _has_zero_point(site: Site) -> bool | None:
    """Of the DequantizeLinear that the node ends in. None if it ends in none. MIGraphX drops a zero point of 0."""
    if site.op_type == "DequantizeLinear":
        zero = site.optional(2)
        return None if is_deleted(site) else bool(zero and (zero.constant is None or zero.constant.any()))
    if not is_op(site, "Conv", "MatMul") or len(site.inputs) > 2:
        return None
    operands = [_signed_bytes(site, each) for each in site.inputs if each]
    return any(zero.constant is None or zero.constant.any() for zero in operands if zero) if all(operands) else None


def _signed_bytes(site: Site, operand: Value) -> Value | None:
    """Its zero point, if it is dequantized from int8. A product of two such is made in integers, and dequantized."""
    source = maker(site, operand) or site.producer(operand)
    zero = source.optional(2) if source and source.op_type == "DequantizeLinear" else None
    return zero if zero and zero.spec and zero.dtype == np.int8 else None


def _clashing(site: Site) -> list[Value]:
    reader = only_reader(site)
    if reader and reader.op_type == "QuantizeLinear" and not is_deleted(reader):
        return []  # MIGraphX quantizes each input instead, and never joins those nodes
    return clashing_inputs(site, lambda one, other: {_has_zero_point(one), _has_zero_point(other)} == {True, False})


def _is_merged_with_plain_slice(site: Site) -> bool:
    """The optimizer also joins the nodes that read the slices of one tensor."""
    cutter = maker(site, site.input(0))
    if not (cutter and is_op(cutter, "Slice", "Split") and _has_zero_point(site)):
        return False
    cutters = map(site.facts.site, site.model.consumers[cutter.node.input[0]])
    readers = (
        reader
        for each in cutters
        if is_op(each, "Slice", "Split")
        for position in range(len(each.node.output))
        for reader in each.consumers(position)
    )
    return any(reader.op_type == "DequantizeLinear" and _has_zero_point(reader) is False for reader in readers)


def _fault(site: Site) -> str | None:
    if is_op(site, "Concat") and _clashing(site):
        return "MIGraphX dequantizes its inputs as one tensor, although only some of them have a zero point."
    if is_op(site, "DequantizeLinear") and _is_merged_with_plain_slice(site):
        return "MIGraphX dequantizes it together with another slice, which has no zero point."
    return None


def keep_apart(site: Site, b: Builder) -> list[Value]:
    return with_inputs(site, b, {x.name: lightest(b, x) for x in _clashing(site)})


RULE = Rule(
    code="concat-of-zero-points",
    title="A Concat of DequantizeLinear nodes loses a zero point",
    what="""A part of the result is off by a constant, with no message. With the inputs in the other order, compiling
        stops with `vector::_M_range_check`.""",
    why="""MIGraphX drops a zero point of 0. It then joins neighbouring DequantizeLinear nodes before a Concat or
        after a Split, and takes only as many inputs from each as the first one has.""",
    releases="For a Concat, ROCm 6.2 to 7.2.2. Seen on 7.1.1, on the simulator.",
    mend=Mend("7.2.3", "it for a Concat", lambda site: is_op(site, "Concat")),
    at_export="Quantize symmetrically, or give the inputs of a Concat one scale and one zero point.",
    with_rocmfix="`rocmfix fix` puts a barrier between the two kinds of input, or writes the arithmetic out.",
    detect=pattern_detector(("Concat", "DequantizeLinear"), _fault),
    predict=predictor(("Concat", "DequantizeLinear"), _fault, in_gpu_pipeline=False),
    repairs=(
        precaution(("Concat",), keep_apart, "keep its inputs' zero points apart", where=_clashing),
        precaution(("DequantizeLinear",), dequantize, "write its arithmetic out", where=_is_merged_with_plain_slice),
    ),
    spans_nodes=True,
    is_sure_on_a_gpu=True,
)
