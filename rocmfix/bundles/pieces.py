"""The fewest nodes of the user's model that show a fault, still with their real sizes and values."""

from collections.abc import Collection, Iterator

import numpy as np
from onnx import ModelProto, ValueInfoProto

from rocmfix.bundles.case import Case
from rocmfix.bundles.oracle import Oracle
from rocmfix.diagnose.fault import Fault
from rocmfix.diagnose.locate import NEAR_NODES
from rocmfix.graph import edit, protos, tensors
from rocmfix.graph.cut import can_stand_in, cut, frontier, with_support
from rocmfix.graph.tensors import Spec
from rocmfix.search.minimize import minimize


def smallest_piece(oracle: Oracle, fault: Fault) -> Case | None:
    """A piece that is too slow to run is taken on trust, since its shrunken copy gets the test."""
    if fault.index is None:
        return _piece_of_no_node(oracle, fault)
    index = fault.index
    for nodes in _growing(fault, index):
        piece = _piece(fault, nodes)
        if oracle.is_too_slow(piece):
            return piece
        if oracle.accepts_piece(piece):
            others = [each for each in nodes if each != index]
            return _piece(fault, [index, *minimize(others, lambda kept: _shows(oracle, fault, [index, *kept]))])
    return None


def _growing(fault: Fault, index: int) -> Iterator[list[int]]:
    """The fault's own nodes, then with ever more of what computes their constants, then with their neighbours."""
    model, trace = fault.model, fault.trace
    core = [index, *fault.context]
    barred = fault.replaced.difference(core)
    support = set(with_support(model, trace, core, barred))
    nearest = [each for each in model.ancestors(core, barred) if each in support]
    counts = [len(core) + extra for extra in (0, 1, 2, 8, 32)]
    near = with_support(model, trace, model.ancestors(core, barred, len(core) + NEAR_NODES), barred)
    seen = []
    for nodes in (*(nearest[:count] for count in counts), support, near):
        if (closed := _closed(fault, nodes, barred)) not in seen:
            seen.append(closed)
            yield closed


def _closed(fault: Fault, nodes: Collection[int], barred: Collection[int]) -> list[int]:
    """With the producers of what no input or initializer can stand in for, such as a sequence."""
    model, trace = fault.model, fault.trace
    return sorted(model.ancestors(nodes, barred, through=lambda name: not can_stand_in(model, trace, name)))


def _shows(oracle: Oracle, fault: Fault, nodes: list[int]) -> bool:
    is_whole = len(_closed(fault, nodes, fault.replaced)) == len(nodes)
    return is_whole and oracle.accepts_piece(_piece(fault, nodes))


def _piece(fault: Fault, nodes: Collection[int]) -> Case:
    model = fault.model
    outputs = frontier(model, nodes)
    if fault.index is not None and not fault.failure:
        outputs += [name for name in model.writes[fault.index] if model.is_used(name) and name not in outputs]
    return _case(fault, cut(model, fault.trace, nodes, outputs).proto)


def _case(fault: Fault, proto: ModelProto) -> Case:
    model, trace = fault.model, fault.trace
    imports = list(ModelProto(opset_import=proto.opset_import).opset_import)
    edit.drop_unused_imports(proto)
    # An import that no node uses can still change how MIGraphX reads the others.
    protos.replace_items(proto.opset_import, imports)
    feeds = {}
    for value in proto.graph.input:
        if declared := tensors.declared_spec(value.type):
            sizes = (1,) if declared.shape is None else declared.shape
            shape = tuple(size if isinstance(size, int) else 1 for size in sizes)
            value.CopyFrom(Spec(declared.dtype, shape).value_info(value.name))
            array = trace.array(value.name)
            feeds[value.name] = np.ones(shape, declared.dtype) if array is None or array.shape != shape else array
    return Case(model.derive(proto), feeds, None if fault.index is None else model.nodes[fault.index].name)


def _piece_of_no_node(oracle: Oracle, fault: Fault) -> Case | None:
    """An input or an initializer that no node reads can be the cause; otherwise only a small graph will do."""
    model, trace = fault.model, fault.trace
    if fault.suspects is not None or (fault.failure and fault.failure.kind == "hang"):
        return None
    by_type = {_sort(model.inputs.get(name), trace.spec(name)): name for name in (*model.initializers, *model.inputs)}
    for name in by_type.values():
        piece = _case(fault, cut(model, trace, [], [name]).proto)
        if oracle.accepts_piece(piece):
            return piece
    everything = list(range(len(model.nodes)))
    if not 0 < len(everything) <= NEAR_NODES:
        return None
    whole = _piece(fault, everything)
    if oracle.is_too_slow(whole) or not oracle.accepts_piece(whole):
        return None
    return _piece(fault, minimize(everything, lambda kept: bool(kept) and _shows(oracle, fault, kept)))


def _sort(declared: ValueInfoProto | None, spec: Spec | None) -> tuple[object, ...]:
    return (declared and declared.type.WhichOneof("value"), spec and (spec.dtype, min(spec.size, 2)))
