"""Where a run-time size comes from: a setting that the caller feeds, or the data that the network computes on."""

import shlex
from dataclasses import dataclass

from rocmfix.graph import data_dependence, protos, tensors
from rocmfix.graph.model import is_random
from rocmfix.graph.operator_classes import PLAIN_LAYERS, RECURRENT, SELECTORS, SHAPE_OPS
from rocmfix.rules import Site, Symptom

_LARGEST_SETTING = 16
"""Enough for the pads of a tensor of rank 8."""
_LAYERS = SELECTORS | PLAIN_LAYERS | RECURRENT | {"ConvTranspose", "Softmax"}
_SUMMARIES = ("Reduce", "ArgM", "TopK")


@dataclass(frozen=True)
class Sources:
    inputs: list[str]
    is_data: bool

    @property
    def listed(self) -> str:
        names = ", ".join(f"'{name}'" for name in self.inputs)
        return f"the model input{'s' if len(self.inputs) > 1 else ''} {names}" if names else "values made at run time"

    @property
    def pins(self) -> str:
        return " ".join(shlex.join(["--pin", f"{name}=VALUE"]) for name in self.inputs) or "--pin"


def is_about_size(symptom: Symptom) -> bool:
    return symptom.failure is not None or (symptom.difference is not None and symptom.difference.kind != "dtype")


def run_time_arguments(site: Site) -> dict[str, str]:
    """The tensors that size the node's output and are not constant, each with ONNX's name for that input."""
    if site.domain:
        return {}
    schema = protos.find_schema(site.node, site.model.opsets)
    formal = dict(zip(site.node.input, (each.name for each in schema.inputs), strict=False)) if schema else {}
    known = site.facts.dependence.fixed
    return {name: formal.get(name, "input") for name in data_dependence.sizing_inputs(site.node) if name not in known}


def trace(site: Site, names: list[str]) -> Sources:
    model, dependence = site.model, site.facts.dependence
    found, seen = list(names), set(names)
    searched: set[int] = set()
    is_data = summarised = False
    for name in found:
        spec, index = site.facts.values.spec(name), model.producer.get(name)
        is_data |= spec is not None and spec.size > _LARGEST_SETTING
        if index is None:
            continue
        node, reads = model.nodes[index], model.reads[index]
        is_data |= node.op_type in _LAYERS or is_random(node, model)
        summarised |= node.op_type.startswith(_SUMMARIES)
        if node.op_type in SHAPE_OPS:
            # A shape owes nothing to the tensor's contents, only to what sized it.
            earlier = model.ancestors([index], searched)
            searched.update(earlier)
            reads = [cause for each in earlier for cause in dependence.roots.get(each, ())]
        new = [each for each in dict.fromkeys(reads) if each not in seen and each not in dependence.fixed]
        seen.update(new)
        found += new
    inputs = [name for name in model.inputs if name in seen]
    has_floats = any(tensors.is_float(spec.dtype) for name, spec in model.input_specs.items() if name in seen)
    return Sources(inputs, is_data or (summarised and has_floats))
