"""Makes a model static: onnxsim, then the folding that it leaves, then fresh output shapes."""

import time
from dataclasses import replace
from functools import partial

from rocmfix.context import Context
from rocmfix.findings import Stage
from rocmfix.graph import edit
from rocmfix.graph.model import Model
from rocmfix.passes import onnxsim
from rocmfix.passes.branches import has_branches
from rocmfix.passes.draft import Draft, since
from rocmfix.passes.normalise import fold_constants
from rocmfix.passes.output_shapes import declare_output_shapes
from rocmfix.rules import Refusal
from rocmfix.rules.site import GraphFacts
from rocmfix.verify.baseline import Differs


def start_onnxsim(draft: Draft, context: Context) -> None:
    """Lets its first attempt run beside the passes that come before `simplify`."""
    context.simplifier.start()
    if has_branches(draft.model) or draft.model.proto.functions:
        return  # inlining may yet change the model
    label, options = onnxsim.ATTEMPTS[0]
    context.prefetch((label, draft.model), partial(onnxsim.simplify, context.simplifier, draft.model, options))


def simplify(draft: Draft, context: Context) -> Draft:
    if draft.baseline is None:
        return draft.adding(Stage(name="simplify", status="skipped", reason="the result could not be verified"))
    start, notes = time.perf_counter(), list[str]()
    for label, options in onnxsim.ATTEMPTS:
        context.settings.progress(f"simplifying with {label}")
        try:
            model = context.take((label, draft.model)) or onnxsim.simplify(context.simplifier, draft.model, options)
            return _finished(draft, context, model, start).adding(notes=notes)
        except (Refusal, Differs) as reason:
            notes.append(f"The result of {label} was not used: {reason}.")
    try:
        return _finished(draft, context, draft.model, start).adding(notes=notes)
    except Differs as reason:
        note = f"Only the input shapes were set, since folding changed the numbers: {reason}."
        return draft.adding(Stage(name="simplify", status="skipped", reason="it changed the numbers"), notes=[note])


def _finished(draft: Draft, context: Context, model: Model, start: float) -> Draft:
    """Raises Differs."""
    assert draft.baseline
    folded = fold_constants(GraphFacts(model, context.reference.trace(model, draft.sample)))
    model = declare_output_shapes(replace(draft, model=folded)).model
    edit.drop_unused_imports(model.proto)
    context.settings.progress("verifying against the original")
    largest = draft.baseline.check(model)
    stages = Stage(name="simplify", status="passed", seconds=since(start)), Stage(name="verify", status="passed")
    return replace(draft, model=model).adding(*stages).recording(max_abs_difference=largest)
