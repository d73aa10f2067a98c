"""A model together with what the user said of its inputs."""

from __future__ import annotations

import difflib
import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from rocmfix.errors import InputError
from rocmfix.findings import ModelInfo
from rocmfix.graph import stated_ranges, tensors
from rocmfix.graph.describe import model_info
from rocmfix.graph.interval import Interval
from rocmfix.graph.load import ModelSource, external_files, load
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Feeds, Spec
from rocmfix.inputs import input_files, input_fit, ranges, samples, shape_text, sizes
from rocmfix.inputs.settings import Assignments, Settings, texts
from rocmfix.inputs.sizes import Shapes, Sizes
from rocmfix.inputs.stated_sizes import read_sizes
from rocmfix.rules import registry
from rocmfix.rules.ranges import uses
from rocmfix.runners.migraphx import releases

IN_MEMORY = "<model in memory>"


@dataclass(frozen=True)
class Request:
    settings: Settings
    model: Model
    info: ModelInfo
    sizes: Sizes
    given: Feeds
    """The user's samples. A value of rank 0 fills its input."""
    release: str | None
    ignored: frozenset[str]
    size_flags: tuple[str, ...] | None = None
    """Set once `model` is the bounded model: the flags that give the original's sizes."""
    notes: tuple[str, ...] = ()
    """What every report says of how the options were taken."""
    profiles: tuple[Mapping[str, int], ...] = ({},)
    """For `deploy`: each profile's own ranges by their names, the smallest profile first."""

    @cached_property
    def ranges(self) -> ranges.Ranges:
        return ranges.ranges_in(self.sizes.specs, self.model.input_specs)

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
        named = [] if isinstance(settings.inputs, Mapping) else texts(settings.inputs)
        others = [*named, *(each.partition("=")[2] for each in named), settings.shapes_file]
        return [Path(self.info.path), *external_files(self.model), *(Path(each) for each in others if each)]

    def each_profile(self) -> list[Request]:
        """A request for each profile. All sizes must be known."""
        requests = []
        for profile in self.profiles:
            shapes = sizes.with_named(self.model, self.sizes.known, profile)
            named = {name: profile.get(name, size) for name, size in self.sizes.named.items()}
            requests.append(replace(self, sizes=sizes.resolve(self.model, shapes, named), profiles=({},)))
        return requests

    def sample(self, shapes: Shapes, seed: int = 0, *, gentle: bool = False) -> Feeds:
        feeds = {}
        made_up = samples.generate(self.model, shapes, seed, gentle=gentle, skip=self.given)
        for name, shape in shapes.items():
            array = made_up[name] if name in made_up else self.given[name]
            if array.shape != shape:
                tensors.check_generated_size(f"the value of input '{name}'", Spec(array.dtype, shape))
            feeds[name] = array if array.shape == shape else _repeated(array, shape)
        return feeds

    def with_all_sizes(self) -> Request:
        """For the commands that need every size: ask on a terminal, else refuse."""
        request = self
        while request.sizes.open_axes:
            axis, ask = request.sizes.open_axes[0], self.settings.ask
            if ask is None:
                raise InputError(_missing_sizes(request))
            shapes = request.sizes.known
            spec = request.sizes.specs[axis.input]
            answer = ask(f"Shape of input '{axis.input}' {tensors.shape_text(spec.shape)}, such as 1,3,224,224")
            shapes[axis.input] = next(iter(shape_text.parse_shapes([answer], [axis.input]).values()))
            request = replace(request, sizes=sizes.resolve(self.model, shapes, request.sizes.named))
        return request


def _repeated(array: Array, shape: tuple[int, ...]) -> Array:
    """One value fills its input. A sample is cut or repeated, for the other sizes of a range."""
    if not array.size:
        return np.zeros(shape, array.dtype)
    for axis in range(array.ndim):
        array = array.take(np.arange(shape[axis]), axis, mode="wrap")
    return np.array(np.broadcast_to(array, shape))


def read_request(source: ModelSource, settings: Settings) -> Request:
    return request_for(source, read_model(source, settings), settings)


def read_model(source: ModelSource, settings: Settings) -> Model:
    settings.progress("reading the model")
    return load(source)


def request_for(source: ModelSource, model: Model, settings: Settings) -> Request:
    ignored, release = read_codes(settings.ignore), releases.parse(settings.rocm) if settings.rocm else None
    info = model_info(model, IN_MEMORY if isinstance(source, ModelProto) else os.fspath(source))
    notes = releases.notes(release)
    value_ranges, values = input_files.parse_value_ranges(
        _spelled(model, settings.values, "--value"), model.input_specs
    )
    value_ranges = input_files.parse_value_ranges(stated_ranges.recorded(model), model.input_specs)[0] | value_ranges
    stated, given = _read_inputs(model, replace(settings, values=values), notes, value_ranges)
    _refuse_values_outside(given, value_ranges)
    value_ranges = _unlike_their_use(given) | value_ranges
    model = replace(model, value_ranges=value_ranges) if value_ranges else model
    return Request(settings, model, info, stated, given, release, ignored, notes=tuple(notes))


def _unlike_their_use(given: Feeds) -> dict[str, Interval]:
    """An input whose sample is no mask and no length can hold anything, however the graph uses it."""
    whole = {name: array for name, array in given.items() if array.dtype.kind in "iu"}
    unlike = (name for name, array in whole.items() if not Interval.of_array(array).is_within(uses.most_allowed(name)))
    return {name: Interval.of_type(whole[name].dtype) for name in unlike}


def _refuse_values_outside(given: Feeds, value_ranges: Mapping[str, Interval]) -> None:
    for name, stated in value_ranges.items():
        if name in given and given[name].size and not (seen := Interval.of_array(given[name])).is_within(stated):
            raise InputError(f"the sample for '{name}' holds {seen}, which is outside --value {name}={stated}")


def _read_inputs(model: Model, settings: Settings, notes: list[str], ranged: Collection[str]) -> tuple[Sizes, Feeds]:
    shapes, listed = read_sizes(model, settings)
    if several := next((name for name, each in listed.items() if len(each) > 1), None):
        raise InputError(f"--dim {several} has several sizes, and this command takes only one")
    dims = {name: size for name, (size,) in listed.items()}
    stated = sizes.resolve(model, shapes, dims, carry=False)
    _refuse_all_empty(model, stated)
    valued = [*ranged, *valued_inputs(settings.values, stated.specs)]
    given = read_samples(settings.inputs, ranges.opened(stated.specs), notes, valued)
    carried = sizes.resolve(model, shapes, dims).specs
    specs = ranges.opened(carried) | {name: tensors.spec_of(each) for name, each in given.items()}
    values = read_values(model, settings.values, specs, "--value")
    sized = {name: array for name, array in (given | values).items() if array.ndim or name not in values}
    shapes |= {name: ranges.with_ranges(name, array.shape, carried[name]) for name, array in sized.items()}
    return sizes.resolve(model, shapes, dims), given | values


def read_samples(
    inputs: Any, specs: Mapping[str, Spec], notes: list[str] | None = None, valued: Collection[str] = ()
) -> Feeds:
    """Arrays that match no input are named in `notes`. They are refused if an input has no sample and no value."""
    if not isinstance(inputs, Mapping):
        return input_files.read_inputs(texts(inputs), specs, notes, valued)
    spare = [str(name) for name in inputs if name not in specs]
    input_files.pass_over({"`inputs`": spare}, list(specs), [*inputs, *valued], notes)
    return {
        name: input_fit.fitted(np.asarray(inputs[name]), name, specs[name], "inputs")
        for name in inputs
        if name in specs
    }


def valued_inputs(values: Assignments, inputs: Collection[str]) -> list[str]:
    return list(values) if isinstance(values, Mapping) else input_files.named_inputs(texts(values), inputs)


def read_values(model: Model, values: Assignments, specs: Mapping[str, Spec], flag: str) -> Feeds:
    return input_files.parse_values(_spelled(model, values, flag), specs)


def _spelled(model: Model, values: Assignments, flag: str) -> list[str]:
    """As the flag takes them."""
    if not isinstance(values, Mapping):
        return texts(values)
    for name in values:
        sizes.check_input_name(model, name, flag)
    return [
        f"{name}={np.asarray(value).tolist()}".replace("True", "true").replace("False", "false")
        for name, value in values.items()
    ]


def read_codes(codes: Sequence[str]) -> frozenset[str]:
    for code in texts(codes):
        if code not in registry.BY_CODE:
            close = difflib.get_close_matches(code, registry.BY_CODE, 1)
            hint = f"did you mean {close[0]}?" if close else "`rocmfix explain` lists them"
            raise InputError(f"--ignore: there is no rule {code!r}; {hint}")
    return frozenset(texts(codes))


def _refuse_all_empty(model: Model, stated: Sizes) -> None:
    """An empty input is real where it joins others, as a cache does. Alone, it leaves nothing to compute."""
    emptied = [name for name, spec in stated.specs.items() if 0 in (spec.shape or ()) and model.input_specs[name].size]
    if emptied and not any(
        math.prod(size for size in spec.shape or () if isinstance(size, int)) for spec in stated.specs.values()
    ):
        raise InputError(
            f"a size of 0 leaves '{emptied[0]}' empty, with nothing to compute; use 1 or more in --shape or --dim"
        )


def _missing_sizes(request: Request) -> str:
    axes, specs = request.sizes.open_axes, request.sizes.specs
    flags = []
    for name in dict.fromkeys(axis.input for axis in axes):
        shape = specs[name].shape
        flags.append(f"--shape {name}=" + ",".join(str(n) if isinstance(n, int) else "N" for n in shape or (None,)))
    named = " ".join(f"--dim {name}=N" for name in dict.fromkeys(axis.name for axis in axes if axis.name))
    alternative = f", or {named}" if all(axis.name for axis in axes) else ""
    listed = ", ".join(map(str, axes[:8])) + (f" and {len(axes) - 8} more" if len(axes) > 8 else "")
    return (
        f"these sizes are still open: {listed}. Pass {' '.join(flags[:8])}{alternative}; `rocmfix check` suggests sizes"
    )
