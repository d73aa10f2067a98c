"""Finds the faults that a node's values on the sample hide, by running it alone on other values."""

import re
from collections.abc import Iterator

import numpy as np

from rocmfix.compare.shrink import with_inputs
from rocmfix.diagnose.fault import Fault, errors
from rocmfix.diagnose.prober import Prober
from rocmfix.diagnose.sweep import Sweep
from rocmfix.findings import Difference
from rocmfix.graph import data_dependence, tensors
from rocmfix.graph.cost import node_cost
from rocmfix.graph.tensors import Array, Feeds

_SMALL_NODE_SECONDS = 0.01
_SELECTS = re.compile("Gather|Scatter|Pad|Resize|Upsample|Pool|Slice|Tile|Trilu|Space|Reverse")


def hidden_padding(prober: Prober) -> Iterator[Fault]:
    """MIGraphX pads a tensor whose size data decides. A sample that happens to fill it does not show that."""
    model = prober.model
    for index, causes in data_dependence.analyse(model, prober.trace.static).roots.items():
        if index in prober.replaced or model.nodes[index].op_type == "If":
            continue
        arrays = prober.trace.arrays(model.reads[index])
        if arrays is None or not all(each.size for each in arrays.values()):
            continue
        for change in (_partly_zero, _repeated):
            changed = {name: change(arrays[name]) for name in causes if name in arrays}
            difference = _difference_alone(prober, index, arrays | changed)
            if difference and difference.kind != "values":
                yield prober.fault(index, difference=difference, shown="when fewer values are selected")
                break


def hidden_selection(prober: Prober) -> Iterator[Fault]:
    """A node that takes the wrong element seems right while the two are equal, as they often are after a Relu."""
    model, rng = prober.model, np.random.default_rng(0)
    for index in prober.computing(prober.active()):
        if not _is_small_selection(prober, index):
            continue
        name, arrays = model.nodes[index].input[0], prober.trace.arrays(model.reads[index])
        if not arrays or name not in arrays or name in model.constants or not _has_equal_floats(arrays[name]):
            continue
        distinct = np.asarray(rng.standard_normal(arrays[name].shape)).astype(arrays[name].dtype)
        difference = _difference_alone(prober, index, arrays | {name: distinct})
        if difference and difference.kind == "values":
            shown = f"when the values of '{name}' are all different"
            yield prober.fault(index, difference=difference, shown=shown, excuse="latent")


def _is_small_selection(prober: Prober, index: int) -> bool:
    if not _SELECTS.search(prober.model.nodes[index].op_type):
        return False
    return prober.harness.target.seconds(node_cost(prober.model, prober.trace, index)) <= _SMALL_NODE_SECONDS


def _has_equal_floats(array: Array) -> bool:
    return tensors.is_float(array.dtype) and len(np.unique(array.astype(float))) < array.size


def _difference_alone(prober: Prober, index: int, arrays: Feeds) -> Difference | None:
    alone = prober.harness.reference.trace(*with_inputs(prober.model, prober.trace, [index], arrays))
    if alone.errors:
        return None
    found = errors(Sweep(Prober(prober.harness, alone), is_inner=True).examine([0]))
    return found[0].difference if found else None


def _partly_zero(array: Array) -> Array:
    changed = array.copy()
    changed.reshape(-1)[: max(array.size // 2, 1)] = 0
    return changed


def _repeated(array: Array) -> Array:
    """Equal rows: boxes that suppress each other, or values that are not unique."""
    return np.resize(array[(0,) * (array.ndim - 1)] if array.ndim > 1 else array.reshape(-1)[:1], array.shape)
