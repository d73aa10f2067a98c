"""A list of sizes, as in `--dim batch=1,4,8`, asks for one result for each size.

For `deploy` the results are the profiles of one package. For the other commands each has its own report.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rocmfix.errors import InputError
from rocmfix.graph.load import ModelSource
from rocmfix.inputs.ranges import Extent, Extents, Span, span, upper
from rocmfix.inputs.request import Request, read_model, request_for
from rocmfix.inputs.settings import Settings
from rocmfix.inputs.stated_sizes import read_sizes

MOST_VARIANTS = 256

Variant = dict[str, Extent]
"""One size, or one range, for each name that has a list."""


def read_variants(source: ModelSource, settings: Settings) -> list[tuple[Variant, Request]]:
    model = read_model(source, settings)
    dims = read_sizes(model, settings)[1]
    return [
        (variant, request_for(source, model, _choosing(variant, dims, settings)))
        for variant in _combinations(_lists(dims))
    ]


def read_profiles(source: ModelSource, settings: Settings) -> Request:
    """One request over all the sizes. Each profile serves every size up to its own, so a run can take the smallest."""
    model = read_model(source, settings)
    dims = read_sizes(model, settings)[1]
    profiles = _combinations({name: _up_to_each(sizes) for name, sizes in _lists(dims).items()})
    profiles.sort(key=lambda profile: math.prod(map(upper, profile.values())))
    request = request_for(source, model, _choosing(profiles[-1], dims, settings))
    return replace(request, profiles=tuple(profiles))


def named_for(path: Path, variant: Variant) -> Path:
    """model.onnx becomes model.batch4.onnx, unless the name has a {batch} to fill in."""
    name, tags = path.name, ""
    for dimension, size in variant.items():
        safe = "".join(each if each.isalnum() else "_" for each in dimension)
        tags += "" if f"{{{dimension}}}" in name else f".{safe}{size}"
        name = name.replace(f"{{{dimension}}}", str(size))
    return path.with_name(Path(name).stem + tags + Path(name).suffix) if variant else path


def in_words(variant: Variant) -> str:
    return ", ".join(f"{name}={size}" for name, size in variant.items())


def _lists(dims: Extents) -> dict[str, Sequence[Extent]]:
    return {name: sizes for name, sizes in dims.items() if len(sizes) > 1}


def _combinations(lists: Mapping[str, Sequence[Extent]]) -> list[Variant]:
    if (count := math.prod(map(len, lists.values()))) > MOST_VARIANTS:
        raise InputError(
            f"the lists in --dim give {count:,} combinations, and the limit is {MOST_VARIANTS}; list fewer"
        )
    return [dict(zip(lists, chosen, strict=True)) for chosen in itertools.product(*lists.values())]


def _choosing(variant: Variant, dims: Extents, settings: Settings) -> Settings:
    """The settings that ask for this variant alone."""
    chosen = {name: str(variant.get(name, sizes[0])) for name, sizes in dims.items()}
    return replace(settings, dims=chosen) if variant else settings


def _up_to_each(sizes: Sequence[Extent]) -> list[Extent]:
    """They start at the least size, and have the widest step that misses no size."""
    spans = [size if isinstance(size, Span) else Span(min(size, 1), size) for size in sizes]
    low = min(each.low for each in spans)
    step = math.gcd(*(each.step for each in spans), *(each.low - low for each in spans))
    return [span(low, high, step) for high in sorted({each.high for each in spans})]
