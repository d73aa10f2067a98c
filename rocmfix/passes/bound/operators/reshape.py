"""Operators that only renumber the elements. Padding inside a merged axis has to be squeezed out."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from rocmfix.passes.bound import size
from rocmfix.passes.bound.bounder import Bounder, Handler, Results
from rocmfix.passes.bound.size import Number, Size
from rocmfix.passes.bound.tensor import Node, Tensor
from rocmfix.rules import Refusal, Value


def transpose(c: Bounder, node: Node) -> Results:
    x = node[0]
    return Tensor.of(c.copy(node)[0], [x.sizes[axis] for axis in node.attr("perm") or reversed(range(x.rank))])


def unsqueeze(c: Bounder, node: Node) -> Results:
    sizes, axes = list(node[0].sizes), node.constants("axes") or []
    for axis in sorted(each % (len(sizes) + len(axes)) for each in axes):
        sizes.insert(axis, 1)
    return Tensor.of(c.copy(node)[0], sizes)


def squeeze(c: Bounder, node: Node) -> Results:
    x, listed = node[0], node.constants("axes")
    axes = [each % x.rank for each in listed or (axis for axis, n in enumerate(x.sizes) if n == 1)]
    if not listed:
        may_go = [axis for axis in x.ranged() if c.domain.most(size.equal(x.sizes[axis], 1))]
        node.require_fixed(x, may_go, "it removes that axis only when its size is 1; start the range at 2")
    for axis in axes:
        c.matched(x.sizes[axis], 1)
    return reshaped(c, x, [n for axis, n in enumerate(x.sizes) if axis not in axes])


def flatten(c: Bounder, node: Node) -> Results:
    x, axis = node[0], node.attr("axis")
    return reshaped(c, x, [size.product(x.sizes[:axis]), size.product(x.sizes[axis:])])


def reshape(c: Bounder, node: Node) -> Results:
    x, sizes = node[0], list(map(c.length, node.listed("shape") or ()))
    for axis, (given, own) in enumerate(zip(sizes, x.sizes, strict=False)):
        if given == 0 and not node.attr("allowzero"):
            sizes[axis] = own
    if any(isinstance(each, Size) and c.domain.least(each) < 0 for each in sizes):
        raise Refusal("an entry of its shape is negative at some sizes")
    # Cancelling first keeps the formulas short.
    own_sizes, asked = list(x.sizes), []
    for each in sizes:
        twin = next((at for at, own in enumerate(own_sizes) if each != -1 and c.domain.same(own, each)), None)
        if twin is not None:
            del own_sizes[twin]
        elif each != -1:
            asked.append(each)
    count, rest = size.product(own_sizes), size.product(asked)
    left = count // size.maximum(rest, 1) if -1 in sizes else 1
    c.domain.require(size.equal(count, rest * left), "its shape does not hold as many elements as its input")
    return reshaped(c, x, [left if each == -1 else each for each in sizes])


def reshaped(c: Bounder, x: Tensor, wanted: Sequence[Number]) -> Tensor:
    sizes = [c.domain.settled(each) for each in wanted]
    if 0 in sizes:
        return Tensor.of(c.b.const(np.zeros(list(map(c.domain.most, sizes)), x.dtype)), sizes)
    x = c.tensor(x.value, x.sizes)
    groups = list(_groups(c, x.sizes, sizes))
    have, need = ([math.prod(map(c.domain.most, each[side])) for each in groups] for side in (0, 1))
    value = x.value
    if have != need or not all(_is_packed(own) and _is_packed(new) for own, new in groups):
        value = c.b.reshape(value, have)
        for axis, (own, new) in enumerate(groups):
            if not (_is_packed(own) and _is_packed(new)):
                value = c.take(value, axis, _sources(c, own, new))
        value = c.fit(value, need)
    return Tensor.of(c.b.reshape(value, list(map(c.domain.most, sizes))), sizes)


def _groups(c: Bounder, own: Sequence[Number], new: Sequence[Number]) -> Iterator[tuple[list[Number], list[Number]]]:
    """The shortest runs of old and new axes that hold the same elements."""
    own, new = [n for n in own if n != 1], [n for n in new if n != 1]
    while own or new:
        ends = sorted(((i, j) for i in range(1, len(own) + 1) for j in range(1, len(new) + 1)), key=sum)
        matches = ((i, j) for i, j in ends if c.domain.same(size.product(own[:i]), size.product(new[:j])))
        i, j = next(matches, (len(own), len(new)))
        yield own[:i], new[:j]
        own, new = own[i:], new[j:]


def _is_packed(sizes: Sequence[Number]) -> bool:
    """Whether all the padding comes after all the elements."""
    return not any(isinstance(each, Size) for each in sizes[1:])


def _sources(c: Bounder, own: Sequence[Number], new: Sequence[Number]) -> Value:
    """For each place in the new buffer, the place in the old one."""
    b = c.b
    number = c.positions(new[0] if new else 1)
    for each in new[1:]:
        number = b.reshape(number, [number.dim(0), 1]) * b.integer(each) + c.positions(each)
        number = b.reshape(number, [math.prod(number.shape)])
    if _is_packed(own):
        return number
    source, stride = b.integer(0), 1
    for each in reversed(own[1:]):
        rest = b.divide(number, size.maximum(each, 1))
        source, number, stride = source + (number - rest * b.integer(each)) * stride, rest, stride * c.domain.most(each)
    return source + number * stride


HANDLERS: dict[str, Handler] = {
    "Flatten": flatten, "Reshape": reshape, "Squeeze": squeeze, "Transpose": transpose, "Unsqueeze": unsqueeze,
}  # fmt: skip
