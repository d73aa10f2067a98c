"""The sizes that the user stated, in --shape, --dim and the shapes file."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rocmfix.errors import InputError
from rocmfix.graph.model import Model
from rocmfix.inputs import ranges, shape_text, sizes
from rocmfix.inputs.flags import texts
from rocmfix.inputs.ranges import Extent, Extents
from rocmfix.inputs.settings import SizeOptions


def read_sizes(model: Model, options: SizeOptions) -> tuple[Extents, Extents]:
    """The shapes, and each named dimension's sizes. The command line wins over the file."""
    if isinstance(options.shapes, Mapping):
        shapes = {name: _whole_numbers(name, shape) for name, shape in options.shapes.items()}
    else:
        shapes = shape_text.parse_shapes(texts(options.shapes), list(model.input_specs))
    if isinstance(options.dims, Mapping):
        dims = {name: _listed(name, each) for name, each in options.dims.items()}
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


def _listed(name: str, stated: Any) -> tuple[Extent, ...]:
    is_list = isinstance(stated, list | tuple) and len(stated) > 0
    return tuple(dict.fromkeys(_whole_numbers(name, stated if is_list else [stated])))


def _whole_numbers(name: str, values: Sequence[Any]) -> tuple[Extent, ...]:
    found = [] if isinstance(values, str) else [size for size in map(_whole_number, values) if size is not None]
    if len(found) < len(values):
        raise InputError(f"the sizes of '{name}' must be whole numbers, or ranges such as '1..64', not {values!r}")
    return tuple(found)


def _whole_number(value: object) -> Extent | None:
    if isinstance(value, range) and value:
        return ranges.span(value[0], value[-1], value.step)
    if isinstance(value, str) and ".." in value:
        return shape_text.read_size(value)
    return int(value) if isinstance(value, int | np.integer) else None
