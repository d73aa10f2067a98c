"""What MIGraphX made of earlier pieces. Equal layers differ only in names and weights, so one is tried for all.

A precedent only spares a small compile. MIGraphX still has to get the whole repaired model right.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rocmfix.diagnose.examine import Diagnosis, examine
from rocmfix.diagnose.fault import Fault
from rocmfix.diagnose.harness import Harness
from rocmfix.graph import tensors
from rocmfix.graph.model import Model
from rocmfix.runners.reference.reference import Trace
from rocmfix.verify.sample import Sample

_MOST_SETTINGS = 8
"""A longer tensor of floats or bytes holds weights. A shorter one may hold scales, limits or exponents."""


class BarrierPlaces(NamedTuple):
    positions: list[int]
    """Among the edits that the group allows. Empty if none mend it."""
    kernels_added: int | None = None


@dataclass
class Precedents:
    diagnoses: dict[Hashable, Diagnosis] = field(default_factory=dict)
    barriers: dict[Hashable, BarrierPlaces] = field(default_factory=dict)

    def examine(self, trace: Trace, harness: Harness, others: Sequence[Sample]) -> Diagnosis:
        key = blueprint(trace.model), harness.is_hasty, bool(others)
        if known := self.diagnoses.get(key):
            return replace(known, trace=trace, faults=tuple(_moved(each, trace) for each in known.faults))
        diagnosis = examine(trace, harness, others=others)
        # A fault that takes another input belongs to those values.
        if not diagnosis.unfinished and all(each.trace is trace and not each.inner for each in diagnosis.faults):
            self.diagnoses[key] = diagnosis
        return diagnosis


def blueprint(model: Model) -> Hashable:
    """Equal for two models that differ only in their names and their weights."""
    numbers: dict[str, int] = {}

    def tensor(name: str) -> Hashable:
        return name and (numbers.setdefault(name, len(numbers)), model.input_specs.get(name), _stored(model, name))

    nodes = []
    for node, reads in zip(model.nodes, model.reads, strict=True):
        attributes = () if node.op_type == "Constant" else tuple(each.SerializeToString() for each in node.attribute)
        inputs, outputs = tuple(map(tensor, (*node.input, *reads))), tuple(map(tensor, node.output))
        nodes.append((node.domain, node.op_type, attributes, inputs, outputs))
    return tuple(model.opsets.items()), tuple(nodes), tuple(map(tensor, model.outputs))


def _stored(model: Model, name: str) -> Hashable:
    spec = tensors.stored_spec(model.stored[name]) if name in model.stored else None
    if spec is None:
        return None
    is_weight = spec.size > _MOST_SETTINGS and (tensors.is_float(spec.dtype) or spec.dtype.itemsize == 1)
    return spec, None if is_weight else tensors.to_array(model.stored[name], model.folder).tobytes()


def _moved(fault: Fault, trace: Trace) -> Fault:
    """To the same place in another model of the same blueprint."""
    difference, old = fault.difference, fault.model
    if difference and (index := old.producer.get(difference.tensor)) is not None:
        difference = replace(difference, tensor=trace.model.writes[index][old.writes[index].index(difference.tensor)])
    return replace(fault, trace=trace, difference=difference)
