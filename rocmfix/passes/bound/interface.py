"""How a bounded model is called: pad the inputs, give the true sizes, and crop the outputs."""

import re
from collections.abc import Sequence

import numpy as np

from rocmfix.graph import shelf
from rocmfix.graph.buffers import crop, pad
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Feeds
from rocmfix.inputs.ranges import Range, Ranges

APPENDED = "caches.appended"
"""A package's output that is 0 in a run that does more to its caches than append."""
_SIZE_NAME = re.compile(r"(.*)\.size(\d+)", re.DOTALL)
_USAGE = """\
# `shapes` has the model's input shapes. `run` takes and returns arrays by name.
padded = {{name: np.zeros(shapes[name], x.dtype) for name, x in feeds.items() if name in shapes}}
for name in padded:
    padded[name][tuple(map(slice, feeds[name].shape))] = feeds[name]
{sizes}outputs = run(padded)
for key in [key for key in outputs if ".size" in key]:
    name, axis = key.rsplit(".size", 1)
    outputs[name] = outputs[name].take(range(outputs.pop(key)[0]), int(axis))  # IndexError: past the bound"""


def size_name(tensor: str, axis: int) -> str:
    return f"{tensor}.size{axis}"


def place_of(name: str) -> tuple[str, int] | None:
    """The tensor and the axis whose true size this input or output holds."""
    match = _SIZE_NAME.fullmatch(name)
    return (match[1], int(match[2])) if match else None


def padded(model: Model, feeds: Feeds) -> Feeds:
    result = {}
    for name, spec in model.input_specs.items():
        if name in feeds:
            result[name] = pad(feeds[name], spec.dims or ())
        elif place := place_of(name):
            result[name] = np.array([feeds[place[0]].shape[place[1]]], np.int32)
    return shelf.put_all(result)


def cropped(model: Model, outputs: Sequence[Array], count: int) -> list[Array] | None:
    """The original's `count` outputs. None if the buffers were too small for this input."""
    results = dict(zip(model.outputs[:count], outputs, strict=False))
    for key, length in zip(model.outputs[count:], outputs[count:], strict=True):
        if (place := place_of(key)) is None:  # a package's overflow
            if key != APPENDED and length.item():
                return None
            continue
        name, axis = place
        if length.item() > results[name].shape[axis]:
            return None
        results[name] = crop(results[name], axis, length.item())
    return list(results.values())


def usage(ranges: Ranges) -> str:
    return _USAGE.format(sizes="".join(map(_size_line, ranges)))


def _size_line(sizes: Range) -> str:
    name, axis = sizes.places[0]
    step = f"  # only {sizes.low} to {sizes.high} in steps of {sizes.step}" if sizes.step > 1 else ""
    return f"padded[{size_name(name, axis)!r}] = np.int32([feeds[{name!r}].shape[{axis}]]){step}\n"
