"""Writes the new graph, and computes true sizes in it. They are int32, which the GPU pipeline computes exactly."""

import contextlib
from collections.abc import Callable, Hashable, Iterator

import numpy as np
from onnx import NodeProto

from rocmfix.graph.edit import Namer
from rocmfix.passes.bound.size import Number, Size, Variable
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
        self._shared[variable.size.key] = value

    def integer(self, number: Count) -> Value:
        """A size has the shape [1], so that it broadcasts."""
        if isinstance(number, Size):
            return self.shared(number.key, lambda: self._computed(number))
        if isinstance(number, Value):
            return number
        dtype = "bool" if isinstance(number, bool) else "int32"
        return self.shared((dtype, number), lambda: self.const([max(min(number, LARGEST), -LARGEST)], dtype))

    def can_compute(self, size: Size) -> bool:
        return all(each.size.key in self._shared for each in size.variables)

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

    def _position(self, x: Value, variable: Variable) -> Value:
        return x - variable.low if variable.step == 1 else self.divide(x - variable.low, variable.step)

    def divide(self, a: Count, b: Count) -> Value:
        return self.integer(a) / self.integer(b)

    def along(self, vector: Value, axis: int, rank: int) -> Value:
        """Shaped to broadcast along one axis."""
        return self.reshape(vector, [vector.dim(0), *[1] * (rank - 1 - axis)])

    def _computed(self, size: Size) -> Value:
        tables = [np.asarray(each.table if isinstance(each, Size) else each) for each in (size, *size.operands)]
        is_small = all(each.dtype.kind in "ib" and each.min() >= -LARGEST and each.max() <= LARGEST for each in tables)
        if size.op and is_small and (size.op != "Where" or size.table.dtype.kind == "i"):
            return self.op(size.op, *map(self.integer, size.operands))
        # The GPU may round floats in another way, and a size must not move by that.
        place = self.integer(0)
        for each in size.variables:
            place = place * each.count + self._position(self.integer(each.size), each)
        table = size.table.ravel()
        return self.Gather(
            self.const(table.clip(-LARGEST, LARGEST).astype(np.int32) if table.dtype.kind in "iu" else table), place
        )
