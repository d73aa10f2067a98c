"""Writes the new graph, and computes true sizes in it. They are int32, which the GPU pipeline computes exactly."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator

import numpy as np
from onnx import NodeProto

from rocmfix.graph.edit import Namer
from rocmfix.passes.bound.size import Number, Size, Variable
from rocmfix.passes.bound.size_forms import Affine, Tabled, ends_of, grid_of, require_room, values_of
from rocmfix.rules import Builder, Refusal, Value

LARGEST = 1 << 30
Count = Value | Number


class Emitter(Builder):
    def __init__(self, opsets: dict[str, int], fresh: Namer) -> None:
        super().__init__(opsets, "sizes", fresh)
        self._main = self.nodes
        self._shared: dict[Hashable, Value] = {}

    @contextlib.contextmanager
    def writing(self, prefix: str, nodes: list[NodeProto] | None = None) -> Iterator[None]:
        """New names start with `prefix`, and new nodes go to `nodes` if it is given."""
        before = self._prefix, self.nodes
        self._prefix, self.nodes = prefix, self.nodes if nodes is None else nodes
        try:
            yield
        finally:
            self._prefix, self.nodes = before

    def shared(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Made once, and in the main graph, where every body can read it."""
        if key not in self._shared:
            with self.writing("sizes", self._main):
                self._shared[key] = make()
        return self._shared[key]

    def define(self, variable: Variable, value: Value) -> None:
        if self.nodes is not self._main:
            raise Refusal("data decides a length inside a branch; compute it before the If")
        self._shared[variable.key] = value

    def integer(self, number: Count) -> Value:
        """A size has the shape [1], so that it broadcasts."""
        if isinstance(number, Size):
            return self.shared(number.key, lambda: self._computed(number))
        if isinstance(number, Value):
            return number
        dtype = "bool" if isinstance(number, bool) else "int32"
        return self.shared((dtype, number), lambda: self.const([max(min(number, LARGEST), -LARGEST)], dtype))

    def can_compute(self, size: Size) -> bool:
        return all(each.key in self._shared for each in size.variables)

    def positions(self, count: int) -> Value:
        return self.shared(("positions", count), lambda: self.const(np.arange(count, dtype=np.int32)))

    def less(self, a: Count, b: Count) -> Value:
        return self.Less(self.integer(a), self.integer(b))

    def where(self, condition: Count, a: Count, b: Count) -> Value:
        return self.Where(*map(self.integer, (condition, a, b)))

    # Min, Max and Clip take integers only from opset 12.
    def minimum(self, a: Count, b: Count) -> Value:
        return self.where(self.less(a, b), a, b)

    def maximum(self, a: Count, b: Count) -> Value:
        return self.where(self.less(a, b), b, a)

    def clamp(self, x: Count, low: Count, high: Count) -> Value:
        return self.maximum(self.minimum(x, high), low)

    def nearest_below(self, x: Value, variable: Variable) -> Value:
        """The variable's largest value that is at most `x`, or else its least."""
        clamped = self.clamp(x, variable.low, variable.high)
        return clamped if variable.step == 1 else self._position(clamped, variable) * variable.step + variable.low

    def _position(self, x: Value, axis: Size) -> Value:
        offset = x - axis.steps.start
        return offset if axis.steps.step == 1 else self.divide(offset, axis.steps.step)

    def divide(self, a: Count, b: Count) -> Value:
        return self.integer(a) / self.integer(b)

    def along(self, vector: Value, axis: int, rank: int) -> Value:
        """Shaped to broadcast along one axis."""
        return self.reshape(vector, [vector.dim(0), *[1] * (rank - 1 - axis)])

    def _computed(self, size: Size) -> Value:
        if isinstance(size, Affine) and _fits(size, *(term * times for term, times in size.terms)):
            return self._summed(size)
        if size.op and _fits(size, *size.operands):
            operands = list(map(self.integer, size.operands))
            return functools.reduce(self.Mul, operands) if size.op == "Mul" else self.op(size.op, *operands)
        # The GPU may round floats in another way, and a size must not move by that.
        axes = size.axes if isinstance(size, Tabled) else size.variables
        require_room(axes)
        place = self.integer(0)
        for each in axes:
            place = place * len(each.steps) + self._position(self.cast(self.integer(each), np.int32), each)
        table = size.at(grid_of({each: values_of(each) for each in axes})).ravel()
        return self.Gather(
            self.const(table.clip(-LARGEST, LARGEST).astype(np.int32) if table.dtype.kind in "iu" else table), place
        )

    def _summed(self, size: Affine) -> Value:
        added, taken = list[Value](), list[Value]()
        for term, times in size.terms:
            value = self.integer(term)
            (added if times > 0 else taken).append(value if abs(times) == 1 else value * self.integer(abs(times)))
        if size.constant or not added:
            added.append(self.integer(size.constant))
        return functools.reduce(self.Sub, taken, functools.reduce(self.Add, added))


def _fits(*numbers: Number) -> bool:
    return all(ends_of(each).peak <= LARGEST for each in numbers)
