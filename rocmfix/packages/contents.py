"""Writes a package's files into a folder."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, TypeProto, ValueInfoProto

from rocmfix._version import VERSION
from rocmfix.graph import edit, infer, protos, save, tensors
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.packages.private_notes import remove_private_notes
from rocmfix.packages.runner.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    TOO_LONG,
    Port,
    SizeRange,
    checksum_of,
    read_manifest,
)
from rocmfix.packages.runner.self_test import SelfTest, write_self_test
from rocmfix.passes.bound.interface import APPENDED, place_of, size_name
from rocmfix.plan.parts.placed import Placed
from rocmfix.plan.result import Plan
from rocmfix.runners.migraphx import standalone
from rocmfix.runners.migraphx.engine import Engine
from rocmfix.runners.migraphx.worker.store import sha256_of

RUNNER = "runner.py"
_ORIGINAL, _WEIGHTS = "original.onnx", "weights.bin"
# The last ONNX Runtime for Python 3.8 reads these.
_PORTABLE_IR, _PORTABLE_OPSETS = 10, {"": 21, "ai.onnx.ml": 4}


def program_file(profile: int, position: int, part: Placed) -> str:
    return f"profile{profile + 1}-part{position + 1}.{_device(part)}.onnx"


def write_contents(folder: Path, original: Model, pinned: Feeds, plans: Sequence[Plan], engine: Engine) -> None:
    programs: list[dict[str, Any]] = []
    profiles = []
    with (folder / _WEIGHTS).open("wb") as stream:
        weights = save.SharedWeights(stream, _WEIGHTS)

        def write(name: str, model: Model, *, for_host: bool) -> None:
            proto = weights.without_weights(model)
            remove_private_notes(proto)
            (folder / name).write_bytes((_portable(proto) if for_host else proto).SerializeToString())

        write(_ORIGINAL, original, for_host=True)
        for number, plan in enumerate(plans):
            first = len(programs)
            for position, part in enumerate(plan.parts):
                write(name := program_file(number, position, part), part.model, for_host=part.reasons is not None)
                programs.append(_program(name, part))
            profiles.append({"programs": list(range(first, len(programs))), **_profile(plan)})
    (folder / RUNNER).write_text(runner_source(), encoding="utf-8")
    target = engine.target
    manifest = {
        "format_version": FORMAT_VERSION,
        "rocmfix": VERSION,
        "verified_on": {
            "target": target.migraphx_name,
            "arch": target.arch,
            "gpu_tested": target.is_card,
            "migraphx": engine.info.version,
        },
        "inputs": [asdict(_port(original, each)) for each in original.inputs.values()],
        "outputs": [asdict(_port(original, each)) for each in original.proto.graph.output],
        "pinned": {name: array.tolist() for name, array in pinned.items()},
        "original": _ORIGINAL,
        "weights": _WEIGHTS,
        "programs": programs,
        "profiles": profiles,
        "files": {name: _digest(folder / name) for name in (_ORIGINAL, _WEIGHTS, *(each["file"] for each in programs))},
    }
    _write_manifest(folder, manifest)


def add_self_test(folder: Path, program: str, test: SelfTest) -> None:
    """It takes the place of any test that the program's file has."""
    manifest, name = read_manifest(folder), program.removesuffix(".migraphx.onnx") + ".self-test.npz"
    write_self_test(folder / name, test)
    manifest["files"][name] = _digest(folder / name)
    for entry in manifest["programs"]:
        if entry["file"] == program:
            entry["self_test"] = name
    _write_manifest(folder, manifest)


def _write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    text = json.dumps({**manifest, "checksum": checksum_of(manifest)}, indent=1)
    (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")


def _device(part: Placed) -> str:
    return "migraphx" if part.reasons is None else "host"


def _program(file: str, part: Placed) -> dict[str, Any]:
    return {
        "file": file,
        "device": _device(part),
        "inputs": list(part.model.inputs),
        "outputs": [asdict(_port(part.model, each)) for each in part.model.proto.graph.output],
        "operations": round(part.operations),
        "self_test": None,
    }


def _profile(plan: Plan) -> dict[str, Any]:
    request, crops = plan.request, dict[str, list[list[Any]]]()
    rewritten = plan.bounded.rewritten if plan.bounded else None
    for name in rewritten.model.outputs[len(request.model.outputs) :] if rewritten else ():
        if place := place_of(name):
            crops.setdefault(place[0], []).append([place[1], name])
    return {
        "shapes": {name: list(shape) for name, shape in request.sizes.known.items()},
        "ranges": list(map(asdict, size_ranges(plan))),
        "crops": crops,
        "caches": list(rewritten.caches) if rewritten else [],
        "appends": rewritten.appends if rewritten else {},
        "appends_if": APPENDED if rewritten and APPENDED in rewritten.model.outputs else None,
        "overflows": {name: reason or TOO_LONG for name, reason in plan.flags.items()},
        "limits": {name: list(map(_limit_end, ends)) for name, ends in plan.limits.items()},
        "pinned": {name: array.tolist() for name, array in plan.pinned.items()},
        "empty_outputs": {name: list(shape) for name, shape in plan.empty_outputs.items()},
        "chunking": asdict(plan.chunking) if plan.chunking else None,
    }


def size_ranges(plan: Plan) -> list[SizeRange]:
    named = {size_name(*each.places[0]): each for each in plan.request.ranges}
    return [
        SizeRange(name, each.low, each.high, [*map(list, each.places)], each.step, plan.least_shares.get(name, 1))
        for name, each in named.items()
    ]


def _limit_end(end: float) -> float | None:
    """JSON has no infinity. Its integers are exact at any size."""
    return None if math.isinf(end) else np.asarray(end).item()


def _port(model: Model, value: ValueInfoProto) -> Port:
    kind = value.type if value.type.WhichOneof("value") else infer.infer(model).types.get(value.name, value.type)
    spec = tensors.declared_spec(kind)
    shape = None if spec is None or spec.shape is None else list(spec.shape)
    return Port(value.name, _type_name(kind), spec.dtype.name if spec else None, shape)


def _type_name(kind: TypeProto) -> str:
    """As ONNX Runtime spells it."""
    which = kind.WhichOneof("value")
    if which in ("sequence_type", "optional_type"):
        return f"{'seq' if which == 'sequence_type' else 'optional'}({_type_name(getattr(kind, which).elem_type)})"
    if which == "map_type":
        return (
            f"map({TensorProto.DataType.Name(kind.map_type.key_type).lower()},{_type_name(kind.map_type.value_type)})"
        )
    return f"tensor({TensorProto.DataType.Name(kind.tensor_type.elem_type).lower()})"


def _portable(proto: ModelProto) -> ModelProto:
    """ONNX Runtime refuses a newer IR version or opset outright, even where no operator has changed in it."""
    proto.ir_version = min(max(proto.ir_version, 4), _PORTABLE_IR)
    edit.drop_unused_imports(proto)
    opsets = {protos.domain_of(entry): entry.version for entry in proto.opset_import}
    for entry in () if proto.functions else proto.opset_import:
        domain = protos.domain_of(entry)
        if entry.version > (portable := _PORTABLE_OPSETS.get(domain, entry.version)):
            own = (node for node in protos.all_nodes(proto.graph) if protos.domain_of(node) == domain)
            schemas = [protos.find_schema(node, opsets) for node in own]
            entry.version = max([portable, *(each.since_version if each else entry.version for each in schemas)])
    return proto


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return sha256_of(file)


def runner_source() -> str:
    docstring = f"""\
Runs this package. It needs Python 3.8, NumPy and MIGraphX, and ONNX Runtime for what runs on the host.

    from runner import Session
    outputs = Session("FOLDER").run(None, {{"input": array}})

rocmfix {VERSION} wrote this file. It is under the MIT licence.
"""
    return standalone.joined("rocmfix.packages.runner.session", docstring)
