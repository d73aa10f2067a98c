"""Passes that settle the inputs: which stay, and at what sizes."""

from dataclasses import replace

import numpy as np
from onnx import numpy_helper

from rocmfix.context import Context
from rocmfix.errors import InputError
from rocmfix.graph import protos
from rocmfix.graph.model import Model
from rocmfix.inputs import samples, sizes
from rocmfix.inputs.choice.choosing import usual_shapes
from rocmfix.inputs.choice.completing import with_asked_sizes
from rocmfix.inputs.given import read_values
from rocmfix.inputs.settings import Assignments
from rocmfix.passes.draft import Draft
from rocmfix.runners.reference.reference import CannotRun
from rocmfix.verify.sample import Sample


def pin(draft: Draft, pins: Assignments) -> Draft:
    """Turns inputs into constants. A pinned list also gives its input's shape."""
    request, stated = draft.request, draft.request.sizes
    values = read_values(request.model, pins, stated.specs, "--pin")
    if not values:
        return draft
    proto = request.model.copy_proto()
    proto.ir_version = max(proto.ir_version, 4)
    protos.keep_items(proto.graph.input, lambda value: value.name not in values)
    for name, array in values.items():
        shape = array.shape or stated.specs[name].dims
        if any(each == name for each, _ in stated.spans):
            raise InputError(f"--pin {name}: the input has a range of sizes, and a constant has one size")
        if shape is None:
            raise InputError(f"--pin {name}: the input's shape is open; pass --shape for it, or pin a list")
        proto.graph.initializer.append(numpy_helper.from_array(np.array(np.broadcast_to(array, shape)), name))
    return with_model(draft, request.model.derive(proto))


def with_model(draft: Draft, model: Model) -> Draft:
    """As if the user had given this model, which has some of the first one's inputs."""
    request, stated = draft.request, draft.request.sizes
    shapes = {name: shape for name, shape in stated.extents.items() if name in model.inputs}
    named = {size for spec in model.input_specs.values() for size in spec.shape or ()}
    resolved = sizes.resolve(model, shapes, {name: size for name, size in stated.named.items() if name in named})
    given = {name: array for name, array in request.given.items() if name in model.inputs}
    return replace(draft, model=model, request=replace(request, model=model, sizes=resolved, given=given))


def require_sizes(draft: Draft, context: Context) -> Draft:
    """Writes every input size into the model. Those that are missing are asked for."""
    return with_sizes(replace(draft, request=with_asked_sizes(draft.request, context.reference)))


def trial_sizes(draft: Draft, context: Context) -> Draft:
    """A model that stays dynamic is repaired at one set of sizes, and verified at others too."""
    request, model, shapes = draft.request, draft.model, draft.request.sizes.filled()
    if request.sizes.is_open:
        guessed = usual_shapes(request, context.reference)
        if guessed is None:
            raise InputError("--keep-dynamic needs sizes to test at, and none of the usual ones ran; pass --shape")
        shapes = guessed
    declared = sizes.resolve(model, {}, {})
    doubled = {axis: 2 * shapes[axis.input][axis.axis] for axis in declared.open_axes if axis.axis is not None}
    larger = [declared.filled(doubled), declared.filled({a: n if a.is_batch else n // 2 for a, n in doubled.items()})]
    others = [samples.generate(model, each, seed=1) for each in larger if each != shapes and doubled]
    request = replace(request, sizes=sizes.resolve(model, shapes, {}))
    sized = with_sizes(replace(draft, request=request))
    return replace(sized, samples=replace(sized.inputs, resized=others))


def reopen_sizes(draft: Draft) -> Draft:
    """Undoes `trial_sizes`."""
    proto, original = draft.model.copy_proto(), draft.request.model
    protos.replace_items(proto.graph.input, list(original.inputs.values()))
    protos.replace_items(proto.graph.output, list(original.proto.graph.output))
    return replace(draft, model=draft.model.derive(proto))


def with_sizes(draft: Draft) -> Draft:
    """With the sizes that the user gave, and 1 for the others, as MIGraphX has it."""
    shapes = draft.request.sizes.filled()
    sized = replace(draft, model=sizes.bind(draft.model, shapes)).with_sample(draft.request.sample(shapes))
    more = [Sample(f"on your sample {number}", feeds) for number, feeds in draft.request.more_samples().items()]
    return replace(sized, samples=replace(sized.inputs, true_sizes=more)) if more else sized


def note_refused_samples(draft: Draft, context: Context) -> Draft:
    """The first sample gets a finding instead."""
    notes = []
    for number, feeds in draft.request.more_samples().items():
        (outputs,) = context.reference.run_each(draft.model, [feeds])
        if isinstance(outputs, CannotRun) and outputs.error.rejected:
            notes.append(f"Sample {number} was not verified, because the original refuses it: {outputs}")
    return draft.adding(notes=notes)
