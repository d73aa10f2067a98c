"""The choice as a whole: the sizes, the reason for each, and the flags that say the same."""

from dataclasses import dataclass, replace
from pathlib import Path

from rocmfix.findings import ChosenSize, ChosenSizes
from rocmfix.graph.model import Model
from rocmfix.inputs import sizes
from rocmfix.inputs.choice import data_lengths
from rocmfix.inputs.choice.dimensions import Role
from rocmfix.inputs.choice.extents import Reasoned, choose_extents
from rocmfix.inputs.choice.hints import Hint, read_hints
from rocmfix.inputs.choice.probes import Attempt, SizeProber
from rocmfix.inputs.choice.working import as_text_line, find_working_sizes
from rocmfix.inputs.command_line import dim_flags, join, shape_flags, size_flags
from rocmfix.inputs.ranges import Extent, Extents, Place
from rocmfix.inputs.request import IN_MEMORY, Request
from rocmfix.inputs.sizes import Shapes
from rocmfix.runners.reference.reference import Reference

_PYRAMID = "each input is half as large as the one beside it"


@dataclass(frozen=True)
class Choice:
    """`shapes`, `dims` and `max_length` are what the flags add to the user's own."""

    usual: Shapes
    """One realistic shape for each input, at which the reference has run the model."""
    usual_flags: tuple[str, ...]
    shapes: Extents
    dims: dict[str, Extent]
    max_length: int | None
    reasons: tuple[ChosenSize, ...]
    names_lie: bool
    """Axes of one name need different sizes."""

    @property
    def flags(self) -> list[str]:
        bound = ["--max-length", str(self.max_length)] if self.max_length else []
        return [*dim_flags(self.dims), *shape_flags(self.shapes), *bound]

    @property
    def reported(self) -> ChosenSizes:
        return ChosenSizes(sizes=self.reasons, flags=join(self.flags))

    def applied_to(self, request: Request) -> Request:
        stated, settings = request.sizes, request.settings
        return replace(
            request,
            sizes=sizes.resolve(request.model, {**stated.extents, **self.shapes}, {**stated.named, **self.dims}),
            settings=replace(settings, max_length=self.max_length or settings.max_length),
        )


def usual_shapes(request: Request, reference: Reference) -> Shapes | None:
    """None if the model ran at none of the sizes that were tried."""
    prober = SizeProber(request, reference)
    found = find_working_sizes(prober, _hints(request))
    return (as_text_line(prober, found) or found).shapes if found else None


def choose_sizes(request: Request, reference: Reference) -> Choice | None:
    """None as for `usual_shapes`, and where an input has not even a rank."""
    if any(axis.axis is None for axis in request.sizes.open_axes):
        return None
    prober, hints = SizeProber(request, reference), _hints(request)
    if (usual := find_working_sizes(prober, hints)) is None:
        return None
    if any(len({usual.point[place] for place in each.places}) > 1 for each in prober.dimensions):
        levels = {place: Reasoned(size, _PYRAMID) for place, size in usual.point.items()}
        return _choice(request, usual, levels, None, names_lie=True)
    text_line = as_text_line(prober, usual)
    usual = text_line or usual
    chosen, largest = choose_extents(prober, usual, hints, is_text_line=text_line is not None)
    fixed = {each: Reasoned(each.size_in(usual.point), _why_fixed(each.role)) for each in prober.open(*Role)}
    by_place = {place: reasoned for each, reasoned in (fixed | chosen).items() for place in each.places}
    max_length = None if request.settings.max_length else data_lengths.needed_bound(largest)
    return _choice(request, usual, by_place, max_length, names_lie=False)


def _hints(request: Request) -> dict[Role, Hint]:
    return read_hints(request.model, None if request.info.path == IN_MEMORY else Path(request.info.path))


def _why_fixed(role: Role) -> str:
    if role in (Role.CHANNELS, Role.FEATURES):
        return f"{role.value}, at a size that the model takes"
    return f"{role.value}, which the model fixes"


def _choice(
    request: Request, usual: Attempt, chosen: dict[Place, Reasoned], max_length: int | None, *, names_lie: bool
) -> Choice:
    """A dimension goes by its name where it can. One input alone is easier to read as a shape."""
    axes = {axis: chosen[axis.input, axis.axis or 0] for axis in request.sizes.open_axes}
    inputs = dict.fromkeys(axis.input for axis in axes)
    is_alone = len(request.model.inputs) == 1 and len(axes) > 1 and len(request.profiles) == 1
    unnamed = {axis.input for axis in axes if not axis.name or axis.name in request.sizes.clashes}
    shaped = [name for name in inputs if names_lie or is_alone or name in unnamed]
    shapes = {name: _shape(request, name, chosen) for name in shaped}
    dims = {axis.name: each.extent for axis, each in axes.items() if axis.name and axis.input not in shapes}
    reasons = dict.fromkeys(
        ChosenSize(
            name=_label(request.model, axis.input, axis.axis or 0, shapes), size=str(each.extent), reason=each.reason
        )
        for axis, each in axes.items()
    )
    if max_length:
        reasons[ChosenSize(name="--max-length", size=str(max_length), reason="room for a length that data decides")] = (
            None
        )
    usual_flags = size_flags(request.model, {name: usual.shapes[name] for name in inputs}, {})
    return Choice(usual.shapes, usual_flags, shapes, dims, max_length, tuple(reasons), names_lie)


def _shape(request: Request, name: str, chosen: dict[Place, Reasoned]) -> tuple[Extent, ...]:
    stated = request.sizes
    return tuple(
        stated.spans.get((name, axis), size) if isinstance(size, int) else chosen[name, axis].extent
        for axis, size in enumerate(stated.specs[name].shape or ())
    )


def _label(model: Model, name: str, axis: int, shapes: Extents) -> str:
    return f"{name}[{axis}]" if name in shapes else str((model.input_specs[name].shape or ())[axis])
