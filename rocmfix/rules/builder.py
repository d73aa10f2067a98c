"""A small graph builder, so that a rewrite reads like the formula that it implements: `x * b.Tanh(b.Softplus(x))`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import deepcopy
from enum import Enum, auto
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from rocmfix.findings import NodeRef
from rocmfix.graph import protos, tensors
from rocmfix.graph.edit import Namer
from rocmfix.graph.infer import INFERENCE_ERRORS
from rocmfix.graph.tensors import Array, Spec

_LARGEST_SHAPE_DATA = 64


class Remedy(Enum):
    """What would get a rewrite past a refusal."""

    NEWER_OPSET = auto()
    APPROXIMATE = auto()
    MORE_TIME = auto()
    OTHER_FLAGS = auto()
    """Other sizes, a pin or a cut, as the refusal's text says."""


ON_THE_HOST = "`rocmfix deploy` runs it on the host, and `freeze --outputs` cuts the graph before it"
"""What to do about a node whose size data decides."""


class Refusal(Exception):
    """Why a rewrite does not apply. Users read it, so say what is in the way and what would work.

    With no text, it says that the rewrite was never meant for this node.
    """

    def __init__(self, reason: str = "", remedy: Remedy | None = None, *, node: NodeRef | None = None) -> None:
        super().__init__(reason)
        self.remedy, self.node = remedy, node


class Value:
    """A tensor. Asking for what is not fixed (a size, a constant's contents) refuses the rewrite."""

    __array_ufunc__ = None  # so that `array * value` comes here

    def __init__(
        self, builder: Builder, name: str, spec: Spec | None, load: Callable[[], Array | None] | None = None
    ) -> None:
        self._builder, self.name, self.spec, self._load = builder, name, spec, load

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.spec is None:
            raise Refusal(f"'{self.name}' is not a tensor of a known type")
        return self.spec.dtype

    @property
    def rank(self) -> int:
        if self.spec is None or self.spec.shape is None:
            raise Refusal(f"the rank of '{self.name}' is not known")
        return len(self.spec.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.dim(axis) for axis in range(self.rank))

    def dim(self, axis: int) -> int:
        size = self.fixed_dim(axis) if self.rank else None
        if size is None:
            raise Refusal(f"it needs a fixed size for axis {axis} of '{self.name}'", Remedy.OTHER_FLAGS)
        return size

    def fixed_dim(self, axis: int) -> int | None:
        """It never refuses."""
        shape = (self.spec and self.spec.shape) or ()
        size = shape[axis] if -len(shape) <= axis < len(shape) else None
        return size if isinstance(size, int) else None

    @cached_property
    def constant(self) -> Array | None:
        """The contents, if they are the same for every input. Sample values never appear here."""
        return self._load() if self._load else None

    @property
    def array(self) -> Array:
        if self.constant is None:
            raise Refusal(
                f"'{self.name}' is known only at run time; --pin the input that it comes from", Remedy.OTHER_FLAGS
            )
        return self.constant

    @property
    def scalar(self) -> Any:
        """ONNX's checker lets many operators have a list where the standard wants one value."""
        if self.array.size != 1:
            raise Refusal(f"'{self.name}' should hold one value, and holds {self.array.size}")
        return self.array.item()

    def __add__(self, other: Operand) -> Value:
        return self._builder.op("Add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return self._builder.op("Add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return self._builder.op("Sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self._builder.op("Sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self._builder.op("Mul", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return self._builder.op("Mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return self._builder.op("Div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self._builder.op("Div", other, self)

    def __matmul__(self, other: Operand) -> Value:
        return self._builder.op("MatMul", self, other)

    def __neg__(self) -> Value:
        return self._builder.op("Neg", self)


Operand = Value | Array | np.generic | float | int | bool | Sequence[Any] | None


class Builder:
    """Emits nodes that are valid at the model's own opset, and infers their types as it goes.

    `b.Relu(x)` or `b.op("Relu", x)` makes any standard operator. Plain numbers, lists and arrays become constants of
    the type that the operator needs there. What ONNX moved from an attribute to an input (`axes`, `pads`, `split`,
    `min`, …) can always be given by keyword.
    """

    def __init__(self, opsets: dict[str, int], prefix: str, fresh: Namer) -> None:
        self.opsets, self._prefix, self._fresh = opsets, prefix, fresh
        self.opset = opsets.get("", 13)
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []
        self.imports: dict[str, int] = {}
        """Opsets that the nodes need, should the model lack them."""
        self.origins: dict[str, NodeRef] = {}
        """For the nodes that stand for another node of the user's file than the one that is rewritten."""

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return partial(self.op, op_type)

    def name(self, hint: str) -> str:
        return self._fresh(f"{self._prefix}/{hint}")

    def const(self, data: Any, dtype: Any = None) -> Value:
        array = np.asarray(data) if dtype is None else np.asarray(data).astype(dtype)
        self.initializers.append(numpy_helper.from_array(array, self.name("const")))
        return Value(self, self.initializers[-1].name, tensors.spec_of(array), lambda: array)

    def op(self, op_type: str, *inputs: Operand, **attributes: Any) -> Value:
        return self.multi(op_type, 1, *inputs, **attributes)[0]

    def multi(self, op_type: str, count: int, *inputs: Operand, **attributes: Any) -> list[Value]:
        """An operator with `count` outputs. Attributes that are None are left out."""
        schema = protos.find_schema(NodeProto(op_type=op_type), {"": self.opset})
        if schema is None:
            raise Refusal(
                f"it needs {op_type}, which opset {self.opset} lacks; export with a newer opset", Remedy.NEWER_OPSET
            )
        operands = list(inputs)
        given = {key: value for key, value in attributes.items() if value is not None}
        for position, formal in enumerate(schema.inputs):
            if formal.name in given and formal.name not in schema.attributes:
                operands += [None] * (position + 1 - len(operands))
                operands[position] = given.pop(formal.name)
        while operands and operands[-1] is None:
            operands.pop()
        if unknown := given.keys() - schema.attributes.keys():
            raise Refusal(f"it needs {op_type}'s {min(unknown)}, which opset {self.opset} lacks", Remedy.NEWER_OPSET)
        values = self._typed(schema, operands)
        name = self.name(op_type)
        outputs = [self._fresh(f"{name}_out") for _ in range(count)]
        node = helper.make_node(op_type, [value.name if value else "" for value in values], outputs, name)
        node.attribute.extend(_attribute(schema, key, value) for key, value in given.items())
        return self.emit(node, values)

    def emit(self, node: NodeProto, inputs: Sequence[Value | None]) -> list[Value]:
        """Add a finished node, whose names must be fresh. Its outputs get what types inference can give."""
        self.nodes.append(node)
        specs = {name: tensors.declared_spec(kind) for name, kind in self._inferred(node, inputs).items()}
        return [Value(self, name, specs.get(name)) for name in node.output]

    def _inferred(self, node: NodeProto, inputs: Sequence[Value | None]) -> dict[str, onnx.TypeProto]:
        schema, known = protos.find_schema(node, self.opsets), [value for value in inputs if value]
        if not schema or any(value.spec is None for value in known) or any(protos.subgraphs(node)):
            return {}
        small = (each for each in known if each.spec and each.spec.size <= _LARGEST_SHAPE_DATA)
        data = {each.name: numpy_helper.from_array(each.constant) for each in small if each.constant is not None}
        try:
            return self.output_types(schema, node, known, data)
        except INFERENCE_ERRORS as error:
            reason = f"it needs a {node.op_type} that opset {self.opset} does not allow: {error}"
            raise Refusal(reason, Remedy.NEWER_OPSET) from None

    def output_types(
        self, schema: onnx.defs.OpSchema, node: NodeProto, reads: Sequence[Value], data: dict[str, TensorProto]
    ) -> dict[str, onnx.TypeProto]:
        declared = {each.name: each.spec.value_info(each.name).type for each in reads if each.spec}
        declared[""] = onnx.TypeProto()
        imports = [helper.make_opsetid(*entry) for entry in self.opsets.items()]
        return onnx.shape_inference.infer_node_outputs(schema, node, declared, data, opset_imports=imports)

    def copy(self, node: NodeProto) -> NodeProto:
        """With fresh names for itself and its outputs. It is yet to be emitted."""
        made = deepcopy(node)
        made.name = self.name(node.op_type)
        made.output[:] = [name and self.name("result") for name in node.output]
        return made

    def cast(self, value: Value, dtype: Any) -> Value:
        return value if value.dtype == np.dtype(dtype) else self.op("Cast", value, to=tensors.element_type(dtype))

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        """Also to a scalar, which MIGraphX's Reshape cannot make."""
        if value.spec and value.spec.dims == tuple(shape):
            return value
        if not len(shape):
            return self.op("Squeeze", self.reshape(value, [1]), axes=[0])
        return self.op("Reshape", value, list(shape), allowzero=1 if 0 in shape else None)

    def transpose(self, value: Value, order: Sequence[int]) -> Value:
        return value if list(order) == sorted(order) else self.op("Transpose", value, perm=list(order))

    def slice(self, value: Value, axis: int, start: int, end: int) -> Value:
        return self.op("Slice", value, starts=[start], ends=[end], axes=[axis % value.rank])

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=axis)

    def _typed(self, schema: onnx.defs.OpSchema, operands: list[Operand]) -> list[Value | None]:
        kinds = [schema.inputs[min(position, len(schema.inputs) - 1)].type_str for position in range(len(operands))]
        bound = {
            k: each.dtype for k, each in zip(kinds, operands, strict=True) if isinstance(each, Value) and each.spec
        }
        fixed = {"tensor(int64)": np.int64, "tensor(float)": np.float32, "tensor(int32)": np.int32}
        return [
            each if each is None or isinstance(each, Value) else self.const(each, bound.get(kind, fixed.get(kind)))
            for kind, each in zip(kinds, operands, strict=True)
        ]


def _attribute(schema: onnx.defs.OpSchema, name: str, value: Any) -> onnx.AttributeProto:
    kind = onnx.AttributeProto.AttributeType.Name(int(cast(Any, schema.attributes[name].type)))
    convert: dict[str, Callable[[Any], Any]] = {
        "INT": int,
        "FLOAT": float,
        "INTS": lambda items: [int(item) for item in items],
        "FLOATS": lambda items: [float(item) for item in items],
        "TENSOR": lambda data: data if isinstance(data, TensorProto) else numpy_helper.from_array(np.asarray(data)),
    }
    value = convert[kind](value) if kind in convert else value
    return helper.make_attribute(name, value, attr_type=getattr(onnx.AttributeProto, kind))
