"""`check --via onnxruntime`: what ONNX Runtime's MIGraphX provider does with the model."""

from dataclasses import replace

from rocmfix.context import Context
from rocmfix.diagnose.guard import collecting_crashes
from rocmfix.errors import NoVerdictError
from rocmfix.findings import NextStep, Report
from rocmfix.inputs.options import CheckOptions
from rocmfix.inputs.request import Request
from rocmfix.outputs import next_steps
from rocmfix.outputs.report import report_of
from rocmfix.passes.draft import Draft, Refused
from rocmfix.plan.decide import Decision, decide
from rocmfix.provider.checking import Checked, check_through_provider
from rocmfix.report.package_wording import provider_sentence
from rocmfix.report.wording import percent


def check_provider(context: Context, request: Request, options: CheckOptions) -> Report:
    draft = Draft(request=request, model=request.model)
    if context.unavailable:
        return replace(_unchecked(draft, context), next_steps=tuple(next_steps.without_migraphx(context.unavailable)))
    try:
        with collecting_crashes() as crashes:
            checked = check_through_provider(context, draft)
    except Refused as refused:
        return _unchecked(draft.refused(refused.finding), context)
    except NoVerdictError as error:
        return _unchecked(draft.without_verdict(str(error)), context)
    draft = checked.draft.adding(findings=crashes.values())
    if options.strict:
        located = (replace(each, finding=replace(each.finding, severity="error")) for each in draft.record.located)
        draft = draft.recording(located=tuple(located))
    decision = _decided(replace(checked, draft=draft), context)
    return replace(
        report_of("check", draft, context, decision),
        profiles=(checked.profile,) if checked.profile else (),
        migraphx_share=checked.profile.migraphx_share if checked.profile else None,
        provider=checked.use,
        next_steps=tuple(_deploy(request)) if decision.errors or checked.use.compiles_again else (),
    )


def _unchecked(draft: Draft, context: Context) -> Report:
    return report_of("check", draft, context, decide(draft, context))


def _decided(checked: Checked, context: Context) -> Decision:
    assert context.engine
    decision = decide(checked.draft, context)
    if decision.errors or checked.draft.record.inconclusive or not checked.is_right or checked.profile is None:
        return decision
    sentences = (
        f"The provider gives the original's outputs, with {percent(checked.profile.migraphx_share)} of the arithmetic "
        "on MIGraphX.",
        provider_sentence(checked.use),
        context.engine.target.disclaimer,
    )
    return Decision("pass", " ".join(filter(None, sentences)), decision.findings)


def _deploy(request: Request) -> list[NextStep]:
    """The sizes of a check are those of one input. A file for them alone would run all others on the CPU."""
    if not request.ranges and request.is_dynamic:
        request = replace(request, size_flags=(), settings=replace(request.settings, inputs=()))
    return next_steps.step(request, "Write a file that works there:", "deploy", request.sizes.extents)
