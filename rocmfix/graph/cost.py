"""How much arithmetic a node does. A target turns that into time."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from rocmfix.graph import infer, protos
from rocmfix.graph.bodies import bodies
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import CONVOLUTIONS, PRODUCTS, RECURRENT, RESIZES, SHAPE_OPS

_UNKNOWN_TRIPS = 10
_ROWS_OF_TWO_THREADS = 16


class Cost(NamedTuple):
    nodes: float = 0
    elements: float = 0
    """Read and written."""
    convolution: float = 0
    """Multiply-adds, as is `product`."""
    product: float = 0
    window: float = 0
    """Elements that pooling and interpolation visit."""
    steps: float = 0
    """Of recurrent nodes, which MIGraphX writes out one by one."""
    racing: float = 0
    """The TopK nodes with enough rows for two threads. On `ref` those share one buffer."""
    operations: float = 0
    """All the arithmetic, as one figure."""
    unknowns: float = 0
    """Shapes and trip counts that are not known."""

    @property
    def sure(self) -> bool:
        """Otherwise the figures are a lower bound."""
        return not self.unknowns


def total(costs: Iterable[Cost], times: int = 1) -> Cost:
    return Cost(*(sum(column) * times for column in zip(*costs, strict=True)))


def model_cost(model: Model, values: infer.Values) -> Cost:
    return total(node_cost(model, values, index) for index in range(len(model.nodes)))


def node_cost(model: Model, values: infer.Values, index: int) -> Cost:
    node = model.nodes[index]
    if node.op_type in SHAPE_OPS or node.op_type == "Constant":
        return Cost()
    if any(True for _ in protos.subgraphs(node)):
        return _control_flow(model, values, index)
    specs = {name: values.spec(name) for name in (*model.reads[index], *model.writes[index])}
    shapes = {name: [n if isinstance(n, int) else 1 for n in spec.shape or ()] for name, spec in specs.items() if spec}
    inputs = [shapes.get(name) or [1] for name in node.input] + [[1]] * 4
    outputs = [shapes.get(name, []) for name in model.writes[index]]
    written = sum(map(math.prod, outputs))
    read = written if node.op_type.startswith(("Gather", "Slice")) else max(map(math.prod, inputs))
    heavy = _heavy_work(model, index, inputs, outputs)
    sure = all(spec is not None and spec.dims is not None for spec in specs.values())
    return heavy._replace(nodes=1, elements=read + written, operations=max(sum(heavy), written), unknowns=not sure)


def _heavy_work(model: Model, index: int, inputs: list[list[int]], outputs: list[list[int]]) -> Cost:
    node, written = model.nodes[index], sum(map(math.prod, outputs))
    op_type, data = node.op_type, inputs[0]
    if op_type in CONVOLUTIONS:
        positions = math.prod(data) if op_type == "ConvTranspose" else written
        return Cost(convolution=positions * math.prod(inputs[CONVOLUTIONS[op_type]][1:]))
    if op_type in PRODUCTS:
        return Cost(product=written * (data[0] if protos.attributes(node).get("transA") else data[-1]))
    if op_type in RECURRENT:
        return Cost(product=math.prod(data[:2]) * (math.prod(inputs[1]) + math.prod(inputs[2])), steps=max(data[:2]))
    if op_type in ("GroupQueryAttention", "MultiHeadAttention"):
        keys = _key_count([*outputs[1:2], inputs[1], data])
        return Cost(product=2 * sum(map(math.prod, outputs[:1])) * keys)
    if "Attention" in op_type or op_type == "Einsum":
        return Cost(product=max(written, math.prod(data)) * 2 * max(max(shape) for shape in inputs))
    if op_type == "TopK":
        return Cost(
            racing=math.prod(data) >= _ROWS_OF_TWO_THREADS * data[protos.attributes(node).get("axis", -1) % len(data)]
        )
    if op_type.endswith("Pool"):
        window = protos.attributes(node).get("kernel_shape")
        return Cost(window=written * math.prod(window) if isinstance(window, list) else math.prod(data))
    if op_type in RESIZES | {"GridSample"}:
        taps = {"linear": 4, "bilinear": 4, "cubic": 16, "bicubic": 16}.get(str(protos.attributes(node).get("mode")), 1)
        return Cost(window=4 * written * taps)  # each tap also finds its place and its weight
    return Cost()


def _key_count(shapes: list[list[int]]) -> int:
    """From the first of these that holds keys, by heads or not."""
    return next((shape[-2] for shape in shapes if len(shape) > 2), 1)


def _control_flow(model: Model, values: infer.Values, index: int) -> Cost:
    node = model.nodes[index]
    costs = [model_cost(body.model, infer.infer(body.model)) for body in bodies(model, values, index) if body.runs]
    cost = max(costs, key=lambda each: each.operations, default=Cost())
    if node.op_type == "If":
        return cost
    count = values.array(node.input[0]) if node.op_type == "Loop" and node.input else None
    scanned = values.spec(node.input[-1]) if node.op_type == "Scan" and node.input else None
    trips = (
        int(count.item()) if count is not None and count.size == 1 else max(scanned.dims or (1,)) if scanned else None
    )
    if trips is None or not 0 <= trips <= 1 << 16:
        return total([cost], _UNKNOWN_TRIPS)._replace(unknowns=1)
    return total([cost], trips)
