"""Recurrent layers. They are told the true length, so the last state and the backward pass start at the true end."""

import numpy as np

from rocmfix.graph.tensors import Spec
from rocmfix.passes.bound.bounder import Bounder, Handler, Results
from rocmfix.passes.bound.padding import replaced
from rocmfix.passes.bound.tensor import Node
from rocmfix.rules.barriers import gathered

_LENGTHS, _STATES = 4, (5, 6)


def recurrent(c: Bounder, node: Node) -> Results:
    x, b, layout = node[0], c.b, node.attr("layout", 0)
    node.require_fixed(x, [2], "its weights do not")
    steps, batch = x.sizes[layout], x.sizes[1 - layout]
    for state in filter(None, map(node.optional, _STATES)):
        batch = c.matched(batch, state.sizes[1 - layout])
    x = c.tensor(x.value, replaced(x.sizes, 1 - layout, batch))
    inputs = node.values + [None] * (_LENGTHS + 1 - len(node.inputs))
    inputs[0] = c.filled(x)
    for position in _STATES:
        if given := node.optional(position):
            inputs[position] = c.fit(c.filled(given), replaced(given.sizes, 1 - layout, batch))
    if lengths := node.optional(_LENGTHS):
        inputs[_LENGTHS] = c.fit(c.filled(lengths, neutral=1), [batch])
    elif x.ranged([layout]) and (node.attr("direction", "forward") != "forward" or node.wants(1) or node.wants(2)):
        inputs[_LENGTHS] = b.integer(steps) + np.zeros(c.domain.most(batch), np.int32)
    if (true_lengths := inputs[_LENGTHS]) and true_lengths.constant is None and true_lengths.dim(0) > 1:
        inputs[_LENGTHS] = gathered(b, true_lengths)  # the GPU kernels read past the end of a broadcast tensor
    ways = 2 if node.attr("direction") == "bidirectional" else 1
    width = node.attr("hidden_size") or node[2].value.dim(-1)
    whole, last = ([batch, steps, ways], [batch, ways]) if layout else ([steps, ways, batch], [ways, batch])
    shapes = [[*sizes, width] for sizes in (whole, last, last)]
    results = c.copy(node, *inputs, specs=[Spec(x.dtype, tuple(map(c.domain.most, each))) for each in shapes])
    return [c.tensor(each, sizes) if each.name else None for each, sizes in zip(results, shapes, strict=False)]


HANDLERS: dict[str, Handler] = dict.fromkeys(("GRU", "LSTM", "RNN", "com.microsoft:DynamicQuantizeLSTM"), recurrent)
