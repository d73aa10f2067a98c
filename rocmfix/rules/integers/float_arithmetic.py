import numpy as np

from rocmfix.rules import Builder, Refusal, Rule, Site, Symptom, Value, detector, repair
from rocmfix.rules.evidence import reaches
from rocmfix.rules.integers import _stretch as nodes
from rocmfix.rules.integers._int32 import SCATTER_ADDS_SINCE, in_int32

# The parser lacks the other bit operators. Their own rule moves them.
_OPERATORS = tuple(sorted(nodes.OPERATORS - nodes.BITWISE - {"BitShift"} | {"BitwiseAnd"}))
_MULTIPLES = 4096


def detect(site: Site, symptom: Symptom) -> str | None:
    ranges = site.facts.ranges
    if not symptom.in_gpu_pipeline or not nodes.can_move(site, ranges):
        return None
    values = [*nodes.operands(site), *nodes.results(site)]
    start = f"The GPU target computes {values[0].dtype} in float32"
    if site.op_type == "BitwiseAnd" and "only supports integral" in symptom.said:
        return f"{start}, which has no BitwiseAnd."
    if not symptom.differs_in("values"):
        return None
    if large := next((each for each in values if reaches(site, each, nodes.EXACT_IN_FLOAT32)), None):
        return f"{start}, which is exact only up to 2^24, and '{large.name}' is larger."
    if site.op_type == "Div":
        return f"{start}, so this division is not rounded as an integer division is."
    if site.op_type in nodes.CASTS and site.input(0).dtype.kind == "f" and symptom.group:
        return f"{start}, so this Cast does not cut off the fraction."
    if any(each.dtype.itemsize == 2 or each.dtype.kind == "u" for each in nodes.results(site)) and ranges.wraps(site):
        return f"{start}, so the result does not wrap around."
    return None


def risky_dividend(site: Site) -> int | None:
    """A multiple of a Div's constant divisor that can reach it, and whose quotient float32 leaves just short.

    MIGraphX multiplies by the divisor's reciprocal, so 41 / 41 is 0.99999994, and then 0.
    """
    ranges = site.facts.ranges
    if not nodes.can_move(site, ranges) or (divisors := site.input(1).constant) is None:
        return None
    reach, counts = ranges[site.input(0).name], np.arange(1, _MULTIPLES + 1)
    for divisor in filter(None, np.unique(np.abs(divisors.astype(float)))[:_MULTIPLES]):
        is_short = (counts * divisor).astype(np.float32) * (np.float32(1) / np.float32(divisor)) < counts
        for multiple in counts[is_short & (counts * divisor < nodes.EXACT_IN_FLOAT32)] * divisor:
            if within := [each for each in (multiple, -multiple) if reach.low <= each <= reach.high]:
                return int(within[0])
    return None


def rewrite(site: Site, b: Builder, *, may_round_outputs: bool = False) -> dict[str, Value]:
    # The sample only saves a trial that cannot pass. It shapes no rewrite.
    is_limited = site.op_type in ("Div", "Mod") and not nodes.divides_a_word(site, site.facts.ranges)
    for value in nodes.operands(site) if is_limited else ():
        if value.constant is None and reaches(site, value, 2**31 + 1):
            raise Refusal(f"'{value.name}' is too large for int32, and a GPU has no exact {site.op_type} for it")
    return in_int32(site, b, may_round_outputs=may_round_outputs)


def before_scatter_adds(site: Site, b: Builder) -> dict[str, Value]:
    """`rewrite` asks for a newer opset to keep large outputs exact, which most models do not need."""
    if b.opset >= SCATTER_ADDS_SINCE:
        raise Refusal
    return rewrite(site, b, may_round_outputs=True)


RULE = Rule(
    code="gpu-integers-as-floats",
    title="On a GPU, int64 arithmetic is done in floating point",
    what="""Div does not round toward zero, a Cast to int64 keeps the fraction, and numbers above 2^24 lose their low
        digits. So `i - i / 80 * 80` after TopK gives a detector the wrong labels. There is no message. BitwiseAnd
        does not compile.""",
    why="""The GPU target converts int16, uint16, uint32, int64 and uint64 to float32 before nearly every operator, and
        back after it. Its optimizer then deletes the conversions between two operators.""",
    releases="The conversion is in the source from ROCm 5.2 to 7.2. Seen on 7.1.1, on a simulated gfx90a.",
    at_export="Cast indices and other integers to int32 before you compute with them.",
    with_rocmfix="""`fix` moves the connected integer nodes to int32. Inputs and outputs keep their types. It works out
        from the graph whether the values fit: from the sizes behind TopK and ArgMax, constants, Clip, Mod and narrow
        types. Where they may not, as with an int64 input, the 64-bit nodes stay for the elements that are too large.
        The model is then still exact as ONNX for every value, and the report gives the range in which a GPU is right.
        That is ±2^31, or ±2^24 for a tensor that another operator reads or writes. A model whose sample needs more is
        usually not repaired. A uint32, such as a hash, is divided by a constant exactly.""",
    detect=detector(_OPERATORS, detect),
    log_pattern=r"BITWISE_AND: only supports integral types",
    repairs=tuple(repair(_OPERATORS, each, "compute the integers in int32") for each in (rewrite, before_scatter_adds)),
    spans_nodes=True,
)
