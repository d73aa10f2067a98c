"""ONNX Runtime's fused operators. Those that work row by row stay fused, and the others are written out."""

import functools

import numpy as np

from rocmfix.passes.bound import size
from rocmfix.passes.bound.bounder import Bounder, Handler, Results
from rocmfix.passes.bound.operators.pointwise import by_row
from rocmfix.passes.bound.size import Number, Size
from rocmfix.passes.bound.tensor import Node, Tensor
from rocmfix.rules import Value
from rocmfix.rules.vendor import _grouped_attention as grouped
from rocmfix.rules.vendor import fused_attention, fused_normalization, fused_operator

_REWRITES = {**fused_attention.REWRITES, **fused_normalization.REWRITES, **fused_operator.REWRITES}
_BY_ROW = ("BiasGelu", "DynamicQuantizeMatMul", "FastGelu", "Gelu", "MatMulNBits", "QuickGelu")


def written_out(c: Bounder, node: Node) -> Results:
    return c.expand(node, _REWRITES[node.op_type])


def skip_normalization(c: Bounder, node: Node) -> Results:
    x, skip = node[0], node[1]
    may_broadcast = skip.rank < x.rank or (skip.sizes[0] == 1 and x.sizes[0] != 1)
    return written_out(c, node) if may_broadcast else by_row(c, node)


def grouped_attention(c: Bounder, node: Node) -> Results:
    grouped.require_covered(node.attr, node.inputs)
    b, (batch, count, _) = c.b, node[grouped.QUERY].sizes
    total, present = _total_and_present(c, node)
    is_prompt = size.equal(count, total)
    if batch != 1:
        is_single = size.either(size.equal(batch, 1), size.equal(count, 1))
        c.domain.require(size.either(is_single, is_prompt), "it takes several new tokens only for one row")
    buffers = _buffers(c, node, batch, count, total, present)
    attention = grouped.GroupedAttention(
        b, node.attr, buffers, b.integer(count), b.integer(is_prompt), c.domain.most(present)
    )
    result, keys, values = attention.results()
    _flag_refused_values(c, node, attention, total)
    caches = [
        c.tensor(cache, [batch, cache.dim(1), present, cache.dim(3)], extends=node.optional(at), zero_axis=2)
        for cache, at in ((keys, grouped.PAST_KEY), (values, grouped.PAST_VALUE))
    ]
    for each in caches:
        each.is_read, each.keeps_all = True, _all_rows_are_full(c, node, attention, total)
    return [c.tensor(result, [batch, count, result.dim(2)]), *caches]


def _total_and_present(c: Bounder, node: Node) -> tuple[Number, Number]:
    """The longest row's tokens, and the length of the caches that it returns.

    A cache either grows by the new tokens, or has a fixed length and is filled in place.
    """
    count, past = node[grouped.QUERY].sizes[1], node.optional(grouped.PAST_KEY)
    before = past.sizes[2] if past else 0
    total = c.length(node[grouped.TOTAL].entries.item(), c.domain.most(before + count))
    if node.attr("do_rotary"):
        c.domain.require(size.less(total, node[grouped.COS].sizes[0] + 1), "its table of rotations is too short")
    if isinstance(before, Size):
        return c.matched(total, before + count), before + count
    fits = size.either(size.equal(total, before + count), size.less(total, before + 1))
    c.domain.require(fits, "its total length does not fit its cache")
    c.domain.require(size.less(count, total + 1), "it has more new tokens than its total length")
    return total, size.maximum(total, before)


def _buffers(
    c: Bounder, node: Node, batch: Number, count: Number, total: Number, present: Number
) -> list[Value | None]:
    """The node's inputs, in buffers that fit together."""
    buffers = node.values
    for at in (grouped.QUERY, grouped.KEY, grouped.VALUE, grouped.POSITION_IDS):
        if x := node.optional(at):
            node.require_fixed(x, range(2, x.rank), "its heads lie along that axis")
            buffers[at] = c.fit(x.value, [c.matched(x.sizes[0], batch), c.matched(x.sizes[1], count), *x.sizes[2:]])
    for at in (grouped.PAST_KEY, grouped.PAST_VALUE):
        if x := node.optional(at):
            node.require_fixed(x, (1, 3), "it counts the heads or their size")
            c.matched(x.sizes[2], node[grouped.PAST_KEY].sizes[2])
            buffers[at] = c.fit(x.value, [c.matched(x.sizes[0], batch), x.sizes[1], present, x.sizes[3]])
    places = node[grouped.LAST_PLACES]
    buffers[grouped.LAST_PLACES] = c.fit(places.value, [c.matched(places.sizes[0], batch), *places.sizes[1:]])
    if bias := node.optional(grouped.BIAS):
        sizes = [batch, node.attr("num_heads"), c.matched(bias.sizes[2], count), c.matched(bias.sizes[3], total)]
        buffers[grouped.BIAS] = c.stretched(bias, sizes)
    return buffers


def _all_rows_are_full(c: Bounder, node: Node, attention: grouped.GroupedAttention, total: Number) -> Value:
    """A shorter row puts its new tokens among the old positions. All layers share one test."""
    b, batch = c.b, node[grouped.QUERY].sizes[0]

    def are_full() -> Value:
        is_short = c.filled(Tensor.of(b.less(attention.lengths, total), [batch, 1]), neutral=False)
        return b.less(b.reshape(b.ReduceMax(b.cast(is_short, np.int32)), [1]), 1)

    return b.shared(("full rows", node[grouped.LAST_PLACES], total.key if isinstance(total, Size) else total), are_full)


def _flag_refused_values(c: Bounder, node: Node, attention: grouped.GroupedAttention, total: Number) -> None:
    """Lengths that do not fit the tokens, and positions past the table. All layers share one test."""
    b, (batch, count, _) = c.b, node[grouped.QUERY].sizes
    given = [node.optional(at) for at in (grouped.LAST_PLACES, grouped.POSITION_IDS, grouped.COS)]

    def is_refused() -> Value:
        lengths, least = attention.lengths, size.where(size.equal(count, total), 1, count)
        signs = [b.less(lengths, least), b.less(total, lengths)]
        if node.attr("do_rotary") and node.optional(grouped.POSITION_IDS):
            signs += [b.less(attention.positions, 0), b.less(node[grouped.COS].sizes[0] - 1, attention.positions)]
        wrong = functools.reduce(b.Or, signs)
        inside = c.filled(Tensor.of(wrong, [batch, 1 if wrong.dim(1) == 1 else count]), neutral=False)
        return b.less(0, b.reshape(b.ReduceMax(b.cast(inside, np.int32)), [1]))

    sizes = (each.key if isinstance(each, Size) else each for each in (count, total))
    c.overflows.append(b.shared(("refused lengths", *given, *sizes), is_refused))


_HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_REWRITES, written_out),
    **dict.fromkeys(_BY_ROW, by_row),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), skip_normalization),
    "GroupQueryAttention": grouped_attention,
}
HANDLERS = {f"com.microsoft:{name}": handler for name, handler in _HANDLERS.items()}
