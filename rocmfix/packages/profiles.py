"""A list of sizes gives a profile for each. Each serves all sizes up to its own, so a run can take the smallest."""

import itertools
import math
from dataclasses import replace

from rocmfix.errors import InputError
from rocmfix.graph.load import ModelSource
from rocmfix.inputs import sizes
from rocmfix.inputs.ranges import Span, span
from rocmfix.inputs.request import MOST_VARIANTS, Request, read_model, read_sizes, request_for
from rocmfix.inputs.settings import Settings


def read_profiles(source: ModelSource, settings: Settings) -> tuple[Request, list[dict[str, int]]]:
    """One request over all the sizes, and each profile's own ranges, the smallest first."""
    model = read_model(source, settings)
    listed = {name: sorted(each, key=int) for name, each in read_sizes(model, settings)[1].items() if len(each) > 1}
    choices = {}
    for name, each in listed.items():
        low = min(size.low if isinstance(size, Span) else min(size, 1) for size in each)
        choices[name] = [span(low, high) for high in dict.fromkeys(map(int, each))]
    if (count := math.prod(map(len, choices.values()))) > MOST_VARIANTS:
        raise InputError(
            f"these sizes give {count:,} profiles, and the limit is {MOST_VARIANTS}. Each profile serves all the "
            "sizes up to its own, so list fewer in --dim"
        )
    request = request_for(source, model, settings, {name: each[-1] for name, each in choices.items()})
    profiles = [dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values())]
    return request, sorted(profiles, key=lambda each: math.prod(map(int, each.values())))


def narrowed(request: Request, profile: dict[str, int]) -> Request:
    model, stated = request.model, request.sizes
    shapes = {
        name: tuple(
            profile.get(label, size) if isinstance(label, str) else size
            for label, size in zip(model.input_specs[name].shape or shape, shape, strict=True)
        )
        for name, shape in stated.known.items()
    }
    named = {name: profile.get(name, size) for name, size in stated.named.items()}
    return replace(request, sizes=sizes.resolve(model, shapes, named))
