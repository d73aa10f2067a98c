from onnx import GraphProto, NodeProto

from rocmfix.graph import edit, protos
from rocmfix.graph.operator_classes import CONTROL_FLOW, REDUCTIONS
from rocmfix.rules import Builder, Deployment, Refusal, Repair, Rule, Site, Symptom, Value, detector, is_op
from rocmfix.rules.barriers import gathered
from rocmfix.rules.fusion._neighbours import POINTWISE
from rocmfix.rules.structure._flatten import flatten
from rocmfix.rules.structure.captured_view import captured


def detect(site: Site, symptom: Symptom) -> str | None:
    failure = symptom.failure
    if failure and not symptom.group and failure.compiler_pass in ("fuse_reduce", "fuse_pointwise"):
        return "MIGraphX fails while it fuses nodes of the body that read a tensor from outside."
    return None


def predict(site: Site, deployment: Deployment) -> str | None:
    if deployment.gpu_pipeline_seen or not is_op(site, *CONTROL_FLOW):
        return None
    if site.op_type == "If" and site.input(0).constant is not None:
        return None
    for body in protos.subgraphs(site.node):
        if any(name in node.input for node in _fused_reductions(body) for name in captured(site, body)):
            return "The GPU pipeline fails when it fuses a reduction in its body with a tensor from outside."
    return None


def _fused_reductions(body: GraphProto) -> list[NodeProto]:
    """Each reduction that has pointwise neighbours, with those. MIGraphX makes such a group of a Softmax too."""
    pointwise = [node for node in body.node if node.op_type in POINTWISE and node.op_type != "Identity"]
    found = [node for node in body.node if node.op_type == "Softmax"]
    for reduction in (node for node in body.node if node.op_type in (*REDUCTIONS, "Softmax")):
        beside = [node for node in pointwise if node.output[0] in reduction.input or reduction.output[0] in node.input]
        found += [reduction, *beside] if beside else []
    return found


def copy_inside(site: Site, b: Builder) -> list[Value]:
    if not any(captured(site, body) for body in protos.subgraphs(site.node)):
        raise Refusal
    node = b.copy(site.node)
    for body in protos.subgraphs(node):
        inner = Builder(site.model.opsets, site.node.name, site.facts.fresh)
        edit.rename_in_graph(body, {name: gathered(inner, site.value(name)).name for name in captured(site, body)})
        protos.replace_items(body.node, [*inner.nodes, *body.node])
        body.initializer.extend(inner.initializers)
    return b.emit(node, site.inputs)


RULE = Rule(
    code="captured-in-fusion",
    title="A fused kernel in a body reads a tensor from outside",
    what="The pass `fuse_reduce` or `fuse_pointwise` fails on an If, Loop or Scan. Only the simulator names the pass.",
    why="""MIGraphX lists the inputs of a fused kernel from the graph that holds the kernel. It misses a tensor that
        belongs to the graph outside.""",
    releases="Seen on 7.1.1, on the simulator.",
    at_export="Compute both values and choose with `torch.where`, or unroll the loop.",
    with_rocmfix="`rocmfix fix` has the body copy each such tensor first. If that fails, it unrolls a Loop.",
    detect=detector(CONTROL_FLOW, detect),
    repairs=(
        Repair(
            CONTROL_FLOW,
            copy_inside,
            "have its body copy what it reads from outside",
            speculative=True,
            is_precaution=True,
        ),
        Repair(("Loop",), flatten, "unroll the loop", speculative=True),
    ),
    predict=predict,
    spans_nodes=True,
    is_sure_on_a_gpu=True,
)
