"""Passes for --keep-outputs: drop the other outputs, and then the inputs that nothing reads."""

from collections.abc import Collection
from dataclasses import replace
from fnmatch import fnmatchcase

from rocmfix.errors import InputError
from rocmfix.graph import edit, protos
from rocmfix.graph.model import Model
from rocmfix.inputs.flags import texts
from rocmfix.passes.bound.interface import place_of
from rocmfix.passes.draft import Draft
from rocmfix.passes.sizes import with_model


def keep_outputs(draft: Draft) -> Draft:
    model, kept = draft.model, set[str]()
    if not (patterns := texts(draft.request.settings.keep_outputs)):
        return draft
    for pattern in patterns:
        if not (matches := {name for name in model.outputs if name == pattern or fnmatchcase(name, pattern)}):
            listed = ", ".join(model.outputs[:20]) + (", …" if len(model.outputs) > 20 else "")
            raise InputError(f"--keep-outputs: no output matches {pattern!r}. The model's outputs: {listed}")
        kept |= matches
    return with_model(draft, _without_unread_inputs(without_outputs(model, model.output_set - kept)))


def without_outputs(model: Model, unwanted: Collection[str]) -> Model:
    if not unwanted:
        return model
    proto = model.copy_proto()
    protos.keep_items(proto.graph.output, lambda value: value.name not in unwanted)
    edit.prune(proto.graph)
    return model.derive(proto)


def drop_unread_inputs(draft: Draft) -> Draft:
    """Once branches are inlined and shapes are folded, more of them are unread."""
    is_asked = draft.request.settings.keep_outputs
    return replace(draft, model=_without_unread_inputs(draft.model)) if is_asked else draft


def _without_unread_inputs(model: Model) -> Model:
    """An input stays if a size input is named after it."""
    read = {name for name in model.inputs if model.is_used(name)}
    return without_inputs(model, model.inputs.keys() - read - {place[0] for place in map(place_of, read) if place})


def without_inputs(model: Model, unread: Collection[str]) -> Model:
    if not unread:
        return model
    proto = model.copy_proto()
    protos.keep_items(proto.graph.input, lambda value: value.name not in unread)
    return model.derive(proto)
