"""Findings for what no runtime could run: an invalid model, or sizes that the graph cannot take."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rocmfix.diagnose import size_findings
from rocmfix.diagnose.validate import Objection, why_invalid
from rocmfix.findings import Finding
from rocmfix.graph import infer
from rocmfix.graph.describe import node_details
from rocmfix.graph.model import Model
from rocmfix.inputs import sizes
from rocmfix.inputs.request import Request
from rocmfix.rules.general import input_sizes, unexplained
from rocmfix.runners.reference.reference import Trace


def rejection(request: Request, model: Model, values: infer.Values, index: int | None, text: str) -> Finding:
    by_size = sizes_are_at_fault(request, model, index)
    headline = "cannot take these input sizes" if by_size else "is not valid ONNX"
    finding = Finding(
        code=(input_sizes.IMPOSSIBLE_SIZE if by_size else unexplained.INVALID_MODEL).code,
        severity="error",
        evidence="predicted",
        stage="validate",
        headline=f"The model {headline}" if index is None else headline,
        message=text[:1].upper() + text[1:].rstrip(".") + ".",
        cause="sizes" if by_size else "model",
        **({"node": None} if index is None else node_details(model, values, index)),
    )
    return with_size_advice(request, finding)


def objection_findings(request: Request, trace: Trace, objected: Sequence[Objection]) -> Iterator[Finding]:
    """Many real models bend the standard. It is an error only where the reference refuses too."""
    for each in objected:
        reason = each.text if each.fatal else None if each.index is None else why_invalid(trace, each.index)
        values = trace.static if each.fatal else trace
        finding = rejection(request, trace.model, values, each.index, reason or each.text)
        if not reason:
            headline = "departs from the ONNX standard" if finding.node else "The model departs from the ONNX standard"
            code = unexplained.INVALID_MODEL.code
            finding = replace(finding, code=code, severity="warning", headline=headline, cause="unknown", advice=None)
        yield finding


def sizes_are_at_fault(request: Request, model: Model, index: int | None) -> bool:
    """Unless inference objects to the node whatever the sizes."""
    if not request.is_dynamic or index is None:
        return False
    return model.nodes[index].name not in infer.infer(request.model).complaints


def with_size_advice(request: Request, finding: Finding) -> Finding:
    if finding.code != input_sizes.IMPOSSIBLE_SIZE.code:
        return finding
    return replace(finding, advice=size_findings.shared_name_hint(request.sizes, sizes.resolve(request.model, {}, {})))
