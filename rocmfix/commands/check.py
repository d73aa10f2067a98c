"""`check`: does it work on MIGraphX, and if not, where and why."""

from collections.abc import Iterator
from dataclasses import replace

from rocmfix.commands.fix import Fix, offer_fix
from rocmfix.commands.freeze import Freeze
from rocmfix.context import Context
from rocmfix.diagnose.explain import Located
from rocmfix.findings import NextStep, Report
from rocmfix.inputs.options import CheckOptions
from rocmfix.inputs.request import Request
from rocmfix.passes.bound.passes import bound_sizes
from rocmfix.passes.draft import Draft
from rocmfix.passes.half.locate import check_half
from rocmfix.passes.half.stage import require_float_values
from rocmfix.passes.keep_outputs import keep_outputs
from rocmfix.passes.plain_outputs import flag_strided_outputs
from rocmfix.passes.repair.repairability import estimate_repairs, marked
from rocmfix.passes.split import cut_before
from rocmfix.passes.switches import advise_switches, note_switches
from rocmfix.pipeline import next_steps
from rocmfix.pipeline.decide import decide
from rocmfix.pipeline.report import report_on
from rocmfix.pipeline.run import run
from rocmfix.pipeline.trial import QUICK_MODE, Trials
from rocmfix.rules import registry
from rocmfix.rules.shapes import data_dependent_shape

_FOLDED_ELEMENTS = 1 << 14
_UNSIZED = data_dependent_shape.RULE.code


def check(context: Context, request: Request, options: CheckOptions, *, try_steps: bool = True) -> Report:
    return checked(context, request, options, try_steps=try_steps)[0]


def checked(
    context: Context, request: Request, options: CheckOptions, *, try_steps: bool = False
) -> tuple[Report, Draft]:
    compare, fp16 = options.compare, options.fp16
    draft = run(
        context,
        request,
        [keep_outputs, require_float_values, bound_sizes] if fp16 else [keep_outputs, bound_sizes],
        "full" if compare else "quick",
        then=[
            flag_strided_outputs,
            *[check_half] * fp16,
            *[_warnings_as_errors] * options.strict,
            estimate_repairs,
        ],
    )
    if draft.is_refused:
        return report_on("check", draft, context, replace(decide(draft, context), summary="1 error."), []), draft
    is_quick = not compare or context.settings.fail_fast
    untried = QUICK_MODE if is_quick else None if try_steps else "not tried"
    steps = _half_precision_step(draft, context, untried) if fp16 else []
    if not steps:
        draft, steps = _next_steps(draft, context, untried)
    draft = note_switches(advise_switches(draft, context) if try_steps and not is_quick else draft)
    return report_on("check", draft, context, decide(draft, context), steps), draft


def _warnings_as_errors(draft: Draft, _context: Context) -> Draft:
    return draft.adding(
        located=[replace(each, finding=replace(each.finding, severity="error")) for each in draft.located]
    )


def _half_precision_step(draft: Draft, context: Context, untried: str | None) -> list[NextStep]:
    if draft.feeds is None or not any(
        each.severity == "error" or each.stage == "fp16" for each in decide(draft, context).findings
    ):
        return []
    trials = Trials(context, draft.request, {name: array.shape for name, array in draft.feeds.items()}, untried)
    guess = " (the sizes are guesses; put in your own)" * draft.request.sizes.is_open
    return trials.step_if_it_passes(
        f"Write a half-precision model that keeps float32 where it must{guess}", Fix(fp16=True)
    )


def _next_steps(draft: Draft, context: Context, untried: str | None) -> tuple[Draft, list[NextStep]]:
    """Freezing, else repairs, and for what they leave a cut or a bug report."""
    request, errors = draft.request, decide(draft, context).errors
    if draft.feeds is None:
        return draft, next_steps.inspect(request)
    shapes = {name: array.shape for name, array in draft.feeds.items()}
    guess = " (the sizes are guesses; put in your own)" * request.sizes.is_open
    if not errors:
        return draft, next_steps.step(request, f"Check it at real sizes{guess}:", "check", shapes) if guess else []
    trials = Trials(context, request, shapes, untried)
    constant = {each.finding.node for each in draft.located if _is_constant(each)}
    if all(registry.BY_CODE[each.code].mended_by_freezing or (each.node in constant and each.fix) for each in errors):
        # Compared in full: a wrong number is not removed by a run that does not look for it.
        plan = Freeze("full")
        trial = trials.of(plan)
        if trial.passes:
            draft = marked(draft, lambda each: "exact" if each.finding in errors else each.finding.fix)
        if trial.passes or trial.untried:
            reason = f"Freezing the shapes removes {'it' if len(errors) == 1 else 'them'}{guess}"
            return draft, trials.step(reason, plan)
    draft, steps = offer_fix(draft, trials, f"Repair {{}}{guess}", Fix())
    if steps and trials.of(Fix()).provable_ranges is not None:
        return draft, steps
    left = [each for each in decide(draft, context).errors if not each.fix]
    draft = draft.adding(notes=[next_steps.DEPLOY_NOTE] * any(each.cause == "migraphx" for each in left))
    unsized = [each for each in draft.located if each.finding in left and each.finding.code == _UNSIZED]
    reason = "Cut the model before the size depends on data, and do the rest on the host"
    offers = (trials.step_if_it_passes(reason, Freeze("full", names)) for names in _cuts(unsized))
    cut: list[NextStep] = next(filter(None, offers), [])
    # A bundle holds only what MIGraphX gets wrong on the sample.
    seen = [each.finding for each in draft.located if each.finding in left and each.fault and not each.fault.excuse]
    if not cut and any(each.cause not in ("model", "sizes") for each in seen):
        steps += next_steps.bundle(request, shapes)
    return draft, steps + cut or next_steps.inspect(request)


def _is_constant(located: Located) -> bool:
    facts, index = located.facts, located.index
    if facts is None or index is None or facts.model.nodes[index].op_type in ("Constant", "DequantizeLinear"):
        return False
    writes = facts.model.writes[index]
    return facts.dependence.fixed.issuperset(writes) and all(
        spec and spec.size < _FOLDED_ELEMENTS for spec in map(facts.spec, writes)
    )


def _cuts(unsized: list[Located]) -> Iterator[list[str]]:
    """Before every size that data decides, since a head may hand on none of them; else before the blamed ones."""
    outer = [each for each in unsized if each.finding.node and not each.finding.node.parents]
    if outer and (facts := outer[0].facts):
        blamed = {each.index for each in outer if each.index is not None and each.facts is facts}
        yield from filter(
            None, (cut_before(facts.model, each) for each in ({*blamed, *facts.dependence.roots}, blamed))
        )
