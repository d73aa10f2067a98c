"""The report as it goes into a bundle.

A finding's sentences can quote any name or value of the model, so none is copied. They are written again from the
reproducer, which holds nothing private, or taken from the rule.
"""

from collections.abc import Sequence
from dataclasses import replace

from rocmfix.bundles.failures import Distinct
from rocmfix.bundles.names import Names
from rocmfix.bundles.reduce import Reduced
from rocmfix.diagnose import explain
from rocmfix.findings import Difference, Finding, ModelInfo, Report, TensorInfo
from rocmfix.outputs.report import new_report
from rocmfix.plan.decide import Decision
from rocmfix.rules import registry
from rocmfix.rules.site import GraphFacts


def shared_report(report: Report, failures: Sequence[Distinct], names: Names) -> Report:
    of_finding = {(each.node, each.code): failure for failure in failures for each in failure.findings}
    info = report.migraphx and replace(
        report.migraphx,
        path=names.install(report.migraphx.path),
        found_by=names.without_paths(report.migraphx.found_by),
        target_reason=report.migraphx.target_reason and names.without_paths(report.migraphx.target_reason),
    )
    findings = tuple(_finding(each, of_finding.get((each.node, each.code)), names) for each in report.findings)
    return new_report(
        report.command,
        _model(report.model, names),
        Decision(report.verdict, report.summary, findings),
        migraphx=info,
        stages=report.stages,
        coverage=report.coverage,
        notes=("Errors, messages and differences are those of the reproducers. Input shapes are the model's own.",),
    )


def rule_sentence(code: str) -> str:
    rule = registry.BY_CODE.get(code)
    return f"{rule.title.rstrip('.')}." if rule else "This release of rocmfix has no rule with this code."


def _model(info: ModelInfo, names: Names) -> ModelInfo:
    inputs, outputs = (tuple(_tensor(each, names) for each in side) for side in (info.inputs, info.outputs))
    return replace(info, path=names.file(info.path, "model.onnx"), inputs=inputs, outputs=outputs)


def _tensor(tensor: TensorInfo, names: Names) -> TensorInfo:
    shape = tensor.shape and tuple(names.of("dim", size) if isinstance(size, str) else size for size in tensor.shape)
    producer = tensor.producer if tensor.producer in ("constant", "model input") else None
    return TensorInfo(name=names.of("tensor", tensor.name), dtype=tensor.dtype, shape=shape, producer=producer)


def _finding(finding: Finding, failure: Distinct | None, names: Names) -> Finding:
    difference = finding.difference
    shared = Finding(
        code=finding.code,
        severity=finding.severity,
        evidence=finding.evidence,
        stage=finding.stage,
        node=finding.node and names.node(finding.node),
        headline=finding.headline,
        message=rule_sentence(finding.code),
        migraphx_error=failure.said(names) if failure and finding.migraphx_error else None,
        fix=finding.fix,
        cause=finding.cause,
        group=tuple(map(names.node, finding.group)),
        compiler_pass=finding.compiler_pass,
        mended_in=finding.mended_in,
        inputs=tuple(_tensor(each, names) for each in finding.inputs),
        difference=difference
        and Difference(tensor=names.of("tensor", difference.tensor), kind=difference.kind, summary="it differs"),
    )
    if failure is None or not isinstance(failure.result, Reduced) or finding.node != failure.findings[0].node:
        return shared
    fault = failure.result.fault
    again = explain.to_finding(fault, GraphFacts(fault.model, fault.trace))
    message = names.without_paths(again.message) if again.code == finding.code else shared.message
    return replace(shared, message=message, attributes=again.attributes, difference=again.difference)
