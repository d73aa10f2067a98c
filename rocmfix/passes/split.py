"""Cuts a model in two before a tail that belongs on the host."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rocmfix.context import Context
from rocmfix.errors import InputError
from rocmfix.findings import Stage
from rocmfix.graph import protos
from rocmfix.graph.cut import cut, declaration
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds, spec_of
from rocmfix.inputs import input_fit
from rocmfix.passes.branches import inline_branches
from rocmfix.passes.draft import Draft, Refused
from rocmfix.passes.validate import record_baseline
from rocmfix.passes.verify import departure
from rocmfix.rules.site import GraphFacts
from rocmfix.runners.reference.reference import CannotRun
from rocmfix.verify.baseline import Baseline, Differs
from rocmfix.verify.sample import Sample


@dataclass(frozen=True)
class Halves:
    tail: Model | None
    """None where the cut is at the model's outputs."""
    uncut: Baseline | None


def split(draft: Draft, context: Context, names: Sequence[str]) -> tuple[Draft, Halves]:
    """The head becomes the model. It needs a baseline of its own."""
    whole = inline_branches(replace(record_baseline(draft, context), record=draft.record), context)
    head, tail = _split(GraphFacts(whole.model, context.reference.trace(whole.model, whole.sample)), names)
    extra = ", ".join(f"'{name}'" for name in head.outputs if name not in names)
    note = f"The model also gives {extra}, which the tail needs or which was an output before."
    return replace(whole, model=head, baseline=None).adding(notes=[note] if extra else []), Halves(tail, whole.baseline)


def verify_halves(draft: Draft, context: Context, halves: Halves) -> Draft:
    """Runs the head, feeds the tail, and holds the result against the model before the cut."""
    if halves.uncut is None:
        reason = "the reference cannot run the whole model"
        note = f"The head and the tail were not verified together, since {reason}."
        return draft.adding(Stage(name="verify", status="skipped", reason=reason), notes=[note])
    context.settings.progress("verifying the head and the tail together")
    known = [dict(each.feeds) for each in halves.uncut.samples]
    try:
        for role, half in (("head", draft.model), ("tail", halves.tail)):
            if half:
                _run_half(context, role, half, known)
        names = halves.uncut.comparators[0].model.outputs
        largest = halves.uncut.verify([[values.get(name) for name in names] for values in known])
    except Differs as reason:
        raise Refused(
            departure(
                "The head and the tail together do not give the original's numbers",
                f"On the reference, {reason}.",
                "Cut the model at other tensors.",
            )
        ) from None
    largest = max(largest, draft.record.max_abs_difference or 0)
    return draft.adding(Stage(name="verify", status="passed")).recording(max_abs_difference=largest)


def _run_half(context: Context, role: str, half: Model, known: Sequence[Feeds]) -> None:
    """Adds its outputs to what is known of each sample. Raises Differs."""
    for values in known:
        for name in half.inputs:
            if name not in values:
                raise Differs(f"nothing gives the {role} its input '{name}'")
            if name in half.input_specs:
                # The reference does not read the declarations, but the user's runtime will.
                try:
                    input_fit.fitted(values[name], name, half.input_specs[name], "the head")
                except InputError:
                    got = spec_of(values[name])
                    raise Differs(f"the {role} takes {half.input_specs[name]} for '{name}', and gets {got}") from None
    samples = [Sample.first(values).of(half.inputs) for values in known]
    try:
        results = Baseline(context.reference, half, samples, context.tolerance).outputs
    except CannotRun as error:
        raise Differs(f"the {role} does not run ({error})") from None
    if len(results) < len(known):
        raise Differs(f"the {role} refuses a sample that the original takes")
    for values, outputs in zip(known, results, strict=True):
        values.update(zip(half.outputs, outputs, strict=True))


def _split(facts: GraphFacts, names: Sequence[str]) -> tuple[Model, Model | None]:
    """The head gives the named tensors, then whatever else the tail or the user needs of it."""
    model, values, fixed = facts.model, facts.values, facts.dependence.fixed
    for name in names:
        if name not in model.producer:
            close = difflib.get_close_matches(name, model.producer, 3)
            hint = f" Did you mean {', '.join(map(repr, close))}?" if close else ""
            raise InputError(f"--outputs: no node of the main graph produces a tensor '{name}'.{hint}")
        if values.spec(name) is None:
            raise InputError(f"--outputs: '{name}' is not a tensor of a known type; cut before or after it")
    before = set(model.ancestors(model.producer[name] for name in names))
    after, downstream = set(), set(names)
    for index, reads in enumerate(model.reads):
        if index not in before and not downstream.isdisjoint(reads):
            after.add(index)
            downstream.update(model.writes[index])
    late = [name for name in model.outputs if model.producer.get(name) in after]
    elsewhere = set(range(len(model.nodes))) - after
    tail, crossing = None, []
    if late:
        tail = cut(model, facts, model.ancestors((model.producer[name] for name in late), elsewhere), late, fixed)
        crossing = [name for name in tail.inputs if name not in model.inputs]
    outputs = dict.fromkeys([*names, *crossing, *(name for name in model.outputs if name not in late)])
    proto = model.copy_proto()
    protos.replace_items(proto.graph.output, [declaration(model, facts, name) for name in outputs])
    return model.derive(proto), tail
