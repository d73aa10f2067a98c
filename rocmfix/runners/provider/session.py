"""One session of ONNX Runtime with the provider, as an application makes it, and all that the provider told."""

from __future__ import annotations

import contextlib
import os
import pickle
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto

from rocmfix.errors import NoVerdictError, SimulatorGapError
from rocmfix.graph import digest, protos, save
from rocmfix.graph.load import external_files, inlined
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.runners import log
from rocmfix.runners.migraphx.engine import Engine
from rocmfix.runners.migraphx.job import CompileOptions, Job
from rocmfix.runners.migraphx.outcome import Failure, read_failure
from rocmfix.runners.migraphx.worker import provider, wire
from rocmfix.runners.provider import habits
from rocmfix.runners.provider.finding import complaint_in

_OLDEST_IR, _PORTABLE_IR = 7, 10
_save = partial(save.save, force=True)
_STAGES = {
    "parse": habits.PARSE_BEGINS,
    "compile": habits.COMPILE_BEGINS,
    "session": f"{habits.COMPILE_ENDS}|{provider.READY}",
}
_USER_DEFINED = 2
"""NumPy's mark on types such as bfloat16."""
_CHATTER = re.compile(f":onnxruntime:|{habits.SETTINGS_PREFIX}|{provider.READY}")


@dataclass(frozen=True, kw_only=True)
class ProviderSession:
    failure: Failure | None
    """Its stage is `parse` if no session could be made, and else `run`."""
    outputs: list[list[Any]]
    """For each sample, up to the first that failed."""
    graphs: dict[str, ModelProto]
    """By name: what the provider was offered, after ONNX Runtime's optimizer."""
    partitions: dict[str, ModelProto]
    data_folder: Path
    """Where both have their external data."""
    rejected: list[list[str]]
    """The operators, for each graph that has any."""
    compiles: int
    compiles_again: bool | None
    """For the input of another size. None if it did not come to that."""
    main = "graph0"

    @property
    def is_made(self) -> bool:
        return self.failure is None or self.failure.stage == "run"


def portable(model: Model) -> Model:
    """ONNX Runtime refuses a newer IR version outright, and under an old one it folds no initializer."""
    proto = model.copy_proto()
    proto.ir_version = min(max(proto.ir_version, _OLDEST_IR), _PORTABLE_IR)
    protos.keep_items(proto.graph.input, lambda value: value.name in model.inputs)
    return model.derive(proto)


def run_session(
    engine: Engine,
    model: Model,
    folder: Path,
    samples: Sequence[Feeds] = (),
    *,
    resized: Feeds | None = None,
    stop_after: Sequence[str] = (),
    write: Callable[[Model, Path], object] = _save,
    options: CompileOptions = CompileOptions(),  # noqa: B008 - it never changes
) -> ProviderSession:
    """`resized` comes last, and is given up when it starts a compile. Raises NoVerdictError."""
    if odd := [name for feeds in samples for name, array in feeds.items() if array.dtype.isbuiltin == _USER_DEFINED]:
        raise NoVerdictError(f"ONNX Runtime's Python interface takes no array of the type of '{odd[0]}'")
    write(_with_numbered_graphs(model), folder / provider.MODEL)
    request = {
        "samples": provider.packed(list(samples)),
        "resized": provider.packed(resized),
        "stop_after": list(stop_after) if resized is None else [provider.ANOTHER_SIZE, habits.COMPILE_BEGINS],
        "stages": _STAGES,
        "settings_prefix": habits.SETTINGS_PREFIX,
        "variables": habits.TELLING,
    }
    (folder / provider.REQUEST).write_bytes(pickle.dumps(request, wire.PICKLE_PROTOCOL))
    job = Job(b"", engine.target, replace(options, timeout=engine.timeout), "session", folder)
    start, unfinished = time.perf_counter(), engine.worker.run(job).built.failure
    if unfinished and not unfinished.is_timeout:
        raise NoVerdictError(f"the provider's session could not be followed to its end ({unfinished.brief})")
    session = _read(engine, folder, unfinished)
    ending = f"{session.failure.kind} in {session.failure.stage}" if session.failure else "ok"
    action, subject = "optimize" if stop_after else "session", log.subject(model, "the provider")
    log.Line(action, digest.of_arithmetic(model), subject, time.perf_counter() - start, ending).write()
    return session


def write_as_it_is(model: Model, path: Path) -> None:
    """`save` would spell the places of external data anew, and so hide that MIGraphX misreads the user's spelling."""
    path.parent.mkdir()
    path.write_bytes(inlined(model).proto.SerializeToString())
    for file in external_files(model):
        copy = path.parent / os.path.relpath(file, model.folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def _with_numbered_graphs(model: Model) -> Model:
    """The provider names a file after each graph, and a model's own names may be equal, or hold a slash."""
    proto = model.copy_proto()
    for number, graph in enumerate(protos.all_graphs(proto.graph)):
        graph.name = f"graph{number}"
    return model.derive(proto)


def _read(engine: Engine, folder: Path, timeout: Failure | None) -> ProviderSession:
    status = 1 if timeout else int((folder / provider.STATUS).read_text())
    text = (folder / provider.LOG).read_text(encoding="utf-8", errors="replace")
    if status == provider.NOT_LOADED_STATUS:
        raise NoVerdictError(f"the provider does not load on the {engine.target.name} target: {complaint_in(text)}")
    if cause := engine.target.gap(status, text):
        raise SimulatorGapError(f"the simulator has a gap, so this says nothing about the model: {cause}")
    asked, has_resized, later = text.partition(provider.ANOTHER_SIZE)
    graphs = {each.graph.name: each for each in _told(folder)}
    partitions = {name: each for name, each in graphs.items() if name.startswith(habits.PARTITION_PREFIX)}
    if not graphs and habits.COMPILE_BEGINS in text:
        raise NoVerdictError("this build of the provider does not tell what it hands to MIGraphX")
    return ProviderSession(
        failure=_failure(status, asked, timeout) if status and not has_resized else None,
        outputs=list(_results(folder)),
        graphs={name: each for name, each in graphs.items() if name not in partitions},
        partitions=partitions,
        data_folder=(folder / provider.MODEL).parent,
        rejected=habits.rejected_operators(asked),
        compiles=asked.count(habits.COMPILE_BEGINS),
        compiles_again=(bool(status) or habits.COMPILE_BEGINS in later) if has_resized else None,
    )


def _told(folder: Path) -> Iterator[ModelProto]:
    """In the order of writing. A session that was stopped may have left its last file half written."""
    for file in sorted(folder.glob("*.onnx"), key=lambda each: each.stat().st_mtime_ns):
        with contextlib.suppress(DecodeError):
            yield onnx.load(file, load_external_data=False)


def _results(folder: Path) -> Iterator[list[Any]]:
    with contextlib.suppress(FileNotFoundError, EOFError), (folder / provider.RESULTS).open("rb") as file:
        while True:
            yield provider.unpacked(pickle.load(file))


def _failure(status: int, text: str, timeout: Failure | None) -> Failure:
    """MIGraphX's own words come first, since ONNX Runtime says only that a call failed."""
    before, _, raised = text.partition(provider.FAILED)
    own = "\n".join(line for line in before.splitlines() if not _CHATTER.search(line))
    stage, signal_number = "run" if provider.READY in text else "parse", -status if status < 0 else None
    if timeout:
        return replace(timeout, stage=stage)
    said = own if "Error: " in own or signal_number else f"onnxruntime: Error: {raised}"
    is_compiling = text.count(habits.COMPILE_BEGINS) > text.count(habits.COMPILE_ENDS)
    failure = read_failure("compile" if is_compiling else stage, said, timeout=None, signal_number=signal_number)
    return replace(failure, stage=stage, log=text)
