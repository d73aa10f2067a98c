"""How much arithmetic a node does, and how long that takes on the `ref` target."""

import math
from dataclasses import dataclass

from rocmfix.model import infer, protos
from rocmfix.model.bodies import bodies
from rocmfix.model.model import Model

# Seconds for one operation, measured on MIGraphX 7.1.1's ref target.
_CONVOLUTION = 1 / 7e6
_PRODUCT = 1 / 19e6
_WINDOW = 1 / 10e6
_ELEMENT = 1 / 25e6
_NODE = 2e-4
_UNKNOWN_TRIPS = 10

CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "FusedConv": 1, "DeformConv": 1, "QLinearConv": 3}
"""For each, the position of its weights."""
PRODUCTS = frozenset({
    "MatMul", "MatMulInteger", "QLinearMatMul", "Gemm", "FusedMatMul", "FusedGemm", "MatMulNBits", "QGemm",
    "MatMulIntegerToFloat", "DynamicQuantizeMatMul",
})  # fmt: skip
_RECURRENT = frozenset({"LSTM", "GRU", "RNN", "DynamicQuantizeLSTM"})


@dataclass(frozen=True)
class Cost:
    seconds: float = 0.0
    operations: float = 0.0
    sure: bool = True
    """False where a shape or a trip count is unknown, so that the figures are a lower bound."""

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds + other.seconds, self.operations + other.operations, self.sure and other.sure)


def model_cost(model: Model, values: infer.Values) -> Cost:
    return sum((node_cost(model, values, index) for index in range(len(model.nodes))), Cost())


def node_cost(model: Model, values: infer.Values, index: int) -> Cost:
    node = model.nodes[index]
    if node.op_type in protos.SHAPE_OPS or node.op_type == "Constant":
        return Cost()
    if any(True for _ in protos.subgraphs(node)):
        return _control_flow(model, values, index)
    specs = {name: values.spec(name) for name in (*model.reads[index], *model.writes[index])}
    shapes = {name: [n if isinstance(n, int) else 1 for n in spec.shape or ()] for name, spec in specs.items() if spec}
    inputs = [shapes.get(name) or [1] for name in node.input] + [[1]] * 4
    written = sum(math.prod(shapes.get(name, ())) for name in model.writes[index])
    read = written if node.op_type.startswith(("Gather", "Slice")) else max(map(math.prod, inputs))
    operations, rate = _heavy_work(model, index, inputs, written)
    sure = all(spec is not None and spec.dims is not None for spec in specs.values())
    return Cost(_NODE + (read + written) * _ELEMENT + operations * rate, max(operations, written), sure)


def _heavy_work(model: Model, index: int, inputs: list[list[int]], written: int) -> tuple[float, float]:
    node = model.nodes[index]
    op_type, data = node.op_type, inputs[0]
    if op_type in CONVOLUTIONS:
        positions = math.prod(data) if op_type == "ConvTranspose" else written
        return positions * math.prod(inputs[CONVOLUTIONS[op_type]][1:]), _CONVOLUTION
    if op_type in PRODUCTS:
        return written * (data[0] if protos.attributes(node).get("transA") else data[-1]), _PRODUCT
    if op_type in _RECURRENT:
        return math.prod(data[:2]) * (math.prod(inputs[1]) + math.prod(inputs[2])), _PRODUCT
    if "Attention" in op_type or op_type == "Einsum":
        return max(written, math.prod(data)) * 2 * max(max(shape) for shape in inputs), _PRODUCT
    if op_type.endswith("Pool"):
        window = protos.attributes(node).get("kernel_shape")
        return written * math.prod(window) if isinstance(window, list) else math.prod(data), _WINDOW
    if op_type in ("Resize", "Upsample", "GridSample"):
        taps = {"linear": 4, "bilinear": 4, "cubic": 16, "bicubic": 16}.get(str(protos.attributes(node).get("mode")), 1)
        return written * taps, 4 * _WINDOW
    return 0, 0


def _control_flow(model: Model, values: infer.Values, index: int) -> Cost:
    node = model.nodes[index]
    costs = [model_cost(body.model, infer.infer(body.model)) for body in bodies(model, values, index) if body.runs]
    cost = max(costs, key=lambda each: each.seconds, default=Cost())
    if node.op_type == "If":
        return cost
    count = values.array(node.input[0]) if node.op_type == "Loop" and node.input else None
    scanned = values.spec(node.input[-1]) if node.op_type == "Scan" and node.input else None
    trips = (
        int(count.item()) if count is not None and count.size == 1 else max(scanned.dims or (1,)) if scanned else None
    )
    if trips is None or not 0 <= trips <= 1 << 16:
        return Cost(cost.seconds * _UNKNOWN_TRIPS, cost.operations * _UNKNOWN_TRIPS, sure=False)
    return Cost(cost.seconds * trips, cost.operations * trips, cost.sure)
