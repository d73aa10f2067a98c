"""Finds the wrong numbers that a label or a mask hides, on a target where only the model's outputs are compared."""

from collections.abc import Iterator
from dataclasses import replace

from rocmfix.diagnose.fault import Fault, errors
from rocmfix.diagnose.fused import FusedSearch
from rocmfix.diagnose.prober import Prober
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import ELEMENTWISE
from rocmfix.graph.tensors import is_float

_CHOOSING = ("ArgMax", "ArgMin", "Hardmax", "Sign")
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
    model, trace = prober.model, prober.trace
    read, written = (
        [spec.dtype for spec in map(trace.spec, names) if spec] for names in (model.reads[index], model.writes[index])
    )
    is_coarse = model.nodes[index].op_type in _CHOOSING or any(each.kind == "b" for each in written)
    return is_coarse and any(map(is_float, read))
