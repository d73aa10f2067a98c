"""If. Each branch is bounded for the sizes that take it, and both return buffers of one shape."""

import numpy as np
from onnx import GraphProto, NodeProto, helper

from rocmfix.graph.branches import BRANCHES, branch
from rocmfix.graph.tensors import Spec
from rocmfix.passes.bound import size
from rocmfix.passes.bound.bounder import Bounder, Handler, Results
from rocmfix.passes.bound.size import Number
from rocmfix.passes.bound.tensor import Element, Node, Tensor
from rocmfix.rules import Refusal, Value
from rocmfix.rules.barriers import lightest


def if_(c: Bounder, node: Node) -> Results:
    b, entry = c.b, node[0].entries.item()
    condition: Number | None = None if isinstance(entry, Element) else c.domain.settled(entry)
    if isinstance(condition, int):
        return c.call(branch(node.proto, condition))
    nodes: list[list[NodeProto]] = [[], []]
    results: list[list[Tensor]] = []
    guards = (True, True) if condition is None else (condition, size.negate(condition))
    for name, written, guard in zip(BRANCHES, nodes, guards, strict=True):
        with b.writing(node.proto.name, written), c.domain.assuming(guard):
            results.append(c.call(node.given[name]))
    if any(first.rank != second.rank for first, second in zip(*results, strict=True)):
        advice = "--pin the input that chooses" if condition is None else "choose a range in which only one is taken"
        raise Refusal(f"its branches return tensors of different ranks; {advice}")
    pairs = [list(zip(first.sizes, second.sizes, strict=True)) for first, second in zip(*results, strict=True)]
    if condition is None and not all(c.domain.same(*pair) for each in pairs for pair in each):
        condition = size.less(0, c.counted(b.cast(b.reshape(node[0].value, [1]), np.int32), 1))
    shapes = [[size.where(True if condition is None else condition, *pair) for pair in each] for each in pairs]
    specs = [Spec(x.dtype, tuple(map(c.domain.most, sizes))) for x, sizes in zip(results[0], shapes, strict=True)]
    new = helper.make_node("If", [node[0].value.name], [b.name("result") for _ in specs], b.name("If"))
    for name, written, returned in zip(BRANCHES, nodes, results, strict=True):
        with b.writing(node.proto.name, written):
            # A branch has to compute what it returns.
            values = [lightest(b, c.fit(x.value, sizes)) for x, sizes in zip(returned, shapes, strict=True)]
        outputs = [spec.value_info(value.name) for spec, value in zip(specs, values, strict=True)]
        new.attribute.append(helper.make_attribute(name, GraphProto(name=b.name(name), node=written, output=outputs)))
    b.emit(new, [node[0].value])
    return [c.tensor(Value(b, name, spec), sizes) for name, spec, sizes in zip(new.output, specs, shapes, strict=True)]


HANDLERS: dict[str, Handler] = {"If": if_}
