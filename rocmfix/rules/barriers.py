"""Nodes that return their input unchanged, and that MIGraphX's optimizer neither removes nor looks through."""

from collections.abc import Mapping

import numpy as np

from rocmfix.graph import edit
from rocmfix.rules import Builder, Refusal, Remedy, Site, Value


def maximum(b: Builder, x: Value) -> Value:
    """It hides a pattern from the optimizer. It is fused with its pointwise neighbours, so it is often free."""
    if not _has_maximum(b, x):
        raise Refusal
    return b.Max(x, x)


def gathered(b: Builder, x: Value, variant: int = 0) -> Value:
    """A copy with plain strides, in a kernel that nothing is fused with. Copies of one `variant` are merged.

    It is a GatherND because no release rewrites that. From ROCm 7.2.3, a Gather with regular indices becomes a view.
    """
    if b.opset < 11:
        return _reversed_twice(b, x, variant)
    depth = variant + 1
    if x.spec and x.spec.dims in ((), (1,)):  # MIGraphX's Unsqueeze adds no axis to what it takes for a scalar
        return b.reshape(b.GatherND(b.Reshape(x, [1] * (depth + 1)), b.const([0] * depth, np.int64)), x.shape)
    return b.GatherND(b.Unsqueeze(x, axes=list(range(depth))), b.const([0] * depth, np.int64))


def _reversed_twice(b: Builder, x: Value, variant: int) -> Value:
    """For an opset with no GatherND. No release makes a view of a Gather whose indices fall."""
    shape = x.spec.shape if x.spec and x.spec.shape else ()
    axes = [axis for axis, size in enumerate(shape) if isinstance(size, int) and size > 1]
    if not axes:
        raise Refusal(f"it needs GatherND, which opset {b.opset} lacks; export with a newer opset", Remedy.NEWER_OPSET)
    axis = axes[variant % len(axes)]
    backwards = b.const(np.arange(x.dim(axis))[::-1], np.int32)
    return b.Gather(b.Gather(x, backwards, axis=axis), backwards, axis=axis)


def lightest(b: Builder, x: Value) -> Value:
    return maximum(b, x) if _has_maximum(b, x) else gathered(b, x)


def _has_maximum(b: Builder, x: Value) -> bool:
    return x.dtype.kind == "f" or (x.dtype.name in ("int32", "int64") and b.opset >= 12)


def with_inputs(site: Site, b: Builder, inputs: Mapping[str, Value]) -> list[Value]:
    """The same node, reading these values in place of the named tensors. Its bodies read them too."""
    node = b.copy(site.node)
    edit.rename_in_node(node, {name: value.name for name, value in inputs.items()})
    return b.emit(node, [inputs.get(name, value) for name, value in zip(site.node.input, site.inputs, strict=True)])
