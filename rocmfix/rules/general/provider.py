"""What goes wrong only on the way through ONNX Runtime's MIGraphX provider."""

import numpy as np

from rocmfix.graph import protos
from rocmfix.rules import Builder, Refusal, Repair, Rule, Site, Symptom, Value, repair
from rocmfix.runners.provider.rejection import Rejection

_BUILT_IN = "Seen with the built-in provider of ONNX Runtime 1.27."
_DEPLOY = "`deploy --via onnxruntime`"
BODIES_MESSAGE = "The provider compiles each body by itself, and then fails on the node that holds them."


def detect_rejection(symptom: Symptom) -> str | None:
    return "ONNX Runtime's provider does not take it." if isinstance(symptom.failure, Rejection) else None


def detect_bodies(symptom: Symptom) -> str | None:
    return BODIES_MESSAGE if detect_rejection(symptom) and any(protos.subgraphs(symptom.site.node)) else None


def _as_float32(site: Site, b: Builder) -> Value:
    if site.input(0).dtype == np.float64:
        raise Refusal("a GPU computes float64 as float32")
    return b.cast(site.input(0), np.float32)


def compare_for_nan(site: Site, b: Builder) -> Value:
    """A NaN is the only value that is neither above -1 nor below 1."""
    x = _as_float32(site, b)
    return b.Not(b.Or(b.Greater(x, -1), b.Less(x, 1)))


def compare_for_infinity(site: Site, b: Builder) -> Value:
    x, wanted = _as_float32(site, b), protos.attributes(site.node)
    largest = np.finfo(np.float32).max
    above = largest if wanted.get("detect_positive", 1) else np.inf
    below = -largest if wanted.get("detect_negative", 1) else -np.inf
    return b.Or(b.Greater(x, above), b.Less(x, below))


def gather_the_scalar(site: Site, b: Builder) -> Value:
    """ONNX Runtime's optimizer merges a Reshape and a Squeeze into a Reshape to a scalar, which MIGraphX refuses."""
    if site.output(0).rank or not site.input(0).rank:
        raise Refusal("")
    return b.Gather(b.reshape(site.input(0), [1]), np.int64(0))


BODIES = Rule(
    code="provider-control-flow",
    title="ONNX Runtime's provider fails on an If or a Loop.",
    what="The session fails with `Failed to call function` after `Unknown operator: MGXKernel_subgraph_…`, or crashes.",
    why="""The provider is offered each body first, and compiles it. It then takes the node that holds the bodies too,
        and MIGraphX cannot read what has replaced them.""",
    releases=_BUILT_IN,
    at_export="Export without the condition or the loop, for example by tracing one path.",
    with_rocmfix=f"{_DEPLOY} keeps the provider from the bodies, so that MIGraphX gets the node whole.",
    detect=detect_bodies,
)
REJECTS = Rule(
    code="provider-rejects",
    title="ONNX Runtime's provider rejects a node, and leaves heavy work to the CPU.",
    what="The model runs slowly, with no warning. `get_providers()` still names MIGraphX first.",
    why="""The provider has its own list of operators, attributes and types, and never asks MIGraphX. It cuts the graph
        at each node that it rejects, and drops most of the pieces. With more than 10 such nodes, it takes nothing.""",
    releases=f"{_BUILT_IN} The list differs from build to build.",
    at_export="Write the rejected node with other operators, or move it out of the model.",
    with_rocmfix=f"""{_DEPLOY} rewrites the node. Where it cannot, the node stays on the CPU and its neighbours on the
        GPU.""",
    detect=detect_rejection,
    repairs=(
        repair(("IsNaN",), compare_for_nan, "find a NaN by two comparisons"),
        repair(("IsInf",), compare_for_infinity, "compare with the largest finite values"),
        Repair(("Reshape", "Squeeze"), gather_the_scalar, "take its one element with Gather", speculative=True),
    ),
)
SCALAR_OUTPUT = Rule(
    code="provider-scalar-output",
    title="ONNX Runtime's provider gives a scalar the shape [1].",
    what="An output has one axis more than on the CPU, or a later node fails on it.",
    why="MIGraphX has no tensors of rank 0, and the provider passes its shapes on.",
    releases=_BUILT_IN,
    at_export="Keep an axis in that output, for example with `keepdim=True`.",
    with_rocmfix=f"{_DEPLOY} restores the shape on the CPU.",
)
COMPILES_AGAIN = Rule(
    code="provider-compiles-again",
    title="ONNX Runtime's provider compiles the model again at each new size.",
    what="A run takes a minute or more whenever its input has another size than the last one.",
    why="MIGraphX compiles for fixed shapes, and the provider keeps only one program for each partition.",
    releases=_BUILT_IN,
    at_export="Export with fixed sizes, and pad or resize each input to them.",
    with_rocmfix=f"{_DEPLOY} writes a file that pads its inputs on the CPU, so each partition compiles once.",
    only_slows=True,
)
FAILURE = Rule(
    code="provider-failure",
    title="The model fails through ONNX Runtime's provider, and no node was found to blame.",
    what="The session fails, or gives other outputs than on the CPU, although MIGraphX is right on each partition.",
    why="The fault is in ONNX Runtime, or in the way that its provider calls MIGraphX.",
    releases="Any.",
    at_export="Export with an opset that this ONNX Runtime reads.",
    with_rocmfix=f"Try {_DEPLOY}. A package from plain `deploy` does not need the provider.",
)
