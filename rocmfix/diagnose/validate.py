"""What ONNX's checker, its shape inference and the reference object to."""

import re
from dataclasses import dataclass

import onnx

from rocmfix.graph import infer, protos
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import is_float
from rocmfix.runners.reference.reference import Trace

_NAMED_NODE = re.compile(r"[Nn]ame: (.*?) OpType:")


@dataclass(frozen=True)
class Objection:
    index: int | None
    text: str
    fatal: bool = False
    """The graph is not even wired up, so nothing can run it."""


def objections(model: Model) -> list[Objection]:
    if unwired := _wiring(model):
        return unwired
    by_node = _complaints(model)
    found = [Objection(None, by_node[None])] if None in by_node else []
    # Inference goes on after an error, and then objects to each node that lacks its inputs' types.
    spoiled: set[str] = set()
    for index, reads in enumerate(model.reads):
        follows = not spoiled.isdisjoint(reads)
        if index in by_node and not follows:
            found.append(Objection(index, by_node[index]))
        if follows or index in by_node or not protos.find_schema(model.nodes[index], model.opsets):
            spoiled.update(name for name in model.writes[index] if not infer.infer(model).spec(name))
    return found


def _complaints(model: Model) -> dict[int | None, str]:
    """By the node of the main graph that holds the cause. None stands for the model itself."""
    owner = {inner.name: index for index, node in enumerate(model.nodes) for inner in protos.all_nodes_of(node)}
    by_node = {owner.get(name): text for name, text in infer.infer(model).complaints.items()}
    try:
        onnx.checker.check_model(infer.infer(model).skeleton)
    except infer.INFERENCE_ERRORS as error:
        named = _NAMED_NODE.search(str(error))
        by_node.setdefault(owner.get(named[1]) if named else None, " ".join(str(error).split("\n\n")[0].split()))
    return by_node


def _wiring(model: Model) -> list[Objection]:
    found, known = [], protos.given_names(model.proto.graph)
    for index, (reads, writes) in enumerate(zip(model.reads, model.writes, strict=True)):
        found += [Objection(index, f"nothing produces its input '{name}'", True) for name in reads if name not in known]
        for name in writes:
            if name in known:
                found.append(Objection(index, f"its output '{name}' is produced twice", True))
            known.add(name)
    missing = (name for name in model.outputs if name not in known)
    return [*(Objection(None, f"nothing produces the output '{name}'", True) for name in missing), *found]


def why_invalid(trace: Trace, index: int) -> str | None:
    """Why no runtime could run the node on inputs of these shapes."""
    model = trace.model
    error, node = trace.errors.get(index), model.nodes[index]
    if error is None:
        return None
    complaint = trace.static.complaints.get(node.name)
    breaks_schema = protos.find_schema(node, model.opsets) is not None and "invalid model" in error.text.lower()
    if not (complaint or breaks_schema or (error.rejected and _takes_any_values(trace, node))):
        return None
    specs = [trace.spec(name) for name in node.input if name]
    ranks = [len(spec.shape) for spec in specs if spec and spec.shape is not None]
    if node.op_type == "Concat" and len(set(ranks)) > 1:
        return f"its inputs differ in rank ({', '.join(map('rank {}'.format, ranks))})."
    return (complaint or error.text).rstrip(".") + "."


def _takes_any_values(trace: Trace, node: onnx.NodeProto) -> bool:
    """A node that reads run-time integers, or that has a body, may only be refusing this sample's values."""
    specs = [trace.spec(name) for name in node.input if name and name not in trace.model.constants]
    return all(spec is not None and is_float(spec.dtype) for spec in specs) and not any(protos.subgraphs(node))
