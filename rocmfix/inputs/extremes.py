"""Other inputs that a user can give, each of a kind that MIGraphX is known to get wrong.

They are inputs of the whole model, so a node gets only the values that can really reach it.
"""

from collections.abc import Callable

import numpy as np

from rocmfix.graph import data_dependence, infer, protos, tensors
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Feeds
from rocmfix.inputs import samples

_LARGE = 200
_INDEXING = frozenset({"Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND"})
_GROWING = frozenset({"ConstantOfShape", "Expand", "OneHot", "Pad", "Range", "Resize", "Tile", "Upsample"})
_KEEPS_INDICES = frozenset({
    "Add", "Cast", "Concat", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Sub", "Tile",
    "Transpose", "Unsqueeze", "Where",
})  # fmt: skip


def extremes(model: Model, feeds: Feeds) -> dict[str, Feeds]:
    """Each is described in words that follow "It shows". A graph may refuse some of them."""
    fixed = _course_setters(model)
    free = {name: array for name, array in feeds.items() if array.size and name not in fixed}
    floats = {name: array for name, array in free.items() if tensors.is_float(array.dtype)}
    indices = {name: array for name, array in free.items() if array.dtype.kind == "i" and _is_index(model, name)}
    flags = {name: array for name, array in free.items() if array.dtype.kind == "b"}
    peak = max((tensors.peak(each[np.isfinite(each)]) for each in floats.values()), default=0)
    factor = round(min(max(_LARGE / (peak or 1), 2), 1000))
    changes: list[tuple[Feeds, str, Callable[[Array], Array]]] = [
        (floats, f"{factor} times as large as in the sample", lambda each: each.astype(float) * factor),
        (floats, "negative", lambda each: -np.abs(each.astype(float))),
        (floats, "zero", np.zeros_like),
        (floats, "rounded to halves, so that many are equal", lambda each: np.round(each.astype(float) * 2) / 2),
        (indices, "negative indices", lambda each: np.where(each < 0, each, ~each)),
        (flags, "inverted", np.logical_not),
    ]
    found = {f"with the values of {_listed(free)} in another order": feeds | samples.nearby(free)} if free else {}
    for arrays, words, change in (each for each in changes if each[0]):
        with np.errstate(all="ignore"):
            changed = {name: np.asarray(change(array)).astype(array.dtype) for name, array in arrays.items()}
        found[f"when the values of {_listed(arrays)} are {words}"] = feeds | changed
    new = [id(each) for each in samples.distinct([feeds, *found.values()])]
    return {words: each for words, each in found.items() if id(each) in new}


def _listed(arrays: Feeds) -> str:
    return ", ".join(f"'{name}'" for name in list(arrays)[:4]) + (" and others" if len(arrays) > 4 else "")


def _course_setters(model: Model) -> set[str]:
    """The inputs that may decide when a Loop ends, or how long a tensor is. Other values could take forever."""
    roots = data_dependence.analyse(model, infer.infer(model)).roots
    growing = [index for index in roots if model.nodes[index].op_type in _GROWING]
    loops = [
        index
        for index, node in enumerate(model.nodes)
        for inner in protos.all_nodes_of(node)
        if inner.op_type == "Loop" and not data_dependence.has_trip_limit(inner, model)
    ]
    return {name for index in model.ancestors([*loops, *growing]) for name in model.reads[index]}


def _is_index(model: Model, name: str) -> bool:
    carriers = {name}
    for node in (inner for each in model.nodes for inner in protos.all_nodes_of(each)):
        if node.op_type in _INDEXING and not carriers.isdisjoint(node.input[1:2]):
            return True
        if node.op_type in _KEEPS_INDICES and not carriers.isdisjoint(node.input):
            carriers.update(node.output)
    return False
