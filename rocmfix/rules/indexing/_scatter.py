"""The scatter operators behind one call, in the form that MIGraphX gets right."""

import math

from rocmfix.rules import Builder, Refusal, Site, Value
from rocmfix.rules.shapes.layout import from_start, is_empty, packed


def scatter(site: Site, b: Builder, data: Value, updates: Value, reduction: str) -> Value:
    """With the node's own indices, made non-negative int64 with plain strides."""
    indices, how = site.input(1), None if reduction == "none" else reduction
    if is_empty(updates):
        raise Refusal("it has no updates")
    if site.op_type != "ScatterND":
        axis = site.attr("axis") % data.rank
        indices = packed(b, from_start(b, indices, data.dim(axis)))
        op = "ScatterElements" if b.opset >= 11 else "Scatter"
        return b.op(op, packed(b, data), indices, packed(b, updates), axis=axis, reduction=how)
    count, depth = math.prod(indices.shape[:-1]), indices.dim(-1)
    rows = packed(b, updates, (count, *data.shape[depth:]))
    if not depth:
        whole = b.ScatterND(packed(b, data, (1, *data.shape)), b.const([[0]] * count, "int64"), rows, reduction=how)
        return packed(b, whole, data.shape)
    indices = packed(b, from_start(b, indices, data.shape[:depth]), (count, depth))
    return b.ScatterND(packed(b, data), indices, rows, reduction=how)
