"""A reproducer as the files of its folder, and back."""

import contextlib
import io
import math
import shlex
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from rocmfix.bundles.archive import is_safe_name
from rocmfix.bundles.case import Case
from rocmfix.bundles.manifest import Reproducer, StoredTensor
from rocmfix.bundles.scratch import Scratch
from rocmfix.compare.tolerance import Tolerance
from rocmfix.diagnose.harness import Harness
from rocmfix.errors import InputError
from rocmfix.graph import protos, tensors
from rocmfix.graph.load import load
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Spec
from rocmfix.inputs import samples
from rocmfix.runners.reference.reference import Trace
from rocmfix.runners.target import Target
from rocmfix.search.signature import Signature

MODEL, TEXT, LOG = "model.onnx", "model.onnxtxt", "migraphx.log"
_LARGEST_OPTIONAL_BYTES = 64 << 10
_LARGEST_PRINTED = 1024
_LARGEST_INPUT_BYTES = 64 << 20


def pack(
    case: Case, harness: Harness, signature: Signature, folder: str, *, is_real: bool
) -> tuple[Reproducer, dict[str, bytes]]:
    """Large tensors are stored only if it takes a run to show the fault."""
    trace = harness.reference.trace(case.model, case.feeds)
    proto = _with_declared_outputs(trace)
    members = {f"{folder}/{MODEL}": proto.SerializeToString(), f"{folder}/{TEXT}": as_text(proto).encode()}
    members |= {f"{folder}/{name}": data for name, data in case.files.items()}

    def store(role: str, arrays: dict[str, Array]) -> tuple[StoredTensor, ...]:
        stored = []
        for number, (name, array) in enumerate(arrays.items()):
            if array.dtype.kind not in "OSU" and (signature.needs_run or array.nbytes <= _LARGEST_OPTIONAL_BYTES):
                file, kind = f"{folder}/{role}_{number}.npy", tensors.element_type(array.dtype)
                members[file] = _npy(array)
                stored.append(
                    StoredTensor(name=name, file=file, element_type=kind, dtype=array.dtype.name, shape=array.shape)
                )
        return tuple(stored)

    inputs = store("input", case.feeds)
    results = dict(zip(trace.model.outputs, trace.outputs or (), strict=False))
    is_comparable = len(inputs) == len(case.feeds) and not case.model.is_random
    expected = store("expected", results) if is_comparable or signature.stage == "compare" else ()
    empty = {name: array.shape for name, array in case.feeds.items() if not array.size}
    reproducer = Reproducer(
        folder=folder,
        blamed=case.blamed,
        nodes=len(proto.graph.node),
        values="real" if is_real else "synthetic",
        valid=not trace.errors,
        driver=_driver_line(f"{folder}/{MODEL}", signature.stage, harness.target, empty),
        shapes=empty,
        data_files=tuple(case.files),
        inputs=inputs,
        expected=tuple(_with_tolerance(each, results[each.name], harness.tolerance) for each in expected),
    )
    return reproducer, members


def unpack(reproducer: Reproducer, read: Callable[[str], bytes], scratch: Scratch) -> tuple[Case, list[Array]]:
    """The case, and its expected outputs if they are all there."""
    data = read(f"{reproducer.folder}/{MODEL}")
    if any("/" in name or name == MODEL or not is_safe_name(name) for name in reproducer.data_files):
        raise InputError("the name of a data file could lead outside its folder")
    files = {name: read(f"{reproducer.folder}/{name}") for name in reproducer.data_files}
    proto = parse_confined(data)
    # With no folder of its own, a model would look for its external data in the working folder.
    is_external = any(each.external_data or tensors.is_external(each) for each in protos.all_tensors(proto))
    model = load(scratch.folder({**files, MODEL: data}) / MODEL if is_external else proto)
    feeds = _feeds(model, reproducer, read)
    is_whole = [each.name for each in reproducer.expected] == model.outputs
    expected = [_array(each, read(each.file)) for each in reproducer.expected] if is_whole else []
    return Case(model, feeds, reproducer.blamed, files), expected


def _feeds(model: Model, reproducer: Reproducer, read: Callable[[str], bytes]) -> tensors.Feeds:
    shapes = {name: spec.dims for name, spec in model.input_specs.items() if spec.dims is not None}
    specs = model.input_specs.values()
    if len(shapes) < len(specs) or sum(spec.size * spec.dtype.itemsize for spec in specs) > _LARGEST_INPUT_BYTES:
        raise InputError(f"a reproducer's inputs must have fixed sizes, of {_LARGEST_INPUT_BYTES >> 20} MiB at most")
    given = {each.name: _array(each, read(each.file)) for each in reproducer.inputs}
    if any(model.input_specs.get(name) != tensors.spec_of(array) for name, array in given.items()):
        raise InputError("a reproducer's inputs do not fit its model")
    return samples.generate(model, shapes, gentle=True, skip=given) | given


def parse_confined(data: bytes) -> ModelProto:
    """MIGraphX opens whichever external-data value comes first, so none may lead out of the folder."""
    try:
        proto = ModelProto.FromString(data)
    except DecodeError:
        raise InputError("a model in it is cut off or corrupt") from None
    for entry in (entry for tensor in protos.all_tensors(proto) for entry in tensor.external_data):
        if not isinstance(entry.value, str) or entry.value.startswith("/") or ".." in entry.value.split("/"):
            raise InputError(f"the external data {entry.value!r} points outside the bundle's folder")
    return proto


def as_text(proto: ModelProto) -> str:
    """ONNX's text form, with comments for what it cannot show."""
    shown, notes = Model(proto).copy_proto(), []
    sparse = [each for graph in protos.all_graphs(shown.graph) for each in graph.sparse_initializer]
    attributes = (each for node in protos.all_nodes(shown.graph) for each in node.attribute)
    for each in (*sparse, *(each.sparse_tensor for each in attributes if each.HasField("sparse_tensor"))):
        notes.append(f"# {MODEL} has a sparse tensor, {tensors.stored_spec(each)}, which this text cannot show.\n")
    for tensor in protos.all_tensors(shown):
        if math.prod(tensor.dims) > _LARGEST_PRINTED and not tensors.is_external(tensor):
            tensor.CopyFrom(TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims))
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="values", value=f"see {MODEL}")
    try:
        return "".join(notes) + onnx.printer.to_text(shown) + "\n"
    except (UnicodeDecodeError, RuntimeError, ValueError):
        return str(shown)


def _with_declared_outputs(trace: Trace) -> ModelProto:
    """ONNX's checker wants a type and a rank for each output."""
    proto = trace.model.copy_proto()
    for value in proto.graph.output:
        inferred, seen = trace.static.spec(value.name), trace.spec(value.name)
        if inferred and inferred.dims is not None and inferred == seen:
            value.CopyFrom(inferred.value_info(value.name))
        elif seen and seen.shape is not None:
            value.CopyFrom(Spec(seen.dtype, (None,) * len(seen.shape)).value_info(value.name))
        elif not value.HasField("type") and value.name in trace.static.types:
            value.type.CopyFrom(trace.static.types[value.name])
        if not value.HasField("type") and (alike := _first_input(trace, value.name)):
            value.CopyFrom(Spec(alike.dtype, (None,) * len(alike.shape or ())).value_info(value.name))
    return proto


def _first_input(trace: Trace, output: str) -> Spec | None:
    """The best guess at the result of a node that nothing can run."""
    model = trace.model
    reads = model.reads[model.producer[output]] if output in model.producer else []
    return trace.spec(reads[0]) if reads else None


def _with_tolerance(stored: StoredTensor, array: Array, tolerance: Tolerance) -> StoredTensor:
    """Two plain numbers for repro.py, neither of which allows more than rocmfix does."""
    if not tensors.is_float(array.dtype) or not array.size:
        return stored
    values = array.astype(np.float64).reshape(-1)
    allowed, sized = tolerance.allowed(values, array.dtype), np.isfinite(values) & (np.abs(values) > 1e-30)
    rtol = float((allowed[sized] / np.abs(values[sized])).min()) if sized.any() else 0.0
    return replace(stored, rtol=rtol, atol=float(allowed.min()))


def _driver_line(path: str, stage: str, target: Target, shapes: dict[str, tuple[int, ...]]) -> str:
    before_lowering = {"parse": ["read"], "optimize": ["read", "--apply-pass", "optimize_module"]}
    command, *flags = before_lowering.get(stage) or target.driver_words(stage)
    dims = [word for name, shape in shapes.items() for word in (f"@{name}", *map(str, shape))]
    return shlex.join(["migraphx-driver", command, path, *flags, *(["--input-dim", *dims] if dims else [])])


def _npy(array: Array) -> bytes:
    """NumPy has no code for bfloat16 and the like, so those are stored as their bits."""
    stream = io.BytesIO()
    plain = array if array.dtype.type.__module__ == "numpy" else array.view(f"u{array.itemsize}")
    np.save(stream, np.array(plain, order="C"), allow_pickle=False)
    return stream.getvalue()


def _array(stored: StoredTensor, data: bytes) -> Array:
    """The manifest gives the type and shape, so the file's own header is only skipped."""
    dtype, body = tensors.numpy_type(stored.element_type), data[10 + int.from_bytes(data[8:10], "little") :]
    if dtype is not None and dtype.kind != "O" and min(stored.shape, default=0) >= 0:
        with contextlib.suppress(ValueError, OverflowError):
            return np.frombuffer(body, dtype).reshape(stored.shape)
    raise InputError(f"{stored.file!r} does not hold the tensor that the manifest describes")
