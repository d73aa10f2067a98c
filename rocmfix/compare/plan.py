"""Chooses what to run when the whole model would take too long on `ref`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from rocmfix.graph.cost import node_cost
from rocmfix.graph.infer import Values
from rocmfix.graph.model import Model
from rocmfix.targets.target import Target

# Shares of the budget. The rest is for cut-down copies, the reference, and a machine slower than the estimates.
_FOR_DISTINCT_NODES = 0.4
_WITH_DUPLICATES = 0.5
_FOR_ONE_NODE = 0.02
_SMALL_CONSTANT = 64
VIEWS = frozenset({"Transpose", "Slice", "Split", "Expand", "DepthToSpace", "SpaceToDepth"})
"""MIGraphX gives their results unusual strides, which the next operators must honour and some do not."""
_VIEW_DEPTH = 3


@dataclass(frozen=True)
class Plan:
    full: list[int]
    """To run at their real size, in graph order."""
    cut_down: list[int]
    duplicates: dict[int, int]
    """For each node that is not run, the identical one that is."""
    seconds: dict[int, float]


def make_plan(model: Model, values: Values, nodes: Sequence[int], target: Target, budget: float) -> Plan:
    seconds = {index: target.seconds(node_cost(model, values, index)) for index in nodes}
    if sum(seconds.values()) <= budget * _WITH_DUPLICATES:
        return Plan(list(nodes), [], {}, seconds)
    first: dict[Hashable, int] = {}
    duplicates = {index: first.setdefault(signature(model, values, index), index) for index in nodes}
    duplicates = {index: original for index, original in duplicates.items() if index != original}
    full, spent = set(), 0.0
    for index in sorted(first.values(), key=seconds.__getitem__):
        if spent + seconds[index] > budget * _FOR_DISTINCT_NODES or seconds[index] > budget * _FOR_ONE_NODE:
            break
        full.add(index)
        spent += seconds[index]
    # A duplicate has other values, and some faults show only on those.
    for index in sorted(duplicates, key=seconds.__getitem__):
        if duplicates[index] in full and spent + seconds[index] <= budget * _WITH_DUPLICATES:
            full.add(index)
            spent += seconds[index]
            del duplicates[index]
    return Plan(sorted(full), [index for index in first.values() if index not in full], duplicates, seconds)


def signature(model: Model, values: Values, index: int) -> Hashable:
    """Equal for nodes that differ only in their run-time values and their weights."""
    node, inputs = model.nodes[index], []
    for name in (*node.input, *model.reads[index]):
        spec = values.spec(name) if name else None
        small = name in model.constants and spec and spec.size <= _SMALL_CONSTANT and spec.dtype.kind != "O"
        array = values.array(name) if small else None
        inputs.append((spec, name in model.constants, None if array is None else array.tobytes()))
    views = tuple(model.nodes[each].op_type for each in view_chain(model, index))
    attributes = tuple(each.SerializeToString() for each in node.attribute)
    return node.domain, node.op_type, attributes, tuple(inputs), tuple(map(model.is_used, node.output)), views


def view_chain(model: Model, index: int, depth: int = _VIEW_DEPTH) -> list[int]:
    """The nodes between this one and the views just before it."""
    chain = []
    for name in model.reads[index] if depth else ():
        parent = model.producer.get(name)
        if parent is None or name in model.constants:
            continue
        if model.nodes[parent].op_type in VIEWS:
            chain.append(parent)
        elif len(model.reads[parent]) <= 2 and not model.nodes[parent].op_type.startswith(("Conv", "MatMul", "Gemm")):
            further = view_chain(model, parent, depth - 1)
            chain += [parent, *further] if further else []
    return chain
