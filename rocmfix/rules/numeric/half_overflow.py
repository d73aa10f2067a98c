from rocmfix.graph.describe import node_label
from rocmfix.rules import Builder, Deployment, Refusal, Repair, Rule, Site, Symptom, Value, is_op
from rocmfix.rules.numeric._float32_region import can_widen, in_float32, is_half
from rocmfix.rules.numeric._hidden_overflow import ENDS, hidden_by, risk_at, unbounded_input


def detect(symptom: Symptom) -> str | None:
    """What happens between nodes is found by `diagnose/half_loss.py`. This loss is MIGraphX's own making."""
    means = [each for each in symptom.group if is_op(each, "ReduceMean") and is_half(each.output())]
    if symptom.differs_in("values") and symptom.in_gpu_pipeline and len(means) > 1:
        return "MIGraphX computes this variance as mean(x²) - mean(x)², and float16 cannot hold those two terms."
    return None


def predict(site: Site, _deployment: Deployment) -> str | None:
    """Where the model's own weights set the scale, it is repaired without a warning."""
    if (risk := risk_at(site)) is None or (name := unbounded_input(risk.source)) is None:
        return None
    result = "ordinary numbers that are wrong" if hidden_by(site) else "infinity, where the true result fits"
    return (
        f"If '{name}' has large values, {node_label(site.model, risk.source.index)} overflows float16. "
        f"This {site.op_type} then gives {result}."
    )


def needs_precaution(site: Site) -> str | None:
    return "What it reads may overflow." if risk_at(site) else None


def widen_risk(site: Site, b: Builder) -> dict[str, Value]:
    if (risk := risk_at(site)) is None:
        raise Refusal
    return in_float32(site, b, risk.region)


def widen_group(site: Site, b: Builder) -> dict[str, Value]:
    # Each node of the group is asked, and one answer is enough.
    if not site.group or site.index != site.group[0]:
        raise Refusal
    return in_float32(site, b, [index for index in site.group if can_widen(site.facts.site(index))])


WIDENING = Repair(None, widen_group, "compute a group of nodes in float32")
RULE = Rule(
    code="float16-overflow",
    title="A float16 model overflows, or loses its result",
    what="""A model in float16 is right on ONNX Runtime's CPU, and gives NaN, zeros or wrong numbers on MIGraphX. The
        usual places are the sum of squares in a norm, attention scores, a long sum, Exp and Pow.""",
    why="""float16 ends at 65,504 and keeps three digits. On a CPU, ONNX Runtime computes such a model in float32, and
        rounds only its outputs. MIGraphX really rounds each result. A division by an infinite sum gives zeros, so the
        outputs can look ordinary.""",
    releases="All. Any runtime that computes in float16 does the same.",
    at_export="Keep norms, attention scores and long sums in float32: call `.float()` before them and `.half()` after.",
    with_rocmfix="""`fix` finds the few nodes that need it, and computes them in float32. Inputs and outputs keep
        their types. It always does this for a sum or a square that a later node makes small again, unless the range
        of its values rules an overflow out. `--value NAME=LO..HI` gives the range of an input.""",
    detect=detect,
    predict=predict,
    repairs=(WIDENING,),
    only_precautions=(Repair(ENDS, widen_risk, "compute it, and the sum that it reads, in float32", exposes=True),),
    needs_precaution=needs_precaution,
    spans_nodes=True,
)
