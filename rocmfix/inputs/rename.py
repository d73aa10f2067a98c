"""Gives the axes of a model's inputs and outputs their own names."""

import re
from collections.abc import Sequence

from onnx import ValueInfoProto

from rocmfix.errors import InputError
from rocmfix.graph import infer, protos, tensors
from rocmfix.graph.edit import Namer
from rocmfix.graph.model import Model
from rocmfix.inputs import sizes
from rocmfix.inputs.shape_text import half_width

Renames = dict[tuple[str, int], str]
"""The new name of each (tensor, axis)."""


def from_shapes(model: Model, shapes: sizes.Shapes) -> Renames:
    """Axes that share a name and are given different sizes get a name for each size."""
    clashes = sizes.resolve(model, shapes, {}).clashes
    fresh = Namer(str(label) for _, _, label in _open_axes(model))
    names: dict[tuple[str, object], str] = {}
    renames = {}
    bound = infer.infer(sizes.bind(model, shapes))
    for tensor, axis, label in _open_axes(model):
        if label in clashes:
            spec = bound.spec(tensor)
            size = spec.shape[axis] if spec and spec.shape and axis < len(spec.shape) else None
            key = (label, size if isinstance(size, int) else (tensor, axis))
            if key not in names:
                names[key] = fresh(f"{re.sub(r'[^0-9A-Za-z_]+', '_', tensor).strip('_')}_{label}")
            renames[tensor, axis] = names[key]
    return renames


def from_text(model: Model, texts: Sequence[str]) -> Renames:
    """Each is TENSOR:AXIS=NEW, TENSOR:OLD=NEW, or OLD=NEW for every axis of that name."""
    axes, renames = _open_axes(model), {}
    for text in texts:
        at = half_width(text).rfind("=")
        place, new = text[: max(at, 0)].strip(), text[at + 1 :].strip()
        if not place or not new or new.lstrip("-").isdigit():
            raise InputError(f"--rename {text}: write TENSOR:AXIS=NAME or OLD=NEW; `rocmfix freeze` sets sizes")
        chosen = [
            (tensor, axis)
            for tensor, axis, label in axes
            if {place, half_width(place)} & {label, f"{tensor}:{axis}", f"{tensor}:{label}", f"{tensor}[{axis}]"}
        ]
        if not chosen:
            listed = ", ".join(f"{tensor}:{axis} ({label or 'unnamed'})" for tensor, axis, label in axes[:24])
            raise InputError(f"--rename {text}: '{place}' is not an open axis. The open axes: {listed or 'none'}")
        renames.update(dict.fromkeys(chosen, new))
    return renames


def rename(model: Model, renames: Renames) -> Model:
    """A name that now means fewer axes than before is erased from the inner tensors, where it may be the wrong one."""
    doubtful = {label for tensor, axis, label in _open_axes(model) if (tensor, axis) in renames}
    proto = model.copy_proto()
    for value in (*proto.graph.input, *proto.graph.output):
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if (value.name, axis) in renames:
                dim.dim_param = renames[value.name, axis]
    for graph in protos.all_graphs(proto.graph):
        for value in (*graph.value_info, *(() if graph is proto.graph else (*graph.input, *graph.output))):
            for dim in value.type.tensor_type.shape.dim:
                if dim.dim_param in doubtful:
                    dim.ClearField("dim_param")
    return model.derive(proto)


def _open_axes(model: Model) -> list[tuple[str, int, str | None]]:
    values: list[ValueInfoProto] = [*model.inputs.values(), *model.proto.graph.output]
    specs = {value.name: tensors.declared_spec(value.type) for value in values}
    return [
        (name, axis, size)
        for name, spec in specs.items()
        for axis, size in enumerate(spec.shape or () if spec else ())
        if not isinstance(size, int)
    ]
