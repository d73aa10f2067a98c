"""What the operators' handlers are written with: neutral padding, and moving data by a size."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from rocmfix.graph.tensors import Array
from rocmfix.passes.bound import size
from rocmfix.passes.bound.domain import Domain
from rocmfix.passes.bound.emitter import LARGEST, Count, Emitter
from rocmfix.passes.bound.size import Number, Size, Variable
from rocmfix.passes.bound.tensor import Element, ShapeEntry, Tensor
from rocmfix.rules import Refusal, Value
from rocmfix.rules.barriers import gathered

_COPIES_OF_A_SIZE = 4
_GATHER_ND_SINCE = 11


class Padding:
    def __init__(self, b: Emitter, domain: Domain, max_length: int | None) -> None:
        self.b, self.domain, self._max_length = b, domain, max_length
        self.overflows: list[Value] = []
        """Each is true in a run that the buffers are too small for."""
        self.limited: set[str] = set()
        """The original's tensors that --max-length bounds."""
        self._making: Sequence[str] = ()
        self._readers = Counter[str]()
        self._lengths: dict[Element, Number] = {}

    def tensor(self, value: Value, sizes: Sequence[Number], **more: Any) -> Tensor:
        """A result, in a buffer that is just large enough."""
        for each in sizes:
            self.domain.require(size.less(-1, each), "its output has a negative size")
        settled = [self.domain.settled(each) for each in sizes]
        return Tensor.of(self.fit(value, settled), settled, **more)

    def fit(self, value: Value, sizes: Sequence[Number]) -> Value:
        """The same elements at the same places, in a buffer with room for just these sizes."""
        wanted = [self.domain.most(each) for each in sizes]
        if 0 in value.shape and value.shape != tuple(wanted):
            return self.b.const(np.zeros(wanted, value.dtype))
        for axis, (has, count) in enumerate(zip(value.shape, wanted, strict=True)):
            if has > count:
                value = self.b.slice(value, axis, 0, count)
            elif has < count:
                value = self.b.Gather(value, np.minimum(np.arange(count), has - 1), axis=axis)
        return value

    def filled(self, x: Tensor, axes: Sequence[int] | None = None, neutral: Value | Any = 0) -> Value:
        """With `neutral` in the padding of these axes. It selects, because a product would keep a NaN."""
        ranged, b = x.ranged(axes), self.b
        if not ranged or (ranged == [x.zero_axis] and not isinstance(neutral, Value) and neutral == 0):
            return x.value
        inside = self.inside(x, ranged[0])
        for axis in ranged[1:]:
            inside = b.And(inside, self.inside(x, axis))
        return self.select(inside, x.value, neutral)

    def inside(self, x: Tensor, axis: int) -> Value:
        return self.is_before(x.sizes[axis], x.value.dim(axis), axis, x.rank)

    def is_before(self, end: Number, count: int, axis: int, rank: int) -> Value:
        """For each of `count` places along an axis."""
        b, key = self.b, ("before", end.key if isinstance(end, Size) else end, count, rank - axis)
        return b.shared(key, lambda: b.along(b.less(b.positions(count), end), axis, rank))

    def select(self, condition: Value, chosen: Value, other: Value | Any) -> Value:
        """Where, also for the types that ONNX Runtime's lacks."""
        b, dtype = self.b, chosen.dtype
        if dtype.kind == "b" and not isinstance(other, Value):
            # An And with a constant stops MIGraphX's pointwise fusion with an assertion.
            return b.Or(b.Not(condition), chosen) if other else b.And(condition, chosen)
        other = other if isinstance(other, Value) else b.const(other, dtype)
        if dtype.kind == "b":
            return b.Or(b.And(condition, chosen), b.And(b.Not(condition), other))
        wide = np.dtype(np.int32) if dtype.kind in "iu" and dtype.itemsize < 4 else dtype
        return b.cast(b.Where(condition, b.cast(chosen, wide), b.cast(other, wide)), dtype)

    def positions(self, count: Number) -> Value:
        return self.b.positions(self.domain.most(count))

    def take(self, x: Value, axis: int, index: Value, last: Number | None = None) -> Value:
        """An index in the padding may point anywhere, and must not read out of bounds."""
        if not x.dim(axis):
            return self.b.const(np.zeros([*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]], x.dtype))
        return self.b.Gather(x, self.b.clamp(index, 0, x.dim(axis) - 1 if last is None else last), axis=axis)

    def shifted(self, x: Value, axis: int, by: Number, count: Number) -> Value:
        """Element i of the result is element i - `by`."""
        if by != 0 and x.dim(axis) > 1:
            return self.take(x, axis, self.positions(count) - self.b.integer(by))
        return x if x.dim(axis) == 1 else self.fit(x, replaced(x.shape, axis, count))

    def surrounded(self, x: Tensor, axis: int, before: Number, after: Number, neutral: Value | Any) -> Tensor:
        """Padded by a constant at its true ends. A negative amount crops."""
        b, total = self.b, x.sizes[axis] + before + after
        if before == after == 0:
            return x
        # Comparing with several sizes that are made from `before` stops MIGraphX's pointwise fusion with an assertion.
        source = self.positions(total) if before == 0 else self.positions(total) - b.integer(before)
        inside = b.less(source, x.sizes[axis])
        inside = inside if before == 0 else b.And(inside, b.less(-1, source))
        value = self.select(b.along(inside, axis, x.rank), self.shifted(x.value, axis, before, total), neutral)
        return self.tensor(value, replaced(x.sizes, axis, total))

    def matched(self, a: Number, b: Number) -> Number:
        """The size of two axes that have to be equal."""
        self.domain.require(size.equal(a, b))
        return b if isinstance(b, int) else a

    def broadcast_sizes(self, shapes: Sequence[Sequence[Number]]) -> list[Number]:
        result: list[Number] = [1] * max(map(len, shapes))
        for shape in shapes:
            for axis, other in enumerate(shape, len(result) - len(shape)):
                own = result[axis]
                if own == 1:
                    result[axis] = other
                elif other != 1 and not self.domain.same(own, other):
                    is_one = size.equal(own, 1)
                    self.domain.require(size.either(size.equal(own, other), size.either(is_one, size.equal(other, 1))))
                    both = size.where(is_one, other, own)
                    result[axis] = next((each for each in (own, other) if self.domain.same(each, both)), both)
        return result

    def stretched(self, x: Tensor, sizes: Sequence[Number]) -> Value:
        """Ready to broadcast to these sizes. An axis that is 1 at only some sizes has to be repeated here."""
        value, wanted = x.value, list(sizes[len(sizes) - x.rank :])
        for axis, own in enumerate(x.sizes):
            if own == 1:
                wanted[axis] = 1
            elif not self.domain.same(own, wanted[axis]):
                value = self.take(value, axis, self.b.minimum(self.positions(wanted[axis]), own - 1))
        return self.fit(value, wanted)

    def written(self, entries: Array, dtype: np.dtype[Any]) -> Value:
        """The result of shape arithmetic as a tensor."""
        b, items = self.b, list(entries.flat)
        if not any(isinstance(each, Size) for each in items):
            return b.const(np.array(items, dtype).reshape(entries.shape))

        def make() -> Value:
            parts = [b.cast(b.integer(n), dtype) if isinstance(n, Size) else b.const([n], dtype) for n in items]
            return b.reshape(b.concat(parts, 0), entries.shape)

        return b.shared((dtype, entries.shape, *(getattr(each, "key", each) for each in items)), make)

    def beside_a_reduction(self, true_size: Value) -> Value:
        """The GPU pipeline fuses a norm into one kernel, which does not compile if it reads one size twice.

        In the original, a size is a constant. Here each further reader gets a copy of its own.
        """
        readers = self._readers[true_size.name]
        self._readers[true_size.name] += 1
        variant = readers % _COPIES_OF_A_SIZE
        return gathered(self.b, true_size, variant - 1) if variant and self.b.opset >= _GATHER_ND_SINCE else true_size

    def integer(self, entry: ShapeEntry) -> Count:
        if not isinstance(entry, Element):
            return entry
        b, source = self.b, entry.tensor.value
        value = b.slice(b.reshape(source, [math.prod(source.shape)]), 0, entry.position, entry.position + 1)
        if value.dtype.itemsize > 4:
            value = b.Where(b.Less(value, LARGEST), b.Where(b.Less(value, -LARGEST), -LARGEST, value), LARGEST)
        return b.cast(value, np.int32)

    def length(self, entry: ShapeEntry, most: int | None = None) -> Number:
        """An entry as a size. `most` is its natural bound, if it has one."""
        if isinstance(entry, Element) and entry not in self._lengths:
            value = self.b.integer(self.integer(entry))
            self._lengths[entry] = self.counted(value, most)
            self.overflows.append(self.b.less(value, 0))
        return self._lengths[entry] if isinstance(entry, Element) else entry

    def counted(self, value: Value, most: int | None = None) -> Number:
        """A size that data decides."""
        if most is None:
            if (most := self._max_length) is None:
                raise Refusal("data decides the length of its output, and nothing bounds that; pass --max-length")
            self.overflows.append(self.b.less(most, value))
            self.limited.update(self._making)
        if not most:
            return 0
        variable = Variable("a length that data decides", 0, most)
        self.b.define(variable, self.b.clamp(value, 0, most))
        return variable


def replaced(sizes: Sequence[Number], axis: int, *new: Number) -> list[Number]:
    return [*sizes[:axis], *new, *sizes[axis + 1 :]]
