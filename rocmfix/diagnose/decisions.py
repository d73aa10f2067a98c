"""Finds the wrong numbers that a label or a mask hides, on a target where only the model's outputs are compared."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from rocmfix.diagnose.fault import Fault, errors
from rocmfix.diagnose.fused import FusedSearch
from rocmfix.diagnose.prober import Prober
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import ELEMENTWISE, ROUNDINGS
from rocmfix.graph.tensors import is_float

_CHOOSING = ("ArgMax", "ArgMin", "Hardmax", "Sign")
_WITH_STEPS = ROUNDINGS | {"Hardmax", "Mod", "Shrink", "ThresholdedRelu"}
"""They give floats, and a small change of their input can make them jump."""
_LAYOUT_DEPTH = 3


def behind_decisions(prober: Prober) -> Iterator[Fault]:
    """The nodes that reach the outputs only through a decision are run once more, up to that decision."""
    computing = set(prober.computing(prober.active()))
    deciding = {index for index in computing if _decides(prober, index)}
    piece = computing - deciding - _seen_in_the_outputs(prober.model, deciding)
    if all(prober.model.nodes[index].op_type in ELEMENTWISE for index in piece):
        return
    piece = _with_layout_setters(prober.model, piece) - deciding
    for fault in errors(FusedSearch(prober.standing_in(sorted(computing - piece)), has_run=False)):
        if not fault.failure:
            yield replace(fault, excuse="masked")


def among_decisions(prober: Prober) -> Iterator[Fault]:
    """For outputs that differ only as much as noise makes them. Noise tips a decision too, and so hides a wrong one."""
    model, smooth = prober.model, []
    for index in prober.computing(prober.active()):
        read, written = _types(prober, model.reads[index]), _types(prober, model.writes[index])
        has_steps = model.nodes[index].op_type in _WITH_STEPS or not all(map(is_float, written))
        if not (has_steps and any(map(is_float, read))):
            smooth.append(index)
    yield from FusedSearch(prober.standing_in(smooth), has_run=True)


def _seen_in_the_outputs(model: Model, deciding: set[int]) -> set[int]:
    last = {model.producer[name] for name in model.outputs if name in model.producer}
    return set(model.ancestors(last - deciding, deciding))


def _with_layout_setters(model: Model, piece: set[int]) -> set[int]:
    """The nodes just before a piece set the memory layout that it reads."""
    for _ in range(_LAYOUT_DEPTH):
        piece = piece | {model.producer[name] for each in piece for name in model.reads[each] if name in model.producer}
    return piece


def _decides(prober: Prober, index: int) -> bool:
    """Its result says little of the floats that it reads."""
    model = prober.model
    read, written = _types(prober, model.reads[index]), _types(prober, model.writes[index])
    is_coarse = model.nodes[index].op_type in _CHOOSING or any(each.kind == "b" for each in written)
    return is_coarse and any(map(is_float, read))


def _types(prober: Prober, names: list[str]) -> list[np.dtype[Any]]:
    return [spec.dtype for spec in map(prober.trace.spec, names) if spec]
