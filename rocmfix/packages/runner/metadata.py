"""What a session tells of its model, under ONNX Runtime's names."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterator

from rocmfix.packages.runner.manifest import Port

_NO_VERSION = 2**63 - 1
_WHOLE_NUMBER = 0
_COUNTED = 2
_FIXED_WIDTHS = {1: 8, 5: 4}


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[Any]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]


def node_args(ports: list[Port]) -> list[NodeArg]:
    return [NodeArg(each.name, each.type, list(each.shape or ())) for each in ports]


def metadata_of(model: bytes) -> ModelMetadata:
    """The runner has no protobuf library. The numbers are those of the fields in onnx.proto."""
    fields = list(_protobuf_fields(model))
    top = dict(fields)
    graph = dict(_protobuf_fields(top[7]))
    entries = [dict(_protobuf_fields(value)) for number, value in fields if number == 14]
    return ModelMetadata(
        producer_name=_text_in(top, 2),
        domain=_text_in(top, 4),
        version=top.get(5, _NO_VERSION),
        description=_text_in(top, 6),
        graph_name=_text_in(graph, 2),
        graph_description=_text_in(graph, 10),
        custom_metadata_map={_text_in(each, 1): _text_in(each, 2) for each in entries},
    )


def _text_in(message: dict[int, Any], number: int) -> str:
    return str(message.get(number, b""), errors="replace")


def _protobuf_fields(message: bytes) -> Iterator[tuple[int, Any]]:
    place = 0
    while place < len(message):
        tag, place = _read_varint(message, place)
        number, kind = divmod(tag, 8)
        if kind == _WHOLE_NUMBER:
            value, place = _read_varint(message, place)
            yield number, value
        elif kind == _COUNTED:
            length, place = _read_varint(message, place)
            yield number, message[place : place + length]
            place += length
        else:
            place += _FIXED_WIDTHS[kind]


def _read_varint(message: bytes, place: int) -> tuple[int, int]:
    """Its value, and the place after it."""
    value = shift = 0
    while True:
        value |= (message[place] & 0x7F) << shift
        place, shift = place + 1, shift + 7
        if message[place - 1] < 0x80:
            return value, place
