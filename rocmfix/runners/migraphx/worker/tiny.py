"""Tiny ONNX models, encoded directly because the worker has no protobuf library."""

from __future__ import annotations

from typing import Iterable

# ONNX's element type numbers.
COMMON_TYPES = {
    "float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7,
    "bool": 9, "float16": 10, "float64": 11, "uint32": 12, "uint64": 13,
}  # fmt: skip
NEWER_TYPES = {"bfloat16": 16, "float8_e4m3fn": 17, "float8_e4m3fnuz": 18, "float8_e5m2": 19, "float8_e5m2fnuz": 20}


def inputs_only(types: dict[str, int]) -> bytes:
    """A model with no nodes and one input a type, named for it."""
    values = [_value(name, number, 1) for name, number in types.items()]
    return _model([*(_field(11, value) for value in values), _field(12, values[0])])


def doubling(size: int) -> bytes:
    """y = x + x over float32[size]."""
    node = _field(1, b"x") + _field(1, b"x") + _field(2, b"y") + _field(4, b"Add")
    return _model([_field(1, node), _field(11, _value("x", 1, size)), _field(12, _value("y", 1, size))])


def _model(graph: Iterable[bytes]) -> bytes:
    return _number(1, 7) + _field(7, _field(2, b"tiny") + b"".join(graph)) + _field(8, _number(2, 13))


def _value(name: str, element_type: int, size: int) -> bytes:
    tensor = _number(1, element_type) + _field(2, _field(1, _number(1, size)))
    return _field(1, name.encode()) + _field(2, _field(1, tensor))


def _field(tag: int, content: bytes) -> bytes:
    return _varint(tag << 3 | 2) + _varint(len(content)) + content


def _number(tag: int, value: int) -> bytes:
    return _varint(tag << 3) + _varint(value)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
