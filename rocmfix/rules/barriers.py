"""Nodes that return their input unchanged, and that MIGraphX's optimizer neither removes nor looks through."""

from collections.abc import Mapping

from onnx import NodeProto

from rocmfix.graph import edit
from rocmfix.rules import Builder, Refusal, Site, Value


def maximum(b: Builder, x: Value) -> Value:
    """It hides a pattern from the optimizer. It is fused with its pointwise neighbours, so it is often free."""
    if not _has_maximum(b, x):
        raise Refusal
    return b.Max(x, x)


def gathered(b: Builder, x: Value, axis: int = 0) -> Value:
    """A copy with plain strides, in a kernel that nothing is fused with. Copies with one `axis` are merged."""
    return b.Gather(b.Unsqueeze(x, axes=[axis]), b.const(0, "int64"), axis=axis)


def padded(b: Builder, x: Value, axis: int = 0) -> Value:
    """Another such copy, for a release that turns the Gather into a view."""
    twice = b.Pad(b.Unsqueeze(x, axes=[axis]), pads=[0] * (x.rank + 1 + axis) + [1] + [0] * (x.rank - axis))
    return b.Squeeze(b.slice(twice, axis, 0, 1), axes=[axis])


def lightest(b: Builder, x: Value) -> Value:
    return maximum(b, x) if _has_maximum(b, x) else gathered(b, x)


def _has_maximum(b: Builder, x: Value) -> bool:
    return x.dtype.kind == "f" or (x.dtype.name in ("int32", "int64") and b.opset >= 12)


def with_inputs(site: Site, b: Builder, inputs: Mapping[str, Value]) -> list[Value]:
    """The same node, reading these values in place of the named tensors. Its bodies read them too."""
    node = NodeProto()
    node.CopyFrom(site.node)
    node.name = b.name(site.op_type)
    edit.rename_in_node(node, {name: value.name for name, value in inputs.items()})
    node.output[:] = [name and b.name("result") for name in node.output]
    return b.emit(node, [inputs.get(name, value) for name, value in zip(site.node.input, site.inputs, strict=True)])
