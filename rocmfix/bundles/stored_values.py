"""Every place in a model that can hold learned or private values, behind one way to read and write them."""

import hashlib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto, helper, numpy_helper

from rocmfix.graph import protos, tensors
from rocmfix.graph.tensors import Array

_KNOWN_KEYS = ("location", "offset", "length", "checksum", "basepath")
_FILLER = b"\x3e\x3f\x40\x41"
_SETTING_LISTS = {"scales", "activation_alpha", "activation_beta", "activations", "nodes_modes"}
# Made-up links would give a decision tree cycles. Its features, thresholds and leaves are replaced.
_TREE_LINKS = ("nodeids", "treeids", "tree_roots", "leafs", "leaf_targetids", "class_ids", "target_ids")
_LONGEST_SETTING = 32
_SETTING_WORD = re.compile(rb"[\w.,>\- ]{0,48}")
_LARGEST_TYPED = 1 << 16
_ATTRIBUTE_FIELDS = {
    AttributeProto.FLOAT: ("f", np.float32),
    AttributeProto.FLOATS: ("floats", np.float32),
    AttributeProto.INT: ("i", np.int64),
    AttributeProto.INTS: ("ints", np.int64),
    AttributeProto.STRING: ("s", object),
    AttributeProto.STRINGS: ("strings", object),
}


@dataclass(frozen=True)
class StoredValue:
    name: str | None
    """The tensor's name in the graph; None for an attribute of any node but Constant."""
    place: TensorProto | SparseTensorProto | AttributeProto

    @property
    def shape(self) -> tuple[int, ...]:
        if isinstance(self.place, AttributeProto):
            return tuple(np.shape(helper.get_attribute_value(self.place)))
        return tuple(self.place.dims)

    def read(self, folder: Path) -> Array:
        """Of a sparse tensor, only the values that it lists."""
        place = self.place
        if isinstance(place, AttributeProto):
            return np.array(helper.get_attribute_value(place), _ATTRIBUTE_FIELDS[place.type][1])
        return tensors.to_array(place.values if isinstance(place, SparseTensorProto) else place, folder)

    def write(self, array: Array) -> None:
        """In the spelling that it had, which MIGraphX may care about. External data becomes inline."""
        place = self.place
        if isinstance(place, TensorProto):
            _write_tensor(place, array)
        elif isinstance(place, SparseTensorProto):
            _write_sparse(place, array)
        else:
            items = [each.encode() if isinstance(each, str) else each for each in array.reshape(-1).tolist()]
            field = _ATTRIBUTE_FIELDS[place.type][0]
            if array.ndim:
                protos.replace_items(getattr(place, field), items)
            else:
                setattr(place, field, items[0])


def stored_values(proto: ModelProto) -> list[StoredValue]:
    """In an order that a copy of the model shares."""
    found = list(_in_graph(proto.graph))
    for function in proto.functions:
        found += [stored for node in function.node for stored in _in_node(node)]
        found += [stored for default in function.attribute_proto for stored in _in_attribute(default, None, True)]
    return found


def _in_graph(graph: GraphProto) -> Iterator[StoredValue]:
    yield from (StoredValue(tensor.name, tensor) for tensor in graph.initializer)
    yield from (StoredValue(sparse.values.name, sparse) for sparse in graph.sparse_initializer)
    for node in graph.node:
        yield from _in_node(node)


def _in_node(node: NodeProto) -> Iterator[StoredValue]:
    name = node.output[0] if node.op_type == "Constant" and node.output else None
    # In these, lists of whole numbers are learned features and vocabularies rather than axes and strides.
    is_table = node.domain == "ai.onnx.ml" or node.op_type == "TfIdfVectorizer"
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            yield from _in_attribute(attribute, name, is_table)


def _in_attribute(attribute: AttributeProto, name: str | None, is_table: bool) -> Iterator[StoredValue]:
    for body in (*([attribute.g] if attribute.HasField("g") else []), *attribute.graphs):
        yield from _in_graph(body)
    if attribute.HasField("t"):
        yield StoredValue(name, attribute.t)
    if attribute.HasField("sparse_tensor"):
        yield StoredValue(name, attribute.sparse_tensor)
    yield from (StoredValue(None, tensor) for tensor in attribute.tensors)
    yield from (StoredValue(None, sparse) for sparse in attribute.sparse_tensors)
    if attribute.type in _ATTRIBUTE_FIELDS and (name is not None or not _is_setting(attribute, is_table)):
        yield StoredValue(name, attribute)


def _is_setting(attribute: AttributeProto, is_table: bool) -> bool:
    if attribute.type == AttributeProto.STRING:
        return _SETTING_WORD.fullmatch(attribute.s) is not None
    if attribute.type == AttributeProto.INTS:
        is_short = not is_table and len(attribute.ints) <= _LONGEST_SETTING
        return is_short or attribute.name.endswith(_TREE_LINKS)
    if attribute.type in (AttributeProto.FLOATS, AttributeProto.STRINGS):
        return attribute.name in _SETTING_LISTS and len(attribute.floats) <= 8
    return True


def _write_tensor(tensor: TensorProto, array: Array) -> None:
    is_typed = not tensor.HasField("raw_data") and not tensors.is_external(tensor)
    is_plain = array.dtype.kind in "iub" or array.dtype.name in ("float16", "float32", "float64")
    if is_typed and is_plain and array.size <= _LARGEST_TYPED:
        tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, array.shape, array.reshape(-1)))
    else:
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _write_sparse(sparse: SparseTensorProto, dense: Array) -> None:
    """Which places are filled was learned too, so they are spread evenly."""
    count = min(math.prod(sparse.values.dims), dense.size)
    places = np.arange(count, dtype=np.int64) * (dense.size // max(count, 1))
    by_axis = len(sparse.indices.dims) == 2 and dense.ndim and dense.size
    _write_tensor(sparse.values, dense.reshape(-1)[places])
    _write_tensor(sparse.indices, np.stack(np.unravel_index(places, dense.shape), 1) if by_axis else places)
    sparse.dims[:] = dense.shape


@dataclass(frozen=True)
class Spelling:
    """How a model describes external data. A reproducer's own small files are described alike."""

    keys: tuple[str, ...]
    offset_share: float
    """The offset as a multiple of the length. A reader that swaps the two cares which is larger."""

    @classmethod
    def of(cls, tensor: TensorProto) -> "Spelling":
        offset, length = tensors.external_place(tensor)[1], tensors.stored_bytes(tensor)
        keys = tuple(entry.key if entry.key in _KNOWN_KEYS else "other" for entry in tensor.external_data)
        return cls(keys, 0 if not offset else 0.5 if offset < length else 1 if offset == length else 2)

    def move_out(self, tensor: TensorProto, location: str, *, padded: bool) -> bytes:
        """Returns the file. In a `padded` one, a misread finds wrong numbers rather than the end."""
        length = len(tensor.raw_data)
        offset = int(length * self.offset_share)
        filler = _FILLER * (length // 2 + 1)
        data = filler[:offset] + tensor.raw_data + (filler if padded else b"")
        values = {"location": location, "offset": offset, "length": length, "checksum": hashlib.sha1(data).hexdigest()}
        for key in self.keys:
            tensor.external_data.add(key=key, value=str(values.get(key, "")))
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
        return data
