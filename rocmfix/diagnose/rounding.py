"""float16's rounding on the reference, the search for what must be spared it, and the words for what it does.

ONNX Runtime computes a float16 model in float32. MIGraphX rounds each result, but each compile there is slow.
"""

import bisect
import math
from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from onnx import NodeProto, TensorProto, helper

from rocmfix.graph import edit, protos
from rocmfix.graph.model import Model
from rocmfix.search.minimize import minimize

LARGEST, SMALLEST_NORMAL = 65504.0, 2.0**-14
OVERFLOWS, UNDERFLOWS, LOSES = "overflows in float16", "underflows in float16", "loses the result in float16"
_ROUNDING = (("Cast", TensorProto.FLOAT), ("Neg", None), ("Cast", TensorProto.FLOAT16)) * 2
"""ONNX Runtime drops the casts beside a float16 node. It keeps those between two float32 nodes."""


class Loss(NamedTuple):
    tensor: str
    headline: str
    cause: str


def with_rounding(model: Model, names: Container[str]) -> Model:
    """The reference really rounds these float16 tensors of the result."""
    proto = model.copy_proto()
    fresh = edit.Namer.for_graph(proto.graph)
    for graph in reversed(list(protos.all_graphs(proto.graph))):
        nodes: list[NodeProto] = []
        for node in graph.node:
            nodes.append(node)
            for position, name in enumerate(node.output):
                if name in names:
                    node.output[position] = fresh(f"{name}/unrounded")
                    nodes += _rounding(node.output[position], name, fresh)
        protos.replace_items(graph.node, nodes)
    return model.derive(proto)


def fewest_spared(suspects: Sequence[str], is_enough: Callable[[list[str]], bool], trials: int) -> list[str]:
    """The shortest start of the list that is enough, less those that `trials` more tries show to be harmless."""
    count = bisect.bisect_left(range(len(suspects)), True, key=lambda count: is_enough(list(suspects[:count])))
    return minimize(suspects[:count], is_enough, trials)


def first_loss(peaks: Mapping[str, float]) -> Loss:
    """Which of these tensors float16 harms, going by their largest values."""
    for name, peak in peaks.items():
        if peak > LARGEST:
            size = f"reaches {peak:.3g}" if peak < math.inf else "is larger"
            return Loss(name, OVERFLOWS, f"float16 ends at 65,504, and '{name}' {size}.")
    for name, peak in peaks.items():
        if peak < SMALLEST_NORMAL:
            return Loss(name, UNDERFLOWS, f"float16 loses digits below 6.1e-05, and '{name}' is smaller.")
    name = next(iter(peaks))
    return Loss(name, LOSES, f"float16 keeps three digits of '{name}', and more are needed.")


def _rounding(source: str, result: str, fresh: edit.Namer) -> list[NodeProto]:
    steps = [source, *(fresh(f"{result}/rounding") for _ in _ROUNDING[1:]), result]
    return [
        helper.make_node(op_type, [read], [written], fresh(f"{written}/{op_type}"), to=to)
        for (op_type, to), read, written in zip(_ROUNDING, steps, steps[1:], strict=False)
    ]
