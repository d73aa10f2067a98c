"""A model together with what the user said of its inputs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from onnx import ModelProto

from rocmfix.errors import InputError
from rocmfix.findings import ChosenSizes, ModelInfo
from rocmfix.graph import shelf, tensors
from rocmfix.graph.describe import model_info
from rocmfix.graph.load import ModelSource, external_files, load, parked
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds, Spec
from rocmfix.inputs import input_files, ranges, samples, sizes
from rocmfix.inputs.flags import texts
from rocmfix.inputs.given import read_given
from rocmfix.inputs.phrases import did_you_mean
from rocmfix.inputs.sample_sizes import fits
from rocmfix.inputs.settings import Settings
from rocmfix.inputs.sizes import Shapes, Sizes
from rocmfix.rules import registry
from rocmfix.runners.migraphx import releases

IN_MEMORY = "<model in memory>"


@dataclass(frozen=True)
class Request:
    settings: Settings
    model: Model
    info: ModelInfo
    sizes: Sizes
    given: Feeds
    """The user's first sample. A value of rank 0 fills its input."""
    release: str | None
    ignored: frozenset[str]
    size_flags: tuple[str, ...] | None = None
    """Set once `model` is the bounded model: the flags that give the original's sizes."""
    notes: tuple[str, ...] = ()
    """What every report says of how the options were taken."""
    profiles: tuple[Mapping[str, ranges.Extent], ...] = ({},)
    """For `deploy`: each profile's own ranges by their names, the smallest profile first."""
    more_given: Mapping[int, Feeds] = field(default_factory=dict)
    """The user's other samples, by their numbers."""
    chosen_sizes: ChosenSizes | None = None
    """For the sizes that the user left open: what `deploy` chose, or what `check` suggests."""

    @cached_property
    def ranges(self) -> ranges.Ranges:
        return self.sizes.ranges(self.model)

    @property
    def is_bounding(self) -> bool:
        """Whether the user asks for a bounded model, and `model` is not that one yet."""
        return self.size_flags is None and (bool(self.ranges) or self.settings.max_length is not None)

    def refuse_bounds(self, what: str) -> None:
        if self.is_bounding:
            raise InputError(f"{what} does not go with a range or --max-length; `freeze` the model with those first")

    @property
    def is_dynamic(self) -> bool:
        """Whether the file itself leaves any input size open."""
        return any(spec.dims is None for spec in self.model.input_specs.values())

    @property
    def protected(self) -> list[Path]:
        """The files that no output may replace."""
        settings = self.settings
        spelled = [texts(each) for each in (settings.inputs, settings.values) if not isinstance(each, Mapping)]
        inputs = [each.name for each in self.info.inputs]
        named = [path for each in spelled for path in input_files.places(each, inputs)]
        shapes_file = [Path(settings.shapes_file)] if settings.shapes_file else []
        named += [each for folder in named if os.path.isdir(folder) for each in folder.glob("*.npz")]
        return [Path(self.info.path), *external_files(self.model), *named, *shapes_file]

    def each_profile(self) -> list[Request]:
        """A request for each profile. All sizes must be known."""
        requests = []
        for profile in self.profiles:
            shapes = sizes.with_named(self.model, self.sizes.extents, profile)
            named = {name: profile.get(name, size) for name, size in self.sizes.named.items()}
            requests.append(replace(self, sizes=sizes.resolve(self.model, shapes, named), profiles=({},)))
        return requests

    def more_samples(self) -> dict[int, Feeds]:
        """Each of `more_given` that fits these sizes, with every input of this model."""
        found = {}
        for number, whole in self.more_given.items():
            given = {name: array for name, array in whole.items() if name in self.model.inputs}
            if not fits(given, self.sizes):
                continue
            own = {(name, axis): size for name, array in given.items() for axis, size in enumerate(array.shape)}
            carried = {
                place: own[at] for each in self.ranges for at in each.places if at in own for place in each.places
            }
            shapes = self.sizes.at(carried)
            if all(array.shape in ((), shapes[name]) for name, array in given.items()):
                found[number] = replace(self, given=given).sample(shapes, seed=number)
        return found

    def sample(self, shapes: Shapes, seed: int = 0, *, gentle: bool = False) -> Feeds:
        feeds = {}
        made_up = samples.generate(self.model, shapes, seed, gentle=gentle, skip=self.given)
        for name, shape in shapes.items():
            array = made_up[name] if name in made_up else self.given[name]
            if array.shape != shape:
                tensors.check_generated_size(f"the value of input '{name}'", Spec(array.dtype, shape))
            feeds[name] = array if array.shape == shape else samples.repeated(array, shape)
        return shelf.put_all(feeds)


def read_request(source: ModelSource, settings: Settings) -> Request:
    return request_for(source, read_model(source, settings), settings)


def read_model(source: ModelSource, settings: Settings) -> Model:
    settings.progress("reading the model")
    return parked(load(source))


def request_for(source: ModelSource, model: Model, settings: Settings) -> Request:
    ignored, release = read_codes(settings.ignore), releases.parse(settings.rocm) if settings.rocm else None
    info = model_info(model, IN_MEMORY if isinstance(source, ModelProto) else os.fspath(source))
    notes = releases.notes(release)
    given = read_given(model, settings, notes)
    model = replace(model, value_ranges=given.value_ranges) if given.value_ranges else model
    (_, first), *others = given.samples.items()
    return Request(
        settings, model, info, given.sizes, first, release, ignored, notes=tuple(notes), more_given=dict(others)
    )


def read_codes(codes: Sequence[str]) -> frozenset[str]:
    for code in texts(codes):
        if code not in registry.BY_CODE:
            hint = did_you_mean(code, registry.BY_CODE)
            raise InputError(f"--ignore: there is no rule {code!r}{hint}; `rocmfix explain` lists them")
    return frozenset(texts(codes))
