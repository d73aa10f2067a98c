"""Diagnoses a model for which the user left some input sizes open."""

from dataclasses import replace

from rocmfix.context import Context
from rocmfix.diagnose import size_findings
from rocmfix.diagnose.attempt import Depth
from rocmfix.diagnose.explain import Located
from rocmfix.diagnose.guess import guess_sizes
from rocmfix.inputs.sizes import Sizes, bind
from rocmfix.passes.draft import Draft
from rocmfix.passes.sizes import with_sizes
from rocmfix.pipeline.diagnose import diagnose


def diagnose_open(draft: Draft, context: Context, depth: Depth) -> Draft:
    """Ask twice: with the 1s that MIGraphX would take, and with realistic sizes. What only the 1s break is theirs."""
    request, sizes = draft.request, draft.request.sizes
    if not sizes.is_open:
        draft = diagnose(with_sizes(draft), context, depth)
        return replace(draft, located=tuple(_blaming_the_batch(each, sizes) for each in draft.located))
    at_ones = diagnose(with_sizes(draft), context, "compile")
    context.settings.progress("trying realistic input sizes")
    guessed = guess_sizes(draft.model, sizes, context.reference, request.sample)
    if guessed is None:
        own = [each for each in at_ones.located if each.finding.cause != "sizes" and each.finding.node]
        result = at_ones.adding(located=own, feeds=None)
    else:
        realistic = replace(draft, model=bind(draft.model, guessed.shapes), feeds=guessed.feeds)
        result = diagnose(realistic, context, "cheap" if depth == "full" else depth)
    result = replace(result, inconclusive="the input sizes are open")
    blamed = {each.finding.node for each in result.located if each.finding.severity == "error"}
    broken = [each for each in at_ones.located if each.finding.severity == "error" and each.finding.node not in blamed]
    # A search that stopped early cannot tell what only the 1s break.
    if not broken or (blamed and context.settings.fail_fast):
        return result.adding(findings=[size_findings.open_dimensions(sizes, guessed)])
    first = min(broken, key=lambda each: (each.fault is None, each.index or 0))
    first = replace(first, finding=size_findings.caused_by_ones(first.finding, sizes, guessed))
    return replace(result, located=(*result.located, first), stages=at_ones.stages)


def _blaming_the_batch(located: Located, sizes: Sizes) -> Located:
    if not sizes.open_axes or located.finding.cause != "sizes" or located.finding.severity != "error":
        return located
    finding = size_findings.caused_by_ones(located.finding, sizes, None)
    return replace(located, finding=replace(finding, advice="Pass the real batch size with --shape or --dim."))
