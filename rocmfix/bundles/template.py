"""A piece with its values taken out, from which copies are made at other sizes and with other values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from onnx import AttributeProto, ModelProto, SparseTensorProto, TensorProto, ValueInfoProto

from rocmfix.bundles import structure, synthetic
from rocmfix.bundles.case import Case
from rocmfix.bundles.scratch import Scratch
from rocmfix.bundles.stored_values import Spelling, StoredValue, stored_values
from rocmfix.graph import protos, tensors
from rocmfix.graph.infer import Values
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array

MAX_BYTES = 32 << 20
"""Of one reproducer's constants and inputs."""
_COUNTING_ATTRIBUTES = ("group", "hidden_size", "K", "N", "split", "output_shape")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What a copy is made of."""

    sizes: Mapping[int, int] = field(default_factory=dict)
    """Each size becomes the same smaller one everywhere, so that broadcasts and products stay valid."""
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """Whole shapes, which take the place of the real ones before `sizes` applies."""
    free_reshapes: bool = False
    """Whether the largest entry of each Reshape's target becomes -1."""
    input_style: str = synthetic.PLAIN
    constant_style: str = synthetic.PLAIN
    seed: int = 0
    real: frozenset[int] = frozenset()
    """The slots that keep their values, beside the structural ones."""
    storage: str = "inline"
    """For what was external data: inline, padded or bare."""


@dataclass(frozen=True)
class Slot:
    """An input, or a stored constant."""

    name: str | None
    values: Array
    shape: tuple[int, ...]
    is_input: bool
    role: str | None
    is_structural: bool
    spelling: Spelling | None = None
    can_shrink: bool = True

    @cached_property
    def traits(self) -> synthetic.Traits:
        return synthetic.Traits.of(self.values)


class Template:
    def __init__(self, piece: Case, values: Values, scratch: Scratch) -> None:
        model, roles = piece.model, structure.roles(piece.model)
        self._piece, self._scratch = piece, scratch
        self._reshapes = {n.input[1] for n in model.nodes if n.op_type == "Reshape" and len(n.input) == 2}
        self.slots = [_constant_slot(model, stored, roles) for stored in stored_values(model.proto)]
        for name, array in piece.feeds.items():
            is_shape = name in roles and _is_shape_of_a_result(model, values, name, array)
            self.slots.append(Slot(name, array, array.shape, True, roles.get(name), is_shape))
        self._hollow = model.copy_proto()
        for stored in stored_values(self._hollow):
            if isinstance(stored.place, TensorProto) and stored.place.HasField("raw_data"):
                stored.place.raw_data = b""
        # Parsing afresh lets go of the weights, which protobuf keeps for as long as their message lives.
        self._hollow = ModelProto.FromString(self._hollow.SerializeToString())

    def shapes(self, recipe: Recipe) -> list[tuple[int, ...]]:
        return [
            tuple(recipe.sizes.get(size, size) for size in recipe.shapes.get(slot.name or "", slot.shape))
            if slot.can_shrink and not slot.is_structural
            else slot.shape
            for slot in self.slots
        ]

    def bytes_of(self, recipe: Recipe) -> int:
        rows = zip(self.slots, self.shapes(recipe), strict=True)
        return sum(math.prod(shape) * slot.values.itemsize for slot, shape in rows)

    def instantiate(self, recipe: Recipe) -> Case:
        proto, feeds, files = Model(self._hollow).copy_proto(), {}, dict[str, bytes]()
        places = stored_values(proto)
        for number, (slot, shape) in enumerate(zip(self.slots, self.shapes(recipe), strict=True)):
            array = self._values(number, shape, recipe)
            if slot.is_input:
                feeds[slot.name or ""] = array
                continue
            places[number].write(array)
            tensor = places[number].place
            if slot.spelling and recipe.storage != "inline" and isinstance(tensor, TensorProto):
                name = f"tensor_{len(files)}.data"
                files[name] = slot.spelling.move_out(tensor, name, padded=recipe.storage == "padded")
        _resize_declarations(proto, feeds, recipe)
        model = Model(proto, self._scratch.folder(files)) if files else Model(proto)
        return Case(model, feeds, self._piece.blamed, files)

    def _values(self, number: int, shape: tuple[int, ...], recipe: Recipe) -> Array:
        slot = self.slots[number]
        if slot.is_structural:
            return self._resized(slot, recipe)
        if number in recipe.real:
            if slot.values.shape != slot.shape:
                return np.resize(slot.values, shape)
            return np.array(slot.values[tuple(slice(size) for size in shape)], slot.values.dtype, order="C")
        style = recipe.input_style if slot.is_input else recipe.constant_style
        if slot.role and style in synthetic.EXTREME:
            # A huge size or count would only exhaust the memory.
            style = synthetic.PLAIN
        return synthetic.make(slot.traits, shape, style, (recipe.seed, number))

    def _resized(self, slot: Slot, recipe: Recipe) -> Array:
        array = np.array(slot.values)
        if slot.role not in structure.SIZE_ROLES or array.dtype.kind not in "iu":
            return array
        sizes = [recipe.sizes.get(size, size) for size in array.reshape(-1).tolist()]
        if recipe.free_reshapes and slot.name in self._reshapes and sizes and min(sizes) > 0:
            sizes[int(array.argmax())] = -1
        return np.array(sizes).astype(array.dtype).reshape(array.shape)


def _constant_slot(model: Model, stored: StoredValue, roles: dict[str, str]) -> Slot:
    place, array, role = stored.place, stored.read(model.folder), roles.get(stored.name or "")
    if isinstance(place, SparseTensorProto) and role and math.prod(stored.shape) <= structure.LARGEST:
        array = tensors.to_array(place, model.folder)
    is_structural = array.shape == stored.shape and structure.is_structural(role, array)
    spelling = Spelling.of(place) if isinstance(place, TensorProto) and tensors.is_external(place) else None
    can_shrink = not (isinstance(place, AttributeProto) and stored.name is None and array.size <= structure.LARGEST)
    return Slot(stored.name, array, stored.shape, False, role, is_structural, spelling, can_shrink)


def _is_shape_of_a_result(model: Model, values: Values, name: str, array: Array) -> bool:
    """Such an input only repeats a shape, and shapes are in the report anyway."""
    results = (values.spec(each) for index in model.consumers.get(name, ()) for each in model.writes[index][:1])
    return array.ndim == 1 and array.dtype.kind == "i" and any(s and s.dims == tuple(array.tolist()) for s in results)


def _resize_declarations(proto: ModelProto, feeds: Mapping[str, Array], recipe: Recipe) -> None:
    main, *bodies = protos.all_graphs(proto.graph)
    for value in main.input:
        if value.name in feeds:
            value.CopyFrom(tensors.spec_of(feeds[value.name]).value_info(value.name))
    for value in main.output:
        _forget_sizes(value)
    for body in bodies:
        del body.value_info[:]
        for dim in (dim for value in (*body.input, *body.output) for dim in value.type.tensor_type.shape.dim):
            if dim.dim_value in recipe.sizes:
                dim.dim_value = recipe.sizes[dim.dim_value]
    for attribute in (each for node in protos.all_nodes(main) for each in node.attribute):
        if attribute.name in _COUNTING_ATTRIBUTES:
            attribute.ints[:] = [recipe.sizes.get(size, size) for size in attribute.ints]
            if attribute.i in recipe.sizes:
                attribute.i = recipe.sizes[attribute.i]


def _forget_sizes(value: ValueInfoProto) -> None:
    for dim in value.type.tensor_type.shape.dim:
        dim.Clear()
