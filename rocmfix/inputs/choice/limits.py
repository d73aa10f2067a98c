"""How far the graph lets a dimension move from sizes that work."""

import bisect
import math
from collections import defaultdict
from dataclasses import dataclass

from rocmfix.graph import protos, tensors
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import GATHERS
from rocmfix.inputs.choice.dimensions import AxisSizes, Dimension, Role, joined, resized
from rocmfix.inputs.choice.probes import SizeProber

_LEAST = {Role.HEIGHT: 32, Role.WIDTH: 32, Role.SIDE: 8, Role.SOUND: 256}
_LARGEST_STRIDE = 64
_READING_TABLES = {
    *GATHERS, "Cast", "DequantizeLinear", "EmbedLayerNormalization", "GatherBlockQuantized", "GroupQueryAttention",
    "Identity", "RotaryEmbedding", "Slice",
}  # fmt: skip
_RESERVED_ROWS = (0, 1, 2)
"""Some position tables keep their first rows for padding."""


@dataclass(frozen=True)
class Freedom:
    low: int
    step: int


def free_dimensions(prober: SizeProber, point: AxisSizes, dimensions: list[Dimension]) -> dict[Dimension, Freedom]:
    """Those that can vary. Axes with no common name may vary only together, and then come back joined."""
    free, stuck = {}, defaultdict(list)
    for each in dimensions:
        if freedom := _freedom(prober, point, each):
            free[each] = freedom
        else:
            stuck[each.role, each.size_in(point)].append(each)
    for together in map(joined, stuck.values()):
        if freedom := _freedom(prober, point, together):
            free[together] = freedom
    return free


def _freedom(prober: SizeProber, point: AxisSizes, dimension: Dimension) -> Freedom | None:
    def runs(size: int) -> bool:
        return size > 0 and prober.at(resized(point, {dimension: size})).runs

    usual = dimension.size_in(point)
    other = next(filter(runs, (usual // 2, usual * 2)), None)
    if other is None:
        return None
    small, large = sorted((usual, other))
    common = math.gcd(small, large)
    strides = (step for step in range(1, min(common, _LARGEST_STRIDE + 1)) if common % step == 0)
    step = next((each for each in strides if runs(small + each) and runs(large - each)), common)
    low = math.ceil(_LEAST.get(dimension.role, 1) / step) * step
    while low < small and not runs(low):
        low *= 2
    return Freedom(min(low, small), step)


def longest(prober: SizeProber, point: AxisSizes, dimension: Dimension, wanted: int, spare: int = 0) -> int:
    """`wanted`, or the rows of a table that ends sooner. `spare` rows go to something other than the dimension."""

    def fails(size: int) -> bool:
        return not prober.at(resized(point, {dimension: size - spare})).runs

    known = dimension.size_in(point) + spare
    ends = {rows - reserved for rows in _table_rows(prober.model) for reserved in _RESERVED_ROWS}
    shorter = sorted(size for size in ends if known <= size < wanted)
    if not shorter or not fails(wanted):
        return wanted
    return [known, *shorter][bisect.bisect_left(shorter, True, key=fails)]


def _table_rows(model: Model) -> set[int]:
    graphs = list(protos.all_graphs(model.proto.graph))
    nodes = [node for graph in graphs for node in graph.node]
    shapes = {tensor.name: tensor.dims for graph in graphs for tensor in graph.initializer}
    shapes |= {node.output[0]: tensor.dims for node in nodes if (tensor := tensors.constant_tensor(node))}
    tables = (shapes.get(name, ()) for node in nodes if node.op_type in _READING_TABLES for name in node.input)
    return {next((size for size in shape if size > 1), 0) for shape in tables}
