"""Passes that make sure that the original runs, and record what it gives."""

import contextlib
import time
from dataclasses import replace

import numpy as np

from rocmfix.context import Context
from rocmfix.diagnose.rejection import rejection
from rocmfix.diagnose.validate import objections, why_invalid
from rocmfix.errors import InputError
from rocmfix.findings import Stage
from rocmfix.graph.describe import node_label
from rocmfix.passes.draft import Draft, Refused, since
from rocmfix.runners.reference.reference import CannotRun
from rocmfix.verify.baseline import Baseline
from rocmfix.verify.sample import Sample
from rocmfix.verify.suite import is_heavy


def refuse_invalid(draft: Draft, context: Context) -> Draft:
    """onnxsim reports success on impossible sizes, so they are caught before it runs."""
    start, model, trace = time.perf_counter(), draft.model, context.reference.trace(draft.model, draft.sample)
    for each in objections(model):
        reason = each.text if each.fatal else each.index is not None and why_invalid(trace, each.index)
        if reason:
            raise Refused(rejection(draft.request, model, trace.static if each.fatal else trace, each.index, reason))
    return draft.adding(Stage(name="validate", status="passed", seconds=since(start)))


def record_baseline(draft: Draft, context: Context) -> Draft:
    """For the user's model. A made-up sample that it refuses gives way to a gentler one."""
    request = draft.request
    context.settings.progress("running the original on the reference")
    try:
        return _unless_emptied(with_baseline(draft, context))
    except CannotRun as error:
        if not request.given.keys() >= draft.sample.keys():
            gentle = draft.with_sample(request.sample(request.sizes.filled(), gentle=True))
            with contextlib.suppress(CannotRun):
                return _unless_emptied(with_baseline(gentle, context))
        return _without_baseline(draft, context, error)


def with_baseline(draft: Draft, context: Context) -> Draft:
    """Runs the model on the reference, so that later passes can be held against it. Raises CannotRun."""
    varied = draft.with_suite(context.reference.trace(draft.model, draft.sample, keep_large=False))
    return replace(varied, baseline=Baseline(context.reference, draft.model, _for_rewrites(varied), context.tolerance))


def _unless_emptied(draft: Draft) -> Draft:
    assert draft.baseline
    declared = draft.request.model.input_specs
    emptied = [name for name, array in draft.sample.items() if not array.size and declared[name].size]
    if emptied and not any(np.size(each) for each in draft.baseline.outputs[0]):
        raise InputError(f"a size of 0 in '{emptied[0]}' leaves every output empty; use 1 or more in --shape or --dim")
    return draft


def _for_rewrites(draft: Draft) -> list[Sample]:
    """The repairs are tried on the first few, so other sizes come early."""
    samples = draft.inputs
    resized = [Sample("at another size", each) for each in samples.resized or ()]
    varied = list(samples.suite or ())
    if is_heavy(draft.model):
        varied = [each for each in varied if not each.is_extreme] + [each for each in varied if each.is_extreme][:2]
    return [Sample.first(samples.first), *varied[:1], *resized, *samples.true_sizes, *varied[1:]]


def _without_baseline(draft: Draft, context: Context, error: CannotRun) -> Draft:
    model, node, trace = draft.model, error.node, context.reference.trace(draft.model, draft.sample)
    if node is not None and (reason := why_invalid(trace, node)):
        raise Refused(rejection(draft.request, model, trace, node, reason))
    if node is not None and error.error.rejected:
        finding = rejection(draft.request, model, trace, node, str(error))
        advice = "If the sizes are right, pass valid values with --inputs or --value. " + (finding.advice or "")
        raise Refused(replace(finding, headline="cannot take these inputs", cause="unknown", advice=advice.strip()))
    where = "the model" if node is None else node_label(model, node)
    return draft.adding(notes=[f"The reference cannot run {where} ({error}), so only the input shapes were set."])
