from onnx import GraphProto

from rocmfix.graph import protos
from rocmfix.graph.operator_classes import CONTROL_FLOW
from rocmfix.rules import Builder, Refusal, Repair, Rule, Site, Symptom, Value, detector
from rocmfix.rules.barriers import with_inputs
from rocmfix.rules.shapes.layout import packed


def captured(site: Site, body: GraphProto) -> list[str]:
    """The run-time tensors that one of its bodies reads from outside."""
    return [name for name in protos.captured_names(body) if name not in site.facts.dependence.fixed]


def _captured(site: Site) -> list[str]:
    return list(dict.fromkeys(name for body in protos.subgraphs(site.node) for name in captured(site, body)))


def detect(site: Site, symptom: Symptom) -> str | None:
    is_invalid_program = "validate()" in symptom.said and symptom.failure and symptom.failure.stage == "compile"
    if is_invalid_program and any(name in site.model.producer for name in _captured(site)):
        return "Its body reads a tensor from outside whose strides MIGraphX changes while compiling."
    return None


def rewrite(site: Site, b: Builder) -> list[Value]:
    copies = {name: packed(b, site.value(name)) for name in _captured(site)}
    if not copies:
        raise Refusal
    return with_inputs(site, b, copies)


RULE = Rule(
    code="captured-view",
    title="A body reads a transposed or broadcast tensor from outside",
    what="Compiling an If, Loop or Scan stops at the assertion `mod->validate() == mod->end()`, or never ends.",
    why="""MIGraphX gives such a tensor plain strides while it compiles the outer graph. It does not update the nodes
        of the body, which still expect the old strides.""",
    releases="Seen on 7.1.1, on `ref`.",
    at_export="Make the view inside the body of the If or the loop, not before it.",
    with_rocmfix="`rocmfix fix` gives each tensor that the body reads plain strides first.",
    detect=detector(CONTROL_FLOW, detect),
    repairs=(Repair(CONTROL_FLOW, rewrite, "give the tensors that its body reads plain strides", speculative=True),),
)
