from onnx import GraphProto

from rocmfix.graph.protos import bodies
from rocmfix.rules import (
    Builder,
    Deployment,
    Refusal,
    Repair,
    Rule,
    Site,
    Symptom,
    Value,
    detector,
    is_op,
    precaution,
)
from rocmfix.rules.barriers import lightest
from rocmfix.rules.shapes.layout import packed
from rocmfix.rules.structure._rebuild import rebuilt_if
from rocmfix.rules.structure.nested_control_flow import compute_both


def detect(site: Site, symptom: Symptom) -> str | None:
    failure = symptom.failure
    if failure and failure.stage == "compile" and symptom.in_gpu_pipeline and not symptom.group:
        is_after_the_passes = failure.signal == "SIGXCPU" and failure.compiler_pass is None
        if is_after_the_passes or "Dangling reference" in failure.text:
            return "Once it is optimized, a branch hands back a tensor from outside that it does not compute."
    return None


def predict(site: Site, deployment: Deployment) -> str | None:
    if deployment.gpu_pipeline_seen or not is_op(site, "If") or site.input(0).constant is not None:
        return None
    returned = (name for branch in bodies(site.node).values() for name in _returned(branch))
    if any(name in site.model.producer and name not in site.model.constants for name in returned):
        return "A branch hands back a tensor from outside, and the GPU pipeline cannot compile that."
    return None


def _returned(branch: GraphProto) -> list[str]:
    """Its results, before any Identity."""
    sources: dict[str, str] = {}
    for node in branch.node:
        if node.op_type == "Identity":
            sources[node.output[0]] = sources.get(node.input[0], node.input[0])
    return [sources.get(value.name, value.name) for value in branch.output]


def own_results(site: Site, b: Builder) -> list[Value]:
    if site.input(0).constant is not None:
        raise Refusal
    return rebuilt_if(site, b, lambda inner, result: packed(inner, lightest(inner, result)))


RULE = Rule(
    code="branch-returns-outer",
    title="A branch of an If returns a tensor from outside",
    what="The compile never ends, or it stops with `Dangling reference in module`.",
    why="""In the GPU pipeline, a branch has to write its result into a buffer of its own. An Identity does not, and
        nor does a node that the optimizer removes. MIGraphX notices that, and can loop for ever while it writes the
        error message.""",
    releases="Seen on 7.1.1, on the simulator.",
    at_export="Compute both values and choose with `torch.where`.",
    with_rocmfix="`rocmfix fix` ends each branch with a barrier. If that fails, it computes both branches and selects.",
    detect=detector(("If",), detect),
    log_pattern=r"Dangling reference in module",
    repairs=(
        precaution(("If",), own_results, "have each branch compute its results"),
        Repair(("If",), compute_both, "compute both branches and select", speculative=True),
    ),
    predict=predict,
    spans_nodes=True,
    is_sure_on_a_gpu=True,
)
