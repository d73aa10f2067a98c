"""What a command does about sizes that are missing: `deploy` chooses them, and `freeze` and `fix` ask."""

from dataclasses import replace

from rocmfix.errors import InputError
from rocmfix.graph import tensors
from rocmfix.inputs import shape_text, sizes
from rocmfix.inputs.choice import data_lengths
from rocmfix.inputs.choice.choosing import Choice, choose_sizes
from rocmfix.inputs.command_line import join, shape_flags
from rocmfix.inputs.phrases import some_of
from rocmfix.inputs.request import Request
from rocmfix.inputs.sizes import Sizes
from rocmfix.runners.reference.reference import Reference


def with_chosen_sizes(request: Request, reference: Reference) -> Request:
    """The request that the printed flags would give. Where nothing that was tried runs, it asks."""
    if not request.sizes.open_axes and not _may_need_max_length(request):
        return request
    request.settings.progress("choosing the sizes")
    choice = choose_sizes(request, reference)
    if choice is None:
        return _asking(request, None)
    if not choice.reasons:
        return request
    request.settings.on_chosen_sizes(choice.reported)
    return replace(choice.applied_to(request), chosen_sizes=choice.reported)


def with_asked_sizes(request: Request, reference: Reference) -> Request:
    """On a terminal it asks, and otherwise it refuses. Both offer what `deploy` would choose."""
    if not request.sizes.open_axes:
        return request
    request.settings.progress("looking for sizes to suggest")
    return _asking(request, choose_sizes(request, reference))


def _may_need_max_length(request: Request) -> bool:
    return bool(request.ranges) and not request.settings.max_length and data_lengths.predicts_lengths(request)


def _asking(request: Request, choice: Choice | None) -> Request:
    stated, ask = request.sizes, request.settings.ask
    if not stated.open_axes:
        return request
    if ask is None:
        raise InputError(_refusal(stated, choice))
    while stated.open_axes:
        name = stated.open_axes[0].input
        offer = f"or Enter for {join(choice.flags)}" if choice else "such as 1,3,224,224"
        answer = ask(f"Shape of input '{name}' {tensors.shape_text(stated.specs[name].shape)}, {offer}")
        if choice and not answer.strip():
            return choice.applied_to(request)
        choice = None  # it may not suit the answer
        shape = next(iter(shape_text.parse_shapes([answer], [name]).values()))
        stated = sizes.resolve(request.model, {**stated.extents, name: shape}, stated.named)
    return replace(request, sizes=stated)


def _refusal(stated: Sizes, choice: Choice | None) -> str:
    names = some_of(dict.fromkeys(repr(axis.name) if axis.name else str(axis) for axis in stated.open_axes))
    if choice:
        offer = "Add your own, or these, which `rocmfix deploy` chooses"
        return f"these sizes are still open: {names}.\n{offer}:\n  {join(choice.flags)}"
    name = stated.open_axes[0].input
    example = join(shape_flags({name: stated.with_spans(stated.filled())[name]}))
    return (
        f"these sizes are still open: {names}.\nThe model ran at none of the usual sizes. "
        f"Give a sample with --inputs, or the real sizes in this form:\n  {example}"
    )
