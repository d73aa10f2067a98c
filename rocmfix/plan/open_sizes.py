"""Diagnoses a model for which the user left some input sizes open."""

from dataclasses import replace

from rocmfix.context import Context
from rocmfix.diagnose import size_findings
from rocmfix.diagnose.attempt import Depth
from rocmfix.diagnose.explain import Located
from rocmfix.inputs.choice.choosing import choose_sizes
from rocmfix.inputs.sizes import Sizes, bind
from rocmfix.passes.draft import Draft
from rocmfix.passes.sizes import with_sizes
from rocmfix.plan.diagnose import diagnose


def diagnose_open(draft: Draft, context: Context, depth: Depth) -> Draft:
    """Ask twice: with the 1s that MIGraphX would take, and with realistic sizes. What only the 1s break is theirs."""
    request, sizes = draft.request, draft.request.sizes
    if not sizes.is_open:
        draft = diagnose(with_sizes(draft), context, depth)
        return draft.recording(located=tuple(_blaming_the_batch(each, sizes) for each in draft.record.located))
    at_ones = diagnose(with_sizes(draft), context, "compile")
    context.settings.progress("trying realistic input sizes")
    choice = choose_sizes(request, context.reference)
    if choice is None:
        own = [each for each in at_ones.record.located if each.finding.cause != "sizes" and each.finding.node]
        result = replace(at_ones, samples=None).recording(located=tuple(own))
    else:
        suggesting = replace(request, chosen_sizes=choice.reported)
        realistic = replace(draft, request=suggesting, model=bind(draft.model, choice.usual))
        result = diagnose(
            realistic.with_sample(request.sample(choice.usual)), context, "cheap" if depth == "full" else depth
        )
    result = result.recording(inconclusive="the input sizes are open")
    first = _first_broken_by_ones(at_ones, result, context)
    if first is None:
        return result.adding(findings=[size_findings.open_dimensions(sizes, choice)])
    first = replace(first, finding=size_findings.caused_by_ones(first.finding, sizes, choice))
    return result.adding(located=[first]).recording(stages=at_ones.record.stages)


def _first_broken_by_ones(at_ones: Draft, realistic: Draft, context: Context) -> Located | None:
    blamed = {each.finding.node for each in _errors(realistic)}
    if blamed and context.settings.fail_fast:
        return None  # a search that stopped early cannot tell
    broken = (each for each in _errors(at_ones) if each.finding.node not in blamed)
    return min(broken, key=lambda each: (each.fault is None, each.index or 0), default=None)


def _errors(draft: Draft) -> list[Located]:
    return [each for each in draft.record.located if each.finding.severity == "error"]


def _blaming_the_batch(located: Located, sizes: Sizes) -> Located:
    if not sizes.open_axes or located.finding.cause != "sizes" or located.finding.severity != "error":
        return located
    finding = size_findings.caused_by_ones(located.finding, sizes, None)
    return replace(located, finding=replace(finding, advice="Pass the real batch size with --shape or --dim."))
