from collections.abc import Iterable

import numpy as np
from onnx import SparseTensorProto, TensorProto

from rocmfix.graph import tensors
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import CASTS, CONTROL_FLOW, RESHAPES
from rocmfix.graph.protos import bodies
from rocmfix.graph.tensors import Spec
from rocmfix.rules import Builder, Refusal, Repair, Rule, Site, Value
from rocmfix.rules.rule import Deployment
from rocmfix.rules.shapes.layout import packed
from rocmfix.rules.structure._containers import tensor
from rocmfix.rules.structure._flatten import Flattener, flatten, outer_scope, renamed_copy
from rocmfix.rules.structure._scan import ScanLayout
from rocmfix.rules.structure.nested_control_flow import compute_both
from rocmfix.rules.structure.scan_form import as_loop


def predict(site: Site, _deployment: Deployment) -> str | None:
    if site.domain or site.node.op_type not in CONTROL_FLOW:
        return None
    model, freed = site.model, _freed(site)
    names, own = _with_copies(model, freed), _with_copies(model, site.node.output)
    is_read = any(model.nodes[each].op_type != "Identity" for name in names for each in model.consumers.get(name, ()))
    # A lone result goes to the host at once. Between two results, the work for another output may come.
    returned = {name for name in model.outputs if name in own}
    waits = not returned.isdisjoint(names) and sum(map(model.is_used, site.node.output)) > 1
    if is_read or (waits and len(returned) < len(model.outputs)):
        return (
            "On a GPU, MIGraphX frees the memory of its result while that is still needed. Whether a later node "
            "overwrites it depends on the memory plan, which differs between builds and cards."
        )
    return None


def _freed(site: Site) -> list[str]:
    """A loop's state takes turns in two buffers. It ends in the one that is kept only after an even number of trips."""
    if site.node.op_type == "If":
        return [] if site.input(0).constant is not None else list(site.node.output)
    if site.node.op_type == "Scan":
        layout = ScanLayout(site.node, site.opset)
        scanned = [each for each in site.inputs[layout.states :] if each]
        states, trips = layout.states, layout.length(scanned) if site.opset > 8 else None
    else:
        states, trips = max(len(site.inputs) - 2, 0), _trips(site)
    return [] if trips and trips % 2 == 0 else list(site.node.output[:states])


def _trips(site: Site) -> int | None:
    """None if data decides it."""
    count, condition, body = site.optional(0), site.optional(1), bodies(site.node)["body"]
    if not count or count.constant is None or (condition and (condition.constant is None or not condition.scalar)):
        return None
    stored: dict[str, TensorProto | SparseTensorProto] = {each.name: each for each in body.initializer}
    true = {body.input[1].name}
    for node in body.node:
        if node.op_type == "Identity" and node.input[0] in stored:
            stored[node.output[0]] = stored[node.input[0]]
        elif node.op_type in RESHAPES | CASTS and node.input[0] in true:
            true.add(node.output[0])
        elif (held := tensors.constant_tensor(node)) is not None:
            stored[node.output[0]] = held
    goes_on = body.output[0].name
    never_stops = goes_on in true or (goes_on in stored and tensors.to_array(stored[goes_on], site.model.folder).all())
    return max(int(count.scalar), 0) if never_stops else None


def _with_copies(model: Model, names: Iterable[str]) -> list[str]:
    found = [name for name in names if name]
    for name in found:
        readers = (model.nodes[each] for each in model.consumers.get(name, ()))
        found += [each.output[0] for each in readers if each.op_type == "Identity"]
    return found


def peel_last_trip(site: Site, b: Builder) -> dict[str, Value]:
    if (trips := _trips(site)) is None:
        raise Refusal("data decides how many trips it makes")
    if trips < 2:
        return flatten(site, b)
    start, count = [site.input(position) for position in range(2, len(site.inputs))], b.const(trips - 1, np.int64)
    loop, body = renamed_copy(b, site.node, {}), bodies(site.node)["body"]
    loop.input[0] = count.name
    loop.output[:] = [b.name("Loop_out") for _ in body.output[1:]]
    b.emit(loop, site.inputs)
    state = [Value(b, name, each.spec) for name, each in zip(loop.output, start, strict=False)]
    played = Flattener(site, b).call(body, [count, b.const(True), *state], outer_scope([site]))
    results = [tensor(each) for each in played[1:]]
    if any(before.shape != after.shape for before, after in zip(start, results, strict=False)):
        raise Refusal("its state changes shape from trip to trip")
    for position, row in enumerate(results[len(state) :], len(state)):
        rows = Value(b, loop.output[position], Spec(row.dtype, (trips - 1, *row.shape)))
        results[position] = b.concat([packed(b, rows), packed(b, row, (1, *row.shape))], 0)
    return {name: each for name, each in zip(site.node.output, results, strict=False) if name}


RULE = Rule(
    code="freed-result",
    title="The result of an If or a loop can be overwritten",
    what="""The model gives wrong numbers on one card or build, and right ones on another. The wrong values appear in
        a node after the If, Loop or Scan, and that node is right alone.""",
    why="""The GPU target reuses a buffer once nothing needs it. It does not know that an If's result lives in the
        branches' buffers, or that a loop's state ends in a spare buffer after an odd number of trips. So a later node
        may write there. A run that is right shows only that this memory plan was lucky.""",
    releases="Seen on 7.1.1, on the simulator. The source of MIGraphX 2.16 is the same.",
    at_export="""Compute both values and choose with `torch.where`. Give a loop an even number of trips, or unroll it.
        Or end the model at the If or the loop.""",
    with_rocmfix="""`rocmfix fix` computes both branches and selects, or takes the last trip out of the loop. It does so
        on any target, even where the numbers were right. It has no repair if data decides the number of trips, or if
        a branch is unsafe to run when it is not taken.""",
    predict=predict,
    only_precautions=(
        Repair(("If",), compute_both, "compute both branches and select", exposes=True),
        Repair(("Loop",), peel_last_trip, "take the last trip out of the loop", exposes=True),
        Repair(("Scan",), as_loop, "a Loop that gathers each step's inputs", exposes=True),
    ),
)
