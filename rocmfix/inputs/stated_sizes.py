"""The sizes that the user stated, in --shape, --dim and the shapes file, or when asked for those left open."""

import os
from collections.abc import Callable, Mapping

from rocmfix.errors import InputError
from rocmfix.graph import tensors
from rocmfix.graph.model import Model
from rocmfix.inputs import shape_text, sizes
from rocmfix.inputs.flags import texts
from rocmfix.inputs.phrases import some_of
from rocmfix.inputs.ranges import Extents
from rocmfix.inputs.settings import SizeOptions
from rocmfix.inputs.sizes import Sizes

_LISTED = 8


def read_sizes(model: Model, options: SizeOptions) -> tuple[Extents, Extents]:
    """The shapes, and each named dimension's sizes. The command line wins over the file."""
    if isinstance(options.shapes, Mapping):
        shapes = {name: shape_text.read_shape(each, f"the shape of {name!r}") for name, each in options.shapes.items()}
    else:
        shapes = shape_text.parse_shapes(texts(options.shapes), list(model.input_specs))
    if isinstance(options.dims, Mapping):
        dims = {name: shape_text.read_dim(each, f"the dimension {name!r}") for name, each in options.dims.items()}
    else:
        dims = shape_text.parse_dims(texts(options.dims))
    _refuse_conflicts(model, shapes, dims)
    return _with_file(model, shapes, dims, os.fspath(options.shapes_file)) if options.shapes_file else (shapes, dims)


def _with_file(model: Model, shapes: Extents, dims: Extents, file: str) -> tuple[Extents, Extents]:
    file_shapes, file_dims = shape_text.read_shapes_file(file, list(model.input_specs))
    overridden = {*dims, *sizes.named_axes(model, shapes)}
    file_shapes = {name: shape for name, shape in file_shapes.items() if name not in shapes}
    file_dims = {label: choices for label, choices in file_dims.items() if label not in overridden}
    _refuse_conflicts(model, file_shapes, file_dims, file)
    dims = {**file_dims, **dims}
    first = {label: choices[0] for label, choices in dims.items()}
    return {**shapes, **sizes.with_named(model, file_shapes, first)}, dims


def _refuse_conflicts(model: Model, shapes: Extents, dims: Extents, file: str | None = None) -> None:
    places = sizes.named_axes(model, shapes)
    for label, choices in dims.items():
        sizes.refuse_conflict(label, choices, places.get(label, {}), file)


def completed(model: Model, stated: Sizes, ask: Callable[[str], str] | None) -> Sizes:
    """Asks for each shape that is open. With nobody to ask, it refuses."""
    while stated.open_axes:
        if ask is None:
            raise InputError(_refusal(stated))
        name = stated.open_axes[0].input
        answer = ask(f"Shape of input '{name}' {tensors.shape_text(stated.specs[name].shape)}, such as 1,3,224,224")
        shape = next(iter(shape_text.parse_shapes([answer], [name]).values()))
        stated = sizes.resolve(model, {**stated.extents, name: shape}, stated.named)
    return stated


def _refusal(stated: Sizes) -> str:
    axes = stated.open_axes
    inputs = list(dict.fromkeys(axis.input for axis in axes))
    flags = " ".join(_shape_flag(name, stated) for name in inputs[:_LISTED])
    if all(axis.name for axis in axes):
        flags += ", or " + " ".join(dict.fromkeys(f"--dim {axis.name}=N" for axis in axes))
    return (
        f"these sizes are still open: {some_of(map(str, axes), _LISTED)}. Pass {flags}; `rocmfix check` suggests sizes"
    )


def _shape_flag(name: str, stated: Sizes) -> str:
    shape = stated.specs[name].shape or (None,)
    words = (stated.spans.get((name, axis), size) if isinstance(size, int) else "N" for axis, size in enumerate(shape))
    return f"--shape {name}=" + ",".join(map(str, words))
