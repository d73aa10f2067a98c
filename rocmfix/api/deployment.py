"""Compiles a frozen model as it will be deployed: in half precision, or saved as .mxr and loaded again."""

from dataclasses import dataclass, field

import numpy as np

from rocmfix.api.preparation import Prepared
from rocmfix.api.session import Session
from rocmfix.compare.tolerance import largest_gap, relative_error
from rocmfix.diagnose.subject import Subject
from rocmfix.diagnose.whole import whole_differences
from rocmfix.findings import Finding, Stage
from rocmfix.graph.cost import model_cost
from rocmfix.graph.model import Model, is_random
from rocmfix.graph.tensors import Array
from rocmfix.passes.verify import APPROXIMATE_ERROR
from rocmfix.rules.general import unexplained
from rocmfix.targets.migraphx.outcome import Output


@dataclass
class Built:
    program: bytes | None = None
    stages: list[Stage] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def build(session: Session, prepared: Prepared, model: Model, *, fp16: bool, save: bool) -> Built:
    subject, built = Subject(session.bench(), model, prepared.feeds), Built()
    bench, name = subject.bench, "mxr" if save else "fp16"
    bench.progress("compiling for deployment")
    seconds = bench.engine.target.seconds(model_cost(model, subject.trace))
    runs = seconds <= min(bench.budget, bench.engine.timeout / 2)
    outcome = subject.ask_whole("run" if runs else "compile", fp16=fp16, save=save)
    if failure := outcome.failure:
        how = " and ".join(flag for flag, given in (("--fp16", fp16), ("--save-mxr", save)) if given)
        message = f"It passes as it is, and fails to {failure.stage} under {how}."
        built.findings.append(
            _finding(unexplained.for_failure(failure.stage, failure.kind).code, name, message, failure.text)
        )
    elif outcome.outputs is None:
        built.notes.append(
            f"The {name} program was compiled{' and loaded again' * save} but not run: "
            f"that would take about {seconds:.0f} s on ref; raise --budget."
        )
    elif prepared.baseline and not any(is_random(node, model) for node in model.nodes):
        expected = prepared.baseline.outputs[0]
        if fp16:
            _measure_fp16(built, outcome.outputs, expected)
        elif wrong := whole_differences(subject, model.outputs, outcome.outputs, expected):
            message = f"After saving and loading, in '{wrong[0].tensor}', {wrong[0].summary}."
            built.findings.append(_finding(unexplained.WRONG_RESULT.code, name, message))
    built.program = outcome.saved
    status = "failed" if built.findings else "passed"
    built.stages.append(Stage(name=name, status=status, seconds=round(sum(outcome.seconds.values()), 3)))  # type: ignore[arg-type]
    return built


def _measure_fp16(built: Built, outputs: list[Output], expected: list[Array]) -> None:
    gap = error = 0.0
    for output, want in zip(outputs, expected, strict=False):
        got = output.array()
        if got is None or got.size != np.size(want):
            gap = error = float("inf")
        else:
            gap, error = max(gap, largest_gap(got, want)), max(error, relative_error(got, want))
    measured = f"In fp16 the largest difference from the original is {gap:.3g}, a relative L2 error of {error:.3g}."
    built.notes.append(measured)
    if not error <= APPROXIMATE_ERROR:
        built.findings.append(_finding(unexplained.FP16_ERROR.code, "fp16", measured))


def _finding(code: str, stage: str, message: str, said: str | None = None) -> Finding:
    return Finding(
        code=code,
        severity="error",
        evidence="observed",
        stage=stage,
        node=None,
        headline="The program for deployment does not work",
        message=message,
        migraphx_error=said,
    )
