"""`explain`: a rule's page, or the meaning of a crash log from another machine."""

import contextlib
import difflib
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from rocmfix import files
from rocmfix.context import Context
from rocmfix.crashlog.reader import CrashLog, read_log
from rocmfix.crashlog.recognize import nearest_card
from rocmfix.crashlog.retrial import is_other_card, not_tried, place_needed, reproductions
from rocmfix.diagnose.explain import detect
from rocmfix.diagnose.guard import collecting_crashes
from rocmfix.errors import InputError
from rocmfix.findings import Finding, NextStep, Report
from rocmfix.graph.describe import node_details
from rocmfix.inputs.command_line import join, shape_flags
from rocmfix.inputs.request import Request, read_request
from rocmfix.inputs.settings import Settings
from rocmfix.inputs.sizes import bind
from rocmfix.outputs import next_steps
from rocmfix.outputs.report import check_report
from rocmfix.plan.policy import Goal, Policy
from rocmfix.rules import registry
from rocmfix.rules.general import unexplained
from rocmfix.rules.rule import Rule
from rocmfix.rules.site import GraphFacts
from rocmfix.runners.migraphx.outcome import Failure

_MOST_SUSPECTS = 5
_ON_CARD = "To test the model, run this on the machine that failed"
_VIA_PROVIDER = (
    "To see what the provider does with the model, run this, and name your application's Python with --python"
)
_IF_IT_PASSES = "If that passes, try the GPU compiler on a simulated card"


@dataclass(frozen=True)
class ExplainedLog:
    log: CrashLog
    next_steps: tuple[NextStep, ...]
    report: Report | None = None


def explain(subject: str, model: Path | None, settings: Settings) -> Rule | ExplainedLog:
    if rule := registry.BY_CODE.get(subject.lower().removeprefix("error[").removeprefix("warning[").rstrip("]:")):
        return rule
    if subject != "-" and not os.path.exists(subject):
        close = difflib.get_close_matches(subject, registry.BY_CODE, 3)
        hint = f"Did you mean {' or '.join(close)}?" if close else "`rocmfix explain` lists the codes."
        raise InputError(f"{subject!r} is neither a rule's code nor a log file. {hint}")
    log = read_log(files.decode_text(sys.stdin.buffer.read() if subject == "-" else files.read_bytes(Path(subject))))
    if model is None:
        return ExplainedLog(log, _steps_without_model(log))
    with Context(settings) as context:
        request = read_request(model, settings)
        request.refuse_bounds("explain")
        request = _at_logged_sizes(request, model, log)
        report = _checked(context, request, log)
    if reproductions(log, report) or not (gap := not_tried(log, report)):
        return ExplainedLog(log, report.next_steps, report)
    return _not_reproduced(log, request, report, gap)


def _checked(context: Context, request: Request, log: CrashLog) -> Report:
    # Only a full check is sure to run the model, and on `ref` that would not be the log's run.
    is_gpu = context.engine is not None and context.engine.target.is_gpu_pipeline
    policy = Policy(Goal.AS_IT_IS, depth="full" if is_gpu and log.stage in ("run", None) else "quick")
    report, _ = check_report(context, request, policy)
    if not log.onnx_operators or any(each.node and each.node.op_type in log.onnx_operators for each in report.errors):
        return report
    with collecting_crashes() as crashes:
        suspects = _suspects(context, request, log)
    return replace(report, findings=(*suspects, *report.findings, *crashes.values()))


def _not_reproduced(log: CrashLog, request: Request, report: Report, gap: str) -> ExplainedLog:
    steps = (*_machine_steps(log), *_retrial_steps(log, request, report))
    if report.errors or not (steps and report.migraphx):
        steps = (*report.next_steps, *steps)
    summary = f"No verdict on the log: {gap}."
    if report.verdict != "pass":
        summary = f"{report.summary} {summary}" if report.migraphx else report.summary
    return ExplainedLog(log, steps, replace(report, summary=summary, next_steps=steps))


def _at_logged_sizes(request: Request, model: Path, log: CrashLog) -> Request:
    """Sizes that the user left open come from the log, if they fit this model."""
    shapes = {name: shape for name, shape in _logged_shapes(log).items() if name in request.model.input_specs}
    if shapes and request.sizes.open_axes and not request.settings.shapes:
        with contextlib.suppress(InputError):
            return read_request(model, replace(request.settings, shapes=shapes))
    return request


def _steps_without_model(log: CrashLog) -> tuple[NextStep, ...]:
    steps, place = _machine_steps(log), place_needed(log)
    if place is None:
        return tuple(steps) or (replace(next_steps.DOCTOR, reason="If the path is right, check that machine"),)
    name = PureWindowsPath(log.model_path).name if log.model_path else "model.onnx"
    words = ["rocmfix", "check", name, *shape_flags(_logged_shapes(log))]
    on_card = NextStep(reason=_ON_CARD, command=join([*words, "--target", "gpu"]))
    simulated = NextStep(reason=_simulate(log), command=join([*words, "--arch", nearest_card(log.arch)]))
    if place == "provider":
        return (*steps, NextStep(reason=_VIA_PROVIDER, command=join([*words, "--via", "onnxruntime"])))
    if place == "gpu":
        return (*steps, on_card)
    if log.stage in ("compile", "run") and log.kind.shows_on != "ref":
        return (*steps, simulated)
    anywhere = NextStep(reason="To find the node, run this on any machine", command=join(words))
    return (*steps, anywhere) if place == "ref" else (*steps, anywhere, replace(simulated, reason=_IF_IT_PASSES))


def _machine_steps(log: CrashLog) -> list[NextStep]:
    if log.kind.command is None:
        return []
    reason, command = log.kind.command
    return [NextStep(reason=f"{reason}, on the machine that failed", command=command)]


def _retrial_steps(log: CrashLog, request: Request, report: Report) -> list[NextStep]:
    """Checks that come nearer to the log's failure than this one did."""
    place, target = place_needed(log), report.migraphx.target if report.migraphx else None
    shapes = request.sizes.filled()
    # Flags that name this machine's MIGraphX would not fit another target.
    settings = replace(
        request.settings, target="auto", arch=None, migraphx=None, backend="auto", python=None, optimize=False
    )

    def step(reason: str, *flags: str) -> list[NextStep]:
        return next_steps.step(replace(request, settings=settings), reason, "check", shapes, flags)

    if place == "provider":
        return step(_VIA_PROVIDER, "--via", "onnxruntime")
    steps = step(_ON_CARD, "--target", "gpu") if place == "gpu" or (place == "sim" and target in ("sim", "gpu")) else []
    if place in ("sim", "gpu") and (target not in ("sim", "gpu") or is_other_card(log, report)):
        reason = _simulate(log) if place == "sim" else "With no card, the simulator tests the rest of the GPU compiler"
        simulated = step(reason, "--arch", nearest_card(log.arch))
        steps = simulated if place == "sim" else [*steps, *simulated]
    return steps


def _simulate(log: CrashLog) -> str:
    card = "the log's card" if log.arch == nearest_card(log.arch) else "a card (put in your own)"
    return f"To find the node on any machine, simulate {card}"


def _logged_shapes(log: CrashLog) -> dict[str, tuple[int, ...]]:
    return {each.name: tuple(int(size or 1) for size in each.shape) for each in log.inputs if each.shape}


def _suspects(context: Context, request: Request, log: CrashLog) -> list[Finding]:
    """Where the failure does not happen here: the traced node, else those that the rule recognises, else the kind."""
    shapes = request.sizes.filled()
    model = bind(request.model, shapes)
    facts = GraphFacts(model, context.reference.trace(model, request.sample(shapes)))
    stage = log.stage if log.stage in ("compile", "run") else "parse"
    rule = registry.BY_CODE.get(log.rule or "") or unexplained.for_failure(stage, "exception")
    reasons = _why_suspect(facts, log, rule, Failure(stage, "exception", log.check.message if log.check else ""))
    return [
        Finding(
            code=rule.code,
            severity="error",
            evidence="predicted",
            stage=stage,
            headline="may be the node in the log",
            message=message,
            **node_details(model, facts.values, index),
        )
        for index, message in list(reasons.items())[:_MOST_SUSPECTS]
    ]


def _why_suspect(facts: GraphFacts, log: CrashLog, rule: Rule, failure: Failure) -> dict[int, str]:
    model = facts.model
    of_kind = [index for index, node in enumerate(model.nodes) if node.op_type in log.onnx_operators]
    if log.traced_node and (traced := [each for each in of_kind if model.origin(each).name == log.traced_node.name]):
        return dict.fromkeys(traced, "The parser's trace in the log ends at it.")
    if recognized := {index: text for index in of_kind if (text := detect(rule, facts, index, failure, None))}:
        return recognized
    which = "the only node" if len(of_kind) == 1 else f"one of {len(of_kind)} nodes"
    return dict.fromkeys(of_kind, f"It is {which} of the kind that the log names.")
