"""Removes what an exporter noted about the machine that it ran on."""

import re
from collections.abc import Iterator

from google.protobuf.message import Message
from onnx import GraphProto, ModelProto

from rocmfix.graph import protos

_PATH = re.compile(
    r"(?<![\w:/.])~?/[\w.@-]+/[\w.@-]"  # /home/ada, and not the end of a URL or of a relative path
    r"|(?<!\w)~/\w|\bfile:/"
    r"|\b[A-Za-z]:[\\/]+[\w .@-]+[\\/]"  # C:\Users\
)


def remove_private_notes(proto: ModelProto) -> None:
    """Applications read the model's own metadata, so only the entries with a path go. Nothing reads a node's."""
    protos.keep_items(proto.metadata_props, lambda entry: not _has_path(entry.key) and not _has_path(entry.value))
    if _has_path(proto.doc_string):
        proto.ClearField("doc_string")
    proto.ClearField("training_info")
    for part in _parts(proto):
        fields = part.DESCRIPTOR.fields_by_name
        if "metadata_props" in fields:
            part.ClearField("metadata_props")
        # A repair marks its nodes with plain words, which a later `check` reads.
        if "doc_string" in fields and not re.fullmatch(r"[^/\\\n]*", str(getattr(part, "doc_string", ""))):
            part.ClearField("doc_string")
        if isinstance(part, GraphProto) and _has_path(part.name):
            part.name = "graph"


def _has_path(text: str | bytes) -> bool:
    """Protobuf gives bytes for a text that is not UTF-8."""
    return bool(_PATH.search(text if isinstance(text, str) else text.decode(errors="replace")))


def _parts(message: Message) -> Iterator[Message]:
    """All that is inside, at any depth: bodies, functions, attributes and tensors."""
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if isinstance(value, Message) else value:
                yield part
                yield from _parts(part)
