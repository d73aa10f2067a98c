"""The user's whole model, for --include-model."""

import os

from onnx import ModelProto

from rocmfix import files
from rocmfix.bundles.archive import MODEL_FOLDER, Source, is_safe_name
from rocmfix.bundles.names import Names
from rocmfix.graph import protos
from rocmfix.graph.model import Model

PATH = f"{MODEL_FOLDER}model.onnx"


def members(model: Model, names: Names) -> dict[str, Source]:
    """The file's own graph, in its own order, less the exporter's notes. Data files go in as they are."""
    proto = ModelProto.FromString(files.read_bytes(model.file)) if model.file else model.copy_proto()
    names.clean(proto)
    data: dict[str, Source] = {}
    moved: dict[str, str] = {}
    for entry in (entry for tensor in protos.all_tensors(proto) for entry in tensor.external_data):
        if entry.key == "location" and (model.folder / entry.value).is_file():
            if entry.value not in moved:
                moved[entry.value] = _location(entry.value, names, len(moved))
                data[MODEL_FOLDER + moved[entry.value]] = model.folder / entry.value
            entry.value = moved[entry.value]
        elif entry.key not in ("offset", "length", "checksum"):
            entry.value = ""
    return {PATH: proto.SerializeToString(), **data}


def _location(location: str, names: Names, number: int) -> str:
    plain = os.path.normpath(location)
    is_usable = plain.isprintable() and is_safe_name(MODEL_FOLDER + plain) and MODEL_FOLDER + plain != PATH
    keeps = is_usable and not names.anonymize and names.without_paths(plain) == plain
    return plain if keeps else f"rocmfix_weights_{number}.data"
