"""What the model's metadata, and the configuration files beside it, say of its sizes. Only a run confirms a hint."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rocmfix.graph import protos
from rocmfix.graph.model import Model
from rocmfix.inputs.choice.dimensions import Role

_MODEL_FILES = ("genai_config.json", "config.json")
_OTHER_FILES = ("preprocessor_config.json", "tokenizer_config.json")
_WEIGHT_KEYS = ("hidden_size", "d_model", "n_embd", "hidden_sizes")
_CONTEXT_KEYS = ("context_length", "max_target_positions", "max_position_embeddings", "n_positions", "model_max_length")
_IMAGE_KEYS = ("imgsz", "crop_size", "size", "image_size")
_KEYS = {
    Role.CACHE: _CONTEXT_KEYS,
    Role.LENGTH: _CONTEXT_KEYS,
    Role.SOURCE: ("max_source_positions",),
    Role.HEIGHT: _IMAGE_KEYS,
    Role.WIDTH: _IMAGE_KEYS,
    Role.CHANNELS: ("num_channels",),
    Role.FEATURES: ("head_size", "num_mel_bins", "feature_size"),
    Role.FRAMES: ("nb_max_frames",),
}
_LARGEST_FILE = 4 << 20
_LARGEST_SIZE = 1 << 24


@dataclass(frozen=True)
class Hint:
    size: int
    source: str


def read_hints(model: Model, file: Path | None) -> dict[Role, Hint]:
    documents = {"the model's metadata": {each.key: _parsed(each.value) for each in model.proto.metadata_props}}
    if file:
        documents |= _files_beside(model, file)
    hints: dict[Role, Hint] = {}
    for source, document in documents.items():
        for role, keys in _KEYS.items():
            for key in keys:
                if size := _size(document.get(key), role):
                    hints.setdefault(role, Hint(size, f"{key} in {source}"))
    return hints


def _files_beside(model: Model, file: Path) -> dict[str, dict[str, Any]]:
    """The folder's files count only if one describes these weights. A hub keeps its models in a folder `onnx`."""
    folder = file.absolute().parent
    for place in (folder, folder.parent) if folder.name == "onnx" else (folder,):
        documents = {name: _read(place / name) for name in (*_MODEL_FILES, *_OTHER_FILES)}
        if any(_describes(model, documents[name]) for name in _MODEL_FILES):
            return documents
    return {}


def _describes(model: Model, document: Mapping[str, Any]) -> bool:
    stored = {size for tensor in protos.all_tensors(model.proto) for size in tensor.dims}
    widths = [size for key in (*_WEIGHT_KEYS, "vocab_size") if (size := _size(document.get(key), Role.FEATURES))]
    return bool(widths) and stored.issuperset(widths)


def _read(path: Path) -> dict[str, Any]:
    """Its keys at every depth. The outermost of a name wins."""
    try:
        is_readable = os.path.isfile(path) and path.stat().st_size <= _LARGEST_FILE
        document = _parsed(path.read_bytes()) if is_readable else None
    except OSError:
        return {}
    return dict(reversed(list(_entries(document))))


def _entries(document: Any) -> Iterator[tuple[str, Any]]:
    tables = [document] if isinstance(document, dict) else []
    for table in tables:
        yield from table.items()
        tables.extend(each for each in table.values() if isinstance(each, dict))


def _parsed(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _size(value: Any, role: Role) -> int | None:
    """An image's size may be one number, a pair or a table. A tokenizer with no limit states a huge one."""
    if isinstance(value, dict):
        value = value.get("width" if role is Role.WIDTH else "height", value.get("shortest_edge"))
    elif isinstance(value, list) and value:
        value = value[-1 if role is Role.WIDTH else 0]
    return value if type(value) is int and 0 < value < _LARGEST_SIZE else None
