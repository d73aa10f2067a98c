"""Takes what identifies a person or a project out of names, texts and protos."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import onnx
from google.protobuf.message import Message

from rocmfix.findings import NodeRef
from rocmfix.graph import protos
from rocmfix.graph.model import Model
from rocmfix.machine.doctor.environment import without_names

_NOTES = ("doc_string", "metadata_props", "denotation", "quantization_annotation", "device_configurations")
_MODEL_NOTES = ("training_info", "configuration", "domain")
_WINDOWS_HOME = re.compile(r"[A-Za-z]:[\\/]+Users[\\/]+[^\\/]+", re.IGNORECASE)
_SYSTEM_FOLDERS = ("/opt/rocm", "/opt/dtk", "/opt/hyhal", "/usr/")
# Source locations, and digits inside words such as int64, say nothing of the data.
_LOCATION_OR_NUMBER = re.compile(r"(\.(?:[ch]pp|h|cc|inl):\d+)|(?<![\w.])\d+(?:\.\d*)?(?:e[-+]?\d+)?")


class Names:
    """One mapping for the whole bundle, so that its files agree with each other."""

    def __init__(self, model: Model, folders: Iterable[Path], *, anonymize: bool) -> None:
        self.anonymize, self._model = anonymize, model
        spellings = {str(each) for folder in folders for each in (folder.absolute(), os.path.realpath(folder))}
        # A folder at the top, such as /data, is no secret, and a node's name may start with the same word.
        self._folders = sorted((each for each in spellings if each.count("/") > 1), key=len, reverse=True)
        self._given: dict[tuple[str, str], str] = {}
        self._taken: set[tuple[str, str]] = set()
        self._counts = Counter[str]()

    def of(self, kind: str, name: str) -> str:
        """`kind` is node, tensor, graph or dim."""
        if not name or (kind == "dim" and name in ("?", "-1", "None")):
            return name
        if (kind, name) not in self._given:
            new = None if self.anonymize or not isinstance(name, str) else self.without_paths(name)
            while new is None or (kind, new) in self._taken:
                self._counts[kind] += 1
                new = f"{kind}_{self._counts[kind]}"
            self._given[kind, name] = new
            self._taken.add((kind, new))
        return self._given[kind, name]

    def node(self, node: NodeRef) -> NodeRef:
        chain: list[NodeRef] = []
        for each in (*node.parents, node):
            chain.append(replace(each, name=self.of("node", each.name), parents=tuple(chain), source=None))
        return chain[-1]

    def file(self, path: str, anonymous: str) -> str:
        return anonymous if self.anonymize else without_names("/" + os.path.basename(path.rstrip("/")))[1:]

    def install(self, path: str) -> str:
        return without_names(path) if path.startswith(_SYSTEM_FOLDERS) else os.path.basename(path.rstrip("/"))

    def without_paths(self, text: str) -> str:
        for folder in self._folders:
            text = re.sub(rf"{re.escape(folder)}(?![\w.-])", "DIR", text)
        return _WINDOWS_HOME.sub("~", without_names(text))

    def masked(self, text: str) -> str:
        """What MIGraphX said of the real model, where any number may be one of its values."""
        text = _LOCATION_OR_NUMBER.sub(lambda match: match[1] or "N", self._renamed(text))
        return self.without_paths(text)

    def clean(self, proto: onnx.ModelProto) -> None:
        """Renames in place, and drops every note that an exporter left."""
        proto.DiscardUnknownFields()
        for message in _messages(proto):
            for field in (*_NOTES, *(_MODEL_NOTES if message is proto else ())):
                if field in message.DESCRIPTOR.fields_by_name:
                    message.ClearField(field)
            self._rename(message)

    def _rename(self, message: Message) -> None:
        if isinstance(message, onnx.NodeProto | onnx.FunctionProto):
            message.input[:] = [self.of("tensor", name) for name in message.input]
            message.output[:] = [self.of("tensor", name) for name in message.output]
        if isinstance(message, onnx.NodeProto) and message.name:
            message.name = self.of("node", message.name)
        elif isinstance(message, onnx.GraphProto) and message.name:
            message.name = self.of("graph", message.name)
        elif isinstance(message, onnx.ValueInfoProto | onnx.TensorProto) and message.name:
            message.name = self.of("tensor", message.name)
        elif isinstance(message, onnx.TensorShapeProto.Dimension) and message.dim_param:
            message.dim_param = self.of("dim", message.dim_param)

    def _renamed(self, text: str) -> str:
        if not self.anonymize:
            return text
        kinds = {name: kind for kind, name in _all_names(self._model) if name and name in text and not name.isdigit()}
        if not kinds:
            return text
        choices = "|".join(map(re.escape, sorted(kinds, key=len, reverse=True)))
        return re.sub(rf"(?<![^\W_])(?:{choices})(?![^\W_])", lambda match: self.of(kinds[match[0]], match[0]), text)


def _messages(message: Message) -> Iterator[Message]:
    """Each is looked into only after the caller has had it, so what the caller clears is not visited."""
    yield message
    if isinstance(message, onnx.TensorProto):
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for item in [value] if isinstance(value, Message) else value:
                yield from _messages(item)


def _all_names(model: Model) -> Iterator[tuple[str, str]]:
    for graph in protos.all_graphs(model.proto.graph):
        yield "graph", graph.name
        yield from (("node", node.name) for node in graph.node)
        yield from (("tensor", name) for name in protos.defined_names(graph))
        yield from (("tensor", name) for node in graph.node for name in node.input)
        for value in (*graph.input, *graph.output):
            yield from (("dim", dim.dim_param) for dim in value.type.tensor_type.shape.dim)
    for tensor in protos.all_tensors(model.proto):
        yield from (("tensor", entry.value) for entry in tensor.external_data if entry.key == "location")
