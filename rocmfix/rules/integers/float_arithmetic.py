from rocmfix.graph.operator_classes import BITWISE, CASTS
from rocmfix.rules import Builder, Deployment, Mend, Refusal, Rule, Site, Symptom, Value, detector, precaution
from rocmfix.rules.evidence import reaches
from rocmfix.rules.integers import _stretch as nodes
from rocmfix.rules.integers._int32 import SCATTER_ADDS_SINCE, in_int32
from rocmfix.rules.integers._whole import may_have_fraction
from rocmfix.rules.integers.exactness import IN_FLOAT32, demands

# The parser lacks the other bit operators. Their own rule moves them.
_OPERATORS = tuple(sorted(nodes.OPERATORS - BITWISE - {"BitShift"} | {"BitwiseAnd"}))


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
    if site.op_type in CASTS and site.input(0).dtype.kind == "f" and symptom.group:
        return f"{start}, so this Cast does not cut off the fraction."
    if nodes.wraps_around(site):
        return f"{start}, so the result does not wrap around."
    return None


def predict(site: Site, _deployment: Deployment) -> str | None:
    if not nodes.can_move(site, site.facts.ranges) or site.model.constants.issuperset(site.node.output):
        return None
    start = f"The GPU target computes {[*nodes.operands(site), *nodes.results(site)][0].dtype} in float32"
    if site.op_type == "BitwiseAnd":
        return f"{start}, which has no BitwiseAnd."
    if site.op_type == "Div":
        return f"{start}, so this division is not rounded as an integer division is."
    if site.op_type in CASTS and site.consumers() and may_have_fraction(site, site.input(0)):
        return f"{start}, so this Cast does not cut off the fraction."
    if nodes.wraps_around(site):
        return f"{start}, so the result does not wrap around."
    for name in (*site.node.input, *site.node.output):
        demand = demands(site.facts).get(name)
        if demand and site.index in demand.nodes and demand.allowed != IN_FLOAT32:
            return f"{start}, which is exact only up to 2^24, and '{name}' can be larger."
    return None


def _fits_int32(site: Site) -> bool:
    values = [*nodes.operands(site), *nodes.results(site)]
    return all(each.dtype.name == "int64" and site.range_of(each).fits_int32 for each in values)


def rewrite(site: Site, b: Builder, *, may_round_outputs: bool = False) -> dict[str, Value]:
    # The sample only saves a trial that cannot pass. It shapes no rewrite.
    is_limited = site.op_type in ("Div", "Mod") and not nodes.divides_a_word(site, site.facts.ranges)
    for value in nodes.operands(site):
        if is_limited and value.constant is None and reaches(site, value, 2**31 + 1):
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
    mend=Mend("7.14", "int64 values that are proven to fit in int32, in which it then computes", _fits_int32),
    at_export="Cast indices and other integers to int32 before you compute with them.",
    with_rocmfix="""`fix` moves the connected integer nodes to int32, on every target, wherever one of these faults can
        occur. Inputs and outputs keep their types. A GPU is then right within ±2^31, and a uint32, such as a hash, is
        divided by a constant exactly. For values that may not fit, see `gpu-int64-precision`.""",
    detect=detector(_OPERATORS, detect),
    log_pattern=r"BITWISE_AND: only supports integral types",
    predict=predict,
    repairs=tuple(
        precaution(_OPERATORS, each, "compute the integers in int32") for each in (rewrite, before_scatter_adds)
    ),
    spans_nodes=True,
)
