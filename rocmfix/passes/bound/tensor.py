"""A tensor of the original as the bounded model holds it: a static buffer, and the true size of each axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from onnx import NodeProto

from rocmfix.graph import protos
from rocmfix.graph.tensors import Array
from rocmfix.passes.bound.size import Number, Size
from rocmfix.rules import Refusal, Value

_MOST_ENTRIES = 64


@dataclass(eq=False)
class Tensor:
    """What lies past the true sizes is padding. It may hold anything, NaN too."""

    make: Callable[[], Value]
    """Most shape arithmetic is never needed in the graph, so it is written only on demand."""
    dtype: np.dtype[Any]
    sizes: tuple[Number, ...]
    is_constant: bool = False
    known: Array | None = None
    """For the result of shape arithmetic: its `entries`."""
    zero_axis: int | None = None
    """An axis whose padding is known to hold zeros."""
    extends: Tensor | None = None
    """The tensor that a Concat appended to."""
    keeps_all: Value | bool = False
    """Whether it starts with all of `extends`, unchanged. Where the values decide that, it is a bool[1]."""
    is_read: bool = False
    is_reduced: bool = False
    """A reduction made it, perhaps through elementwise nodes."""

    @classmethod
    def of(cls, value: Value, sizes: Sequence[Number] | None = None, **more: Any) -> Tensor:
        return cls(lambda: value, value.dtype, value.shape if sizes is None else tuple(sizes), **more)

    @cached_property
    def value(self) -> Value:
        return self.make()

    @property
    def rank(self) -> int:
        return len(self.sizes)

    def ranged(self, axes: Sequence[int] | None = None) -> list[int]:
        """Those of the axes whose size varies."""
        return [axis for axis in (range(self.rank) if axes is None else axes) if isinstance(self.sizes[axis], Size)]

    @property
    def is_small(self) -> bool:
        shape = [each for each in self.sizes if isinstance(each, int)]
        return len(shape) == self.rank and math.prod(shape) <= _MOST_ENTRIES

    def learn(self, entries: Array) -> None:
        """Takes over those that are not None."""
        pairs = zip(entries.flat, self.entries.flat, strict=True)
        self.known = self.entries = objects([own if each is None else each for each, own in pairs], entries.shape)

    @cached_property
    def entries(self) -> Array:
        """Each element of a small tensor: a constant, a `Size`, or an `Element`."""
        if self.known is not None:
            return self.known
        if not self.is_small:
            raise Refusal("an input that sets its shape is itself of a varying size")
        if self.is_constant:
            return self.value.array.astype(object)
        return objects([Element(self, at) for at in range(math.prod(self.value.shape))], self.value.shape)


@dataclass(frozen=True)
class Element:
    """A number that only the data can tell."""

    tensor: Tensor
    position: int


ShapeEntry = Number | Element


def objects(items: Sequence[Any], shape: Sequence[int]) -> Array:
    return np.array([*items, None], object)[:-1].reshape(shape)


@dataclass(frozen=True)
class Node:
    proto: NodeProto
    inputs: list[Tensor | None]
    opsets: dict[str, int]

    @property
    def op_type(self) -> str:
        return self.proto.op_type

    @cached_property
    def given(self) -> dict[str, Any]:
        return protos.attributes(self.proto)

    def attr(self, name: str, default: Any = None) -> Any:
        """The node's attribute, else the default in ONNX's schema, else `default`."""
        return self.given[name] if name in self.given else protos.default_of(self.proto, self.opsets, name, default)

    def optional(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def __getitem__(self, position: int) -> Tensor:
        if (tensor := self.optional(position)) is None:
            raise Refusal(f"it lacks input {position}")
        return tensor

    @property
    def values(self) -> list[Value | None]:
        return [each.value if each else None for each in self.inputs]

    def axis(self, default: int = 0) -> int:
        return int(self.attr("axis", default) % self[0].rank)

    def listed(self, name: str) -> list[ShapeEntry] | None:
        """A list that is an attribute in old opsets, and an input in new ones."""
        if name in self.given:
            return list(np.ravel(self.given[name]).tolist())
        schema = protos.find_schema(self.proto, self.opsets)
        formals = [each.name for each in schema.inputs] if schema else []
        tensor = self.optional(formals.index(name)) if name in formals else None
        return None if tensor is None else list(tensor.entries.ravel())

    def constants(self, name: str) -> list[int] | None:
        entries = self.listed(name)
        numbers = [each for each in entries or () if not isinstance(each, Size | Element)]
        if entries and len(numbers) < len(entries):
            raise Refusal(f"its '{name}' is not constant")
        return None if entries is None else numbers

    def wants(self, position: int) -> bool:
        return position < len(self.proto.output) and bool(self.proto.output[position])

    def require_fixed(self, tensor: Tensor, axes: Sequence[int] | None, reason: str) -> None:
        if ranged := tensor.ranged(axes):
            name = self.proto.input[self.inputs.index(tensor)]
            raise Refusal(f"axis {ranged[0]} of '{name}' varies, and {reason}")
