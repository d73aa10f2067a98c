"""The sizes that the user stated, in --shape, --dim and the shapes file."""

import os
from collections.abc import Mapping

from rocmfix.graph.model import Model
from rocmfix.inputs import shape_text, sizes
from rocmfix.inputs.flags import texts
from rocmfix.inputs.ranges import Extents
from rocmfix.inputs.settings import SizeOptions


def read_sizes(model: Model, options: SizeOptions) -> tuple[Extents, Extents]:
    """The shapes, and each named dimension's sizes. The command line wins over the file."""
    if isinstance(options.shapes, Mapping):
        shapes = {name: shape_text.read_shape(each, f"the shape of {name!r}") for name, each in options.shapes.items()}
    else:
        shapes = shape_text.parse_shapes(texts(options.shapes), list(model.input_specs))
    if isinstance(options.dims, Mapping):
        dims = {name: shape_text.read_dim(each, f"the dimension {name!r}") for name, each in options.dims.items()}
    else:
        dims = shape_text.parse_dims(texts(options.dims), _dimension_names(model))
    _refuse_conflicts(model, shapes, dims)
    return _with_file(model, shapes, dims, os.fspath(options.shapes_file)) if options.shapes_file else (shapes, dims)


def _dimension_names(model: Model) -> list[str]:
    return list({size for spec in model.input_specs.values() for size in spec.shape or () if isinstance(size, str)})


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
