"""The samples and the values that the user gave, and the sizes that follow from them."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rocmfix.errors import InputError
from rocmfix.graph import stated_ranges, tensors
from rocmfix.graph.interval import Interval
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds, Spec
from rocmfix.inputs import input_files, input_fit, sizes
from rocmfix.inputs.command_line import join, size_flags
from rocmfix.inputs.flags import texts
from rocmfix.inputs.phrases import some_of
from rocmfix.inputs.sample_sizes import covering, fits
from rocmfix.inputs.settings import Assignments, Settings
from rocmfix.inputs.sizes import Shapes, Sizes
from rocmfix.inputs.stated_sizes import read_sizes
from rocmfix.rules.ranges import uses


@dataclass(frozen=True)
class Given:
    sizes: Sizes
    samples: dict[int, Feeds]
    """Those that fit the sizes, by their numbers. There is at least one, though it may hold no input."""
    value_ranges: dict[str, Interval]


def read_given(model: Model, settings: Settings, notes: list[str]) -> Given:
    specs = model.input_specs
    value_ranges, values = input_files.parse_value_ranges(_spelled(model, settings.values, "--value"), specs)
    value_ranges = input_files.parse_value_ranges(stated_ranges.recorded(model), specs)[0] | value_ranges
    stated, samples = _read_inputs(model, replace(settings, values=values), notes, value_ranges)
    unlike: dict[str, Interval] = {}
    for each in samples.values():
        _refuse_values_outside(each, value_ranges)
        unlike |= _unlike_their_use(each)
    return Given(stated, samples, unlike | value_ranges)


def _unlike_their_use(given: Feeds) -> dict[str, Interval]:
    """An input whose sample is no mask and no length can hold anything, however the graph uses it."""
    whole = {name: array for name, array in given.items() if array.dtype.kind in "iu"}
    unlike = (name for name, array in whole.items() if not Interval.of_array(array).is_within(uses.most_allowed(name)))
    return {name: Interval.of_type(whole[name].dtype) for name in unlike}


def _refuse_values_outside(given: Feeds, value_ranges: Mapping[str, Interval]) -> None:
    for name, stated in value_ranges.items():
        if name in given and given[name].size and not (seen := Interval.of_array(given[name])).is_within(stated):
            raise InputError(f"the sample for '{name}' holds {seen}, which is outside --value {name}={stated}")


def _read_inputs(
    model: Model, settings: Settings, notes: list[str], ranged: Collection[str]
) -> tuple[Sizes, dict[int, Feeds]]:
    shapes, listed = read_sizes(model, settings)
    if several := next((name for name, each in listed.items() if len(each) > 1), None):
        raise InputError(f"--dim {several} has several sizes, and this command takes only one")
    dims = {name: size for name, (size,) in listed.items()}
    stated, carried = sizes.resolve(model, shapes, dims, carry=False), sizes.resolve(model, shapes, dims)
    _refuse_all_empty(model, stated)
    samples = _read_samples(model, settings, stated, notes, [*ranged, *valued_inputs(settings.values, stated.specs)])
    fitting = [each for each in samples if fits(each, carried)] if len(samples) > 1 else samples
    if not fitting:
        raise InputError(f"none of the {len(samples)} samples has the sizes that you gave; correct --shape or --dim")
    first = fitting[0]
    specs = carried.sample_specs | {name: tensors.spec_of(each) for name, each in first.items()}
    values = read_values(model, settings.values, specs, "--value")
    sampled = {name: array.shape for name, array in (first | values).items() if array.ndim or name not in values}
    _refuse_sizes_outside(sampled, carried)
    extents = {**shapes, **carried.with_spans(sampled)}
    if settings.covers_samples and len(fitting) > 1:
        extents |= covering(model, fitting, carried)
    resolved = sizes.resolve(model, extents, dims)
    if resolved.spans.keys() - carried.spans.keys():
        notes.append(f"The samples give these sizes: {join(size_flags(model, resolved.extents, dims))}")
    numbered = {number: each | values for number, each in enumerate(samples, 1)}
    kept = {number: each for number, each in numbered.items() if len(samples) == 1 or fits(each, resolved)}
    if left_out := [str(number) for number in numbered if number not in kept]:
        notes.append(f"Of the {len(samples)} samples, these have other sizes and were not tried: {some_of(left_out)}.")
    return resolved, kept


def _read_samples(
    model: Model, settings: Settings, stated: Sizes, notes: list[str], valued: Collection[str]
) -> list[Feeds]:
    if isinstance(settings.inputs, Mapping):
        return [read_samples(settings.inputs, stated.sample_specs, notes, valued)]
    return input_files.read_several(texts(settings.inputs), stated.sample_specs, model.input_specs, notes, valued)


def _refuse_sizes_outside(sampled: Shapes, stated: Sizes) -> None:
    for (name, axis), span in stated.spans.items():
        if name in sampled and (size := sampled[name][axis]) not in span:
            raise InputError(f"axis {axis} of the sample for '{name}' is {size}, which is outside {span}")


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


def _refuse_all_empty(model: Model, stated: Sizes) -> None:
    """An empty input is real where it joins others, as a cache does. Alone, it leaves nothing to compute."""
    emptied = [name for name, spec in stated.specs.items() if 0 in (spec.shape or ()) and model.input_specs[name].size]
    if emptied and not any(
        math.prod(size for size in spec.shape or () if isinstance(size, int)) for spec in stated.specs.values()
    ):
        raise InputError(
            f"a size of 0 leaves '{emptied[0]}' empty, with nothing to compute; use 1 or more in --shape or --dim"
        )
