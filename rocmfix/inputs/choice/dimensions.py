"""What each open axis stands for, by its name, its place and its input's type."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum

from rocmfix.graph import protos, tensors
from rocmfix.graph.model import Model
from rocmfix.inputs import sizes
from rocmfix.inputs.mask_lengths import mask_lengths
from rocmfix.inputs.ranges import Extent, Place
from rocmfix.inputs.sizes import OpenAxis, Sizes

AxisSizes = dict[Place, int]


class Role(Enum):
    """Each with the words for it. Where the axes of one name seem to differ in role, the earliest here counts."""

    BATCH = "a batch"
    SOURCE = "the length of the encoder's states"
    CACHE = "a cache"
    MASK = "the cache plus the new tokens"
    CHANNELS = "an image's channels"
    HEIGHT = "an image's height"
    WIDTH = "an image's width"
    SIDE = "a side of a volume"
    FEATURES = "a number of features"
    SOUND = "samples of sound"
    LENGTH = "a length"
    FRAMES = "a number of frames"
    TOKENS = "the new tokens"


_OF_AN_ENCODER = re.compile(r"encoder_(hidden|attention|out)|[._]encoder[._]|cross", re.IGNORECASE)
_OF_A_CACHE = re.compile(r"past|cache", re.IGNORECASE)
_ROLES_BY_NAME = {
    r"height": Role.HEIGHT,
    r"width": Role.WIDTH,
    r"channels?$": Role.CHANNELS,
    r"(feature|hidden|head|embed|embedding)_?(size|dim)$|cache_dim$|features$|heads$|mels$|bins$": Role.FEATURES,
}
_ONE_IN_A_MODEL = (Role.BATCH, Role.SOURCE, Role.CACHE, Role.MASK, Role.TOKENS)


@dataclass(frozen=True)
class Dimension:
    """Axes that get one size."""

    role: Role
    axes: tuple[OpenAxis, ...]
    stated: Extent | None = None
    """What the user gave."""

    @property
    def places(self) -> list[Place]:
        return [(each.input, each.axis or 0) for each in self.axes]

    def size_in(self, point: AxisSizes) -> int:
        return point[self.places[0]]


def resized(point: AxisSizes, changes: Mapping[Dimension, int]) -> AxisSizes:
    return point | {place: size for dimension, size in changes.items() for place in dimension.places}


def joined(dimensions: Iterable[Dimension]) -> Dimension:
    first, *others = dimensions
    return Dimension(first.role, (*first.axes, *(axis for each in others for axis in each.axes)))


def find_dimensions(model: Model, stated: Sizes) -> list[Dimension]:
    """Of all that the file leaves open, whether the user gave it a size or not."""
    axes = [axis for axis in sizes.resolve(model, {}, {}).open_axes if axis.axis is not None]
    for name, axis in mask_lengths(model):
        label = (model.input_specs[name].shape or ())[axis]
        axes.append(OpenAxis(name, axis, label if isinstance(label, str) else None, is_batch=False))
    roles = _roles(model, axes)
    groups = defaultdict(list)
    for each in axes:
        role = roles[each]
        groups[role, None if role in _ONE_IN_A_MODEL else each.name or each, _extent(stated, each)].append(each)
    return [Dimension(role, tuple(members), extent) for (role, _, extent), members in groups.items()]


def _extent(stated: Sizes, axis: OpenAxis) -> Extent | None:
    size = (stated.specs[axis.input].shape or ())[axis.axis or 0]
    return stated.spans.get((axis.input, axis.axis or 0), size) if isinstance(size, int) else None


def _roles(model: Model, axes: list[OpenAxis]) -> dict[OpenAxis, Role]:
    seeming = defaultdict(set)
    for axis in axes:
        seeming[axis.name or axis].add(_role(model, axis))
    roles = {axis: next(role for role in Role if role in seeming[axis.name or axis]) for axis in axes}
    if Role.CACHE in roles.values():
        lengths = [axis for axis in axes if roles[axis] in (Role.LENGTH, Role.FRAMES)]
        fed = {axis.name for axis in lengths if axis.name and "mask" not in axis.input}
        roles |= {axis: Role.TOKENS if axis.name in fed or "mask" not in axis.input else Role.MASK for axis in lengths}
    return roles


def _role(model: Model, axis: OpenAxis) -> Role:
    spec, position = model.input_specs[axis.input], axis.axis or 0
    rank, masks = len(spec.shape or ()), mask_lengths(model)
    if axis.is_batch:
        return Role.BATCH
    if (axis.input, position) in masks:
        return Role.MASK
    if named := next((role for name, role in _ROLES_BY_NAME.items() if re.search(name, axis.name or "", re.I)), None):
        return named
    if _OF_AN_ENCODER.search(axis.input):
        return Role.SOURCE
    is_appended_to = any(each.past == (axis.input, position) for each in masks.values())
    if is_appended_to or (rank > 2 and _OF_A_CACHE.search(f"{axis.input} {axis.name}")):
        return Role.CACHE
    return _role_by_layout(model, axis) if tensors.is_float(spec.dtype) or rank > 3 else Role.LENGTH


def _role_by_layout(model: Model, axis: OpenAxis) -> Role:
    shape, position = model.input_specs[axis.input].shape or (), axis.axis or 0
    if len(shape) > 4:
        return Role.CHANNELS if position == 1 else Role.SIDE
    if len(shape) == 4:
        if shape[3] in (1, 3, 4) and not isinstance(shape[1], int):
            return (Role.LENGTH, Role.HEIGHT, Role.WIDTH, Role.CHANNELS)[position]
        if isinstance(shape[1], int) or not isinstance(shape[3], int):
            return (Role.LENGTH, Role.CHANNELS, Role.HEIGHT, Role.WIDTH)[position]
    is_one_row = position == len(shape) - 1 and all(size == 1 for size in shape[1:-1])
    if is_one_row and any(node.op_type in ("Conv", "STFT") for node in protos.all_nodes(model.proto.graph)):
        return Role.SOUND
    return Role.FRAMES if len(shape) == 3 else Role.LENGTH
