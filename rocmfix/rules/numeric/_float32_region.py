"""Computes a group of float16 nodes in float32, with no rounding between them."""

from collections.abc import Collection

import numpy as np
from onnx import TensorProto

from rocmfix.graph import protos
from rocmfix.graph.operator_classes import CASTS, RANDOM_OPS
from rocmfix.graph.tensors import Spec
from rocmfix.rules import Builder, Site, Value, is_op, maths

_NEEDS_ITS_TYPE = frozenset({"BitCast", "DequantizeLinear", "EyeLike", "QuantizeLinear", *RANDOM_OPS})


def is_half(value: Value | None) -> bool:
    return value is not None and value.spec is not None and value.dtype == np.float16


def can_widen(site: Site) -> bool:
    """Whether the node computes in float16, and means the same in float32."""
    if site.op_type in _NEEDS_ITS_TYPE or any(protos.subgraphs(site.node)):
        return False
    outputs = [site.output(at) for at, name in enumerate(site.node.output) if name]
    if any(each and each.spec is None for each in (*site.inputs, *outputs)):
        return False
    return any(map(is_half, site.inputs)) or (is_op(site, *CASTS) and is_half(site.output()))


def in_float32(site: Site, b: Builder, region: Collection[int]) -> dict[str, Value]:
    """MIGraphX drops a pair of casts, and never narrows the nodes between two. So the region stays as written."""
    wide: dict[str, Value] = {}
    results: dict[str, Value] = {}
    for member in (Site(site.facts, index, b) for index in sorted(region)):
        for each in member.inputs:
            if each and is_half(each) and each.name not in wide:
                wide[each.name] = b.cast(each, np.float32)
        inputs = [each and wide.get(each.name, each) for each in member.inputs]
        for position, value in enumerate(_restated(member, b, inputs)):
            if not (original := member.output(position)).name:
                continue
            results[original.name] = value
            if original.spec and is_half(original):
                wide[original.name] = Value(b, value.name, Spec(np.dtype(np.float32), original.spec.shape))
                results[original.name] = b.Cast(wide[original.name], to=TensorProto.FLOAT16)
    return results


def _restated(site: Site, b: Builder, inputs: list[Value | None]) -> list[Value]:
    if is_op(site, *CASTS) and inputs[0]:
        return [b.cast(inputs[0], np.float32 if is_half(site.output()) else site.output().dtype)]
    return maths.restated(site, b, inputs)
