"""An operator that MIGraphX's parser does not have, and the repairs that work on any operator."""

from rocmfix.graph import protos, tensors
from rocmfix.rules import Builder, Deployment, Refusal, Repair, Rule, Site, Symptom, Value, maths
from rocmfix.rules.general._function_body import expand_definition, local_function
from rocmfix.runners.migraphx import releases

_LARGEST_FOLDED_BYTES = 16 << 20
_LARGEST_WIDENING = 8
_EXPANDING = "write out the body that ONNX defines for it"
_POOR_BODIES = (
    *("ReduceLogSumExp", "ReduceLogSum", "ReduceL2", "Softplus"),
    *("MeanVarianceNormalization", "LayerNormalization", "GroupNormalization"),
    "LogCumSumExp",
)
"""ONNX defines these by formulas that overflow or cancel on large values, so a pass on a sample proves little.

The last is a loop with one trip for each element, which is slow to verify and to run.
"""


def detect(symptom: Symptom) -> str | None:
    if not symptom.is_unknown:
        return None
    return f"This MIGraphX has no parser for {symptom.site.op_type}. {releases.support_sentence(symptom.site.op_type)}"


def predict(site: Site, deployment: Deployment) -> str | None:
    if deployment.release is None or site.op_type in releases.operators(deployment.release):
        return None
    support = (
        "It is a function of the model's own." if local_function(site) else releases.support_sentence(site.op_type)
    )
    basis = ", going by the nearest operator table" if releases.notes(deployment.release) else ""
    return f"The MIGraphX of ROCm {deployment.release} has no parser for {site.op_type}{basis}. {support}"


def fold(site: Site, b: Builder) -> list[Value | None]:
    model = site.model
    if not site.facts.dependence.fixed.issuperset(model.writes[site.index]):
        raise Refusal("")
    if site.op_type == "Identity" and site.node.input[0] in model.stored:
        raise Refusal("")  # it is stored already
    sources = (name for index in model.ancestors([site.index]) for name in model.reads[index] if name in model.stored)
    stored = sum(spec.size * spec.dtype.itemsize for spec in map(site.facts.spec, set(sources)) if spec)
    results: list[Value | None] = []
    for position, name in enumerate(site.node.output):
        value = site.value(name) if site.wants(position) else None
        size = value.spec.size * value.dtype.itemsize if value and value.spec else 0
        if size > max(_LARGEST_FOLDED_BYTES, _LARGEST_WIDENING * stored) and site.op_type != "Constant":
            raise Refusal(f"storing its result would add {size >> 20} MB")
        if value and value.constant is None:
            raise Refusal("its result is not a tensor that the reference can compute")
        results.append(value and b.const(value.array))
    return results


def expand_good_definition(site: Site, b: Builder) -> list[Value | None]:
    if site.op_type in _POOR_BODIES:
        raise Refusal("")
    return expand_definition(site, b)


def spell_defaults(site: Site, b: Builder) -> list[Value]:
    """MIGraphX has defaults of its own for some attributes, and refuses others that only restate ONNX's."""
    schema = protos.find_schema(site.node, site.model.opsets)
    defaults = {name: each.default_value for name, each in (schema.attributes if schema else {}).items()}
    missing = [value for name, value in defaults.items() if value.type and name not in site.given]
    if not missing or site.op_type not in releases.operators(releases.newest()) or any(protos.subgraphs(site.node)):
        raise Refusal("")
    return maths.restated(site, b, site.inputs, *missing)


def widen(site: Site, b: Builder) -> list[Value | None]:
    """MIGraphX writes some operators out step by step, and in half precision each step rounds or overflows."""
    narrow = [each for each in site.inputs if each and each.spec and each.dtype.name in ("float16", "bfloat16")]
    if not narrow or site.op_type in ("Cast", "CastLike", "BitCast") or any(protos.subgraphs(site.node)):
        raise Refusal("")
    if site.op_type not in releases.operators(releases.newest()):
        raise Refusal("")
    inputs = [b.cast(each, "float32") if each and each in narrow else each for each in site.inputs]
    return [
        b.Cast(result, to=tensors.element_type(site.output(position).dtype)) if site.wants(position) else None
        for position, result in enumerate(maths.restated(site, b, inputs))
    ]


RULE = Rule(
    code="unknown-operator",
    title="MIGraphX has no parser for the operator.",
    what="Parsing stops with `Unknown operator: NAME`.",
    why="""MIGraphX parses a fixed list of operators. ONNX defines many other operators as functions of simpler ones,
        but MIGraphX does not use those definitions. An exporter writes a standard operator out if the opset is older
        than the operator. That does not help with a vendor's operator.""",
    releases="""All. ROCm 5.2 has 138 operators, and 7.2 has 184. The finding says which release first has this one.
        `--rocm 6.2` predicts the result for another release.""",
    at_export="Make the exporter write the operator out as simpler, standard ones, or replace it in the model.",
    with_rocmfix="""If the node's result is constant, `fix` stores that result. Otherwise it replaces the node with
        ONNX's definition of the operator, or with a rewrite of its own.""",
    detect=detect,
    predict=predict,
    predicted_severity="error",
    log_pattern=r"Unknown operator",
    repairs=(
        Repair(None, fold, "store its constant result"),
        Repair(None, expand_good_definition, _EXPANDING),
        Repair(_POOR_BODIES, expand_definition, _EXPANDING, speculative=True),
        Repair(None, spell_defaults, "spell out its default attributes", speculative=True),
        Repair(None, widen, "compute it in float32", speculative=True),
    ),
)
