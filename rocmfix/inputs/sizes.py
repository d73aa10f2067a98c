"""Works out each input's shape from what the user gave, and which dimensions stay open."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from rocmfix.errors import InputError
from rocmfix.findings import Dim
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Spec, shape_text
from rocmfix.inputs.mask_lengths import MaskLength, mask_lengths
from rocmfix.inputs.phrases import did_you_mean, some_of
from rocmfix.inputs.ranges import Extent, Extents, Place, Range, Ranges, Span, lower, upper

Shapes = dict[str, tuple[int, ...]]
_Stated = dict[str, list[Dim | Span]]

_MAX_SIZE = 2**31 - 1
_BATCH_NAME = re.compile(r"batch|^(n|b|bs|bsz)$", re.IGNORECASE)
_LENGTH_NAME = re.compile(r"seq|len|time|frame|token|sample|height|width|point|^[thwl]$", re.IGNORECASE)


@dataclass(frozen=True)
class OpenAxis:
    input: str
    axis: int | None
    """None where even the input's rank is unknown."""
    name: str | None
    is_batch: bool

    def __str__(self) -> str:
        if self.axis is None:
            return f"the whole shape of '{self.input}'"
        return f"axis {self.axis} of '{self.input}'" + (f" ('{self.name}')" if self.name else "")


@dataclass(frozen=True)
class Sizes:
    specs: dict[str, Spec]
    """Each input, with what was given filled in. An axis that has a range has its upper size."""
    spans: dict[Place, Span]
    open_axes: tuple[OpenAxis, ...]
    clashes: dict[str, dict[str, Extent]]
    """For a dimension name that was given different sizes: its size at each place."""
    named: dict[str, Extent]
    """The sizes that the user gave by name."""
    masks: dict[Place, MaskLength]
    """The axes that are as long as the past plus the new tokens. They are never open by themselves."""

    @property
    def is_open(self) -> bool:
        """Whether any size but a batch size is still open."""
        return any(not axis.is_batch for axis in self.open_axes)

    @property
    def known(self) -> Shapes:
        """With ranges these are the buffers, which a cache and its new tokens cannot both fill."""
        return {name: spec.dims for name, spec in self.specs.items() if spec.dims is not None}

    @property
    def extents(self) -> Extents:
        """The known shapes as the user states them."""
        return self.with_spans(self.known)

    @property
    def sample_specs(self) -> dict[str, Spec]:
        """A sample may have any size in a range."""
        specs = dict(self.specs)
        for (name, axis), span in self.spans.items():
            dtype, shape = specs[name].dtype, specs[name].shape or ()
            specs[name] = Spec(dtype, (*shape[:axis], str(span), *shape[axis + 1 :]))
        return specs

    def with_spans(self, shapes: Shapes) -> Extents:
        return {
            name: tuple(self.spans.get((name, axis), size) for axis, size in enumerate(shape))
            for name, shape in shapes.items()
        }

    def ranges(self, model: Model) -> Ranges:
        """Axes vary together where the model gives them one name."""
        places: dict[tuple[str, Span], list[Place]] = defaultdict(list)
        for (name, axis), span in self.spans.items():
            declared = model.input_specs[name].shape
            label = declared[axis] if declared else None
            places[label if isinstance(label, str) else f"{name}[{axis}]", span].append((name, axis))
        ranges = [Range(label, span.low, span.high, span.step, tuple(at)) for (label, span), at in places.items()]
        by_place = {place: each for each in ranges for place in each.places}

        def with_terms(each: Range) -> Range:
            if (mask := self.masks.get(each.places[0])) is None:
                return each
            terms = (by_place.get(place) or self.filled()[place[0]][place[1]] for place in (mask.past, mask.new))
            return replace(each, sum_of=tuple(terms))

        return tuple(map(with_terms, ranges))

    def filled(self, sizes: Mapping[OpenAxis, int] | None = None) -> Shapes:
        """The largest shapes that can occur together, with 1 for what is still open, as MIGraphX has it."""
        chosen = {(each.input, each.axis or 0): size for each, size in (sizes or {}).items()}
        for place, mask in self.masks.items():
            if place in self.spans:
                chosen |= self._filling(mask, self.spans[place].high)
        return self.at(chosen)

    def at(self, chosen: Mapping[Place, int]) -> Shapes:
        """Every shape, with these sizes. The other axes have their upper size or 1, and each mask its length."""
        shapes = {
            name: [size if isinstance(size, int) else 1 for size in ((None,) if spec.shape is None else spec.shape)]
            for name, spec in self.specs.items()
        }
        for (name, axis), size in chosen.items():
            shapes[name][axis] = size
        for (name, axis), mask in self.masks.items():
            shapes[name][axis] = sum(shapes[term][at] for term, at in (mask.past, mask.new))
        return {name: tuple(shape) for name, shape in shapes.items()}

    def _filling(self, mask: MaskLength, room: int) -> dict[Place, int]:
        """The most new tokens that fit, and then the longest past. Axes with equal spans go along."""
        chosen: dict[Place, int] = {}
        past, new = (self.spans.get(place) or self.at({})[place[0]][place[1]] for place in (mask.past, mask.new))
        new_size = _largest(new, room - lower(past))
        for extent, size in ((new, new_size), (past, _largest(past, room - new_size))):
            chosen |= {place: size for place, span in self.spans.items() if span == extent and place not in self.masks}
        return chosen


def _largest(extent: Extent, most: int) -> int:
    if isinstance(extent, int):
        return extent
    return max(range(extent.low, min(extent.high, most) + 1, extent.step)[-1:], default=extent.low)


def describe_inputs(model: Model) -> str:
    listed = (f"{name} {model.input_specs.get(name, '(not a tensor)')}" for name in model.inputs)
    return "The model's inputs: " + (some_of(listed) or "none")


def check_input_name(model: Model, name: str, flag: str) -> None:
    if name not in model.input_specs:
        hint = did_you_mean(name, model.input_specs)
        raise InputError(f"{flag}: the model has no tensor input '{name}'{hint}. {describe_inputs(model)}")


def resolve(model: Model, shapes: Extents, dims: Mapping[str, Extent], *, carry: bool = True) -> Sizes:
    """A size that is carried from another input gives way. A shape and a named size must agree."""
    declared = model.input_specs
    _check_dims(model, dims)
    given = named_axes(model, shapes)
    for label, size in dims.items():
        refuse_conflict(label, [size], given.get(label, {}))
    clashes = {label: places for label, places in given.items() if len(set(places.values())) > 1}
    agreed = {label: next(iter(places.values())) for label, places in given.items() if label not in clashes}
    carried = agreed if carry else {}
    stated: _Stated = {
        name: list(shapes.get(name) or _named(spec.shape or (), {**carried, **dims})) for name, spec in declared.items()
    }
    masks = _derive_masks(model, stated)
    specs: dict[str, Spec] = {}
    spans: dict[Place, Span] = {}
    for name, shape in stated.items():
        has_rank = name in shapes or declared[name].shape is not None
        specs[name] = Spec(declared[name].dtype, tuple(map(_upper_or_open, shape)) if has_rank else None)
        spans |= {(name, axis): size for axis, size in enumerate(shape) if isinstance(size, Span)}
    open_axes = (each for each in _open_axes(specs, declared) if (each.input, each.axis) not in masks)
    return Sizes(specs, spans, tuple(open_axes), clashes, dict(dims), masks)


def _derive_masks(model: Model, stated: _Stated) -> dict[Place, MaskLength]:
    """Writes each mask's length into `stated`. A mask is left out if the user gave it a length that is no such sum."""
    masks = {}
    for (name, axis), mask in mask_lengths(model).items():
        own, past, new = (stated[each][at] for each, at in ((name, axis), mask.past, mask.new))
        is_stated = isinstance(own, int) or (isinstance(own, Span) and not own.is_derived)
        if not isinstance(past, Extent) or not isinstance(new, Extent):
            if not isinstance(own, Extent):
                masks[name, axis] = mask
            continue
        low, high = lower(past) + lower(new), upper(past) + upper(new)
        if isinstance(own, Span) and is_stated:
            if low <= own.high and own.low <= high:
                masks[name, axis] = mask
            continue
        # The upper end of a cache's range counts the new positions too.
        room = past.high if isinstance(past, Span) else high
        if room < low:
            raise InputError(f"a cache of {past} has no room for {lower(new)} new positions; its upper end counts them")
        # One length that the ranges outgrow is a sample's. Any other that is no sum is a mask with spare room.
        if isinstance(own, int) and (own != low if low == room else own >= room):
            continue
        stated[name][axis] = room if low == room else Span(low, room, is_derived=True)
        masks[name, axis] = mask
    return masks


def _named(shape: tuple[Dim, ...], named: Mapping[str, Extent]) -> tuple[Dim | Span, ...]:
    return tuple(named.get(size, size) if isinstance(size, str) else size for size in shape)


def _upper_or_open(size: Dim | Span) -> Dim:
    return size.high if isinstance(size, Span) else size


def named_axes(model: Model, shapes: Extents) -> dict[str, dict[str, Extent]]:
    """For each dimension name, the size that the shapes give it at each place."""
    given: dict[str, dict[str, Extent]] = defaultdict(dict)
    for name, shape in shapes.items():
        _check_shape(model, name, shape)
        for axis, (label, size) in enumerate(zip(model.input_specs[name].shape or (), shape, strict=False)):
            if isinstance(label, str):
                given[label][f"{name}[{axis}]"] = size
    return dict(given)


def with_named(model: Model, shapes: Extents, named: Mapping[str, Extent]) -> Extents:
    """The shapes, with these sizes on the axes that have these names."""
    return {
        name: tuple(
            named.get(label, size) if isinstance(label, str) else size
            for label, size in zip(model.input_specs[name].shape or shape, shape, strict=True)
        )
        for name, shape in shapes.items()
    }


def refuse_conflict(label: str, named: Sequence[Extent], places: Mapping[str, Extent], file: str | None = None) -> None:
    """`file` is the shapes file, if the named sizes come from there."""
    for place, size in places.items():
        if any(each != size for each in named):
            stated = f"{label}={','.join(map(str, named))}"
            source = f"{file} has {stated}" if file else f"--dim {stated} sets every axis named '{label}'"
            raise InputError(
                f"the sizes conflict: {source}, but a shape gives {place} the size {size}; keep one of them"
            )


def bind(model: Model, shapes: Mapping[str, tuple[Dim, ...] | None]) -> Model:
    """The model with these input shapes written in. It is still the file's graph, given shape overrides."""
    changed = {name: shape for name, shape in shapes.items() if model.input_specs[name].shape != shape}
    if not changed:
        return model
    proto = model.copy_proto()
    for value in proto.graph.input:
        if value.name in changed:
            spec = Spec(model.input_specs[value.name].dtype, changed[value.name])
            value.type.CopyFrom(spec.value_info(value.name).type)
    return replace(model, proto=proto)


def _check_dims(model: Model, dims: Mapping[str, Extent]) -> None:
    shapes = (spec.shape or () for spec in model.input_specs.values())
    names = dict.fromkeys(size for shape in shapes for size in shape if isinstance(size, str))
    for name, size in dims.items():
        if name not in names:
            known = f"Its named dimensions: {some_of(map(repr, names), 8) or 'none; use --shape'}"
            if any(re.search(r"\.size\d+$", each) for each in model.inputs):
                known = "It is bounded already, so give the original. `deploy` has --fp16 too"
            raise InputError(f"--dim: the model has no dimension '{name}'. {known}. {describe_inputs(model)}")
        _check_size(size, f"--dim {name}")


def _check_shape(model: Model, name: str, shape: tuple[Extent, ...]) -> None:
    check_input_name(model, name, "--shape")
    declared, subject = model.input_specs[name].shape, f"--shape {name}={','.join(map(str, shape))}"
    for size in shape:
        _check_size(size, subject)
    if declared is None:
        return
    if len(declared) != len(shape):
        raise InputError(f"{subject}: '{name}' has rank {len(declared)}, not {len(shape)}. {describe_inputs(model)}")
    for axis, (fixed, size) in enumerate(zip(declared, shape, strict=True)):
        # Some exporters write 0 for an open size.
        if isinstance(fixed, int) and fixed not in (size, 0):
            raise InputError(f"{subject}: axis {axis} of '{name}' is fixed at {fixed}, in {shape_text(declared)}")


def _check_size(size: Extent, subject: str) -> None:
    if not 0 <= upper(size) <= _MAX_SIZE:
        raise InputError(f"{subject}: {size} cannot be a size; give a whole number from 1 to {_MAX_SIZE}")


def _open_axes(specs: dict[str, Spec], declared: dict[str, Spec]) -> Iterator[OpenAxis]:
    shapes = [spec.shape for spec in declared.values() if spec.shape and len(spec.shape) > 1]
    leading, inner = {shape[0] for shape in shapes}, {size for shape in shapes for size in shape[1:]}
    for name, spec in specs.items():
        if spec.shape is None:
            yield OpenAxis(name, None, None, is_batch=False)
            continue
        for axis, size in enumerate(spec.shape):
            if not isinstance(size, int):
                yield OpenAxis(name, axis, size, _is_batch(spec.shape, axis, leading, inner))


def _is_batch(shape: tuple[Dim, ...], axis: int, leading: set[Dim], inner: set[Dim]) -> bool:
    """`leading` and `inner` are what the inputs of rank 2 or more have on their first axis, and on the others."""
    label = shape[axis]
    if isinstance(label, str):
        is_length = label in inner or bool(_LENGTH_NAME.search(label))
        return bool(_BATCH_NAME.search(label)) or (axis == 0 and label in leading and not is_length)
    if None not in leading:
        return False
    return len(shape) > 1 if axis == 0 else axis == 1 and _is_state(shape)


def _is_state(shape: tuple[Dim, ...]) -> bool:
    """A recurrent state is [layers, batch, features]."""
    return len(shape) == 3 and isinstance(shape[0], int) and isinstance(shape[2], int)
