"""`rocmfix doctor`'s report, as text and as JSON."""

import json
from collections.abc import Iterator
from dataclasses import asdict

from rocmfix.machine.doctor.checkup import Checkup
from rocmfix.machine.doctor.devices import FoundGpu
from rocmfix.machine.doctor.environment import Environment
from rocmfix.machine.doctor.provider import ListedRuntime
from rocmfix.machine.doctor.trials import TriedInstall
from rocmfix.report.escape import printable
from rocmfix.runners.registry import AUTO

SCHEMA_VERSION = 1


def as_json(checkup: Checkup) -> str:
    return json.dumps({"schema_version": SCHEMA_VERSION, **asdict(checkup)}, indent=2)


def as_text(checkup: Checkup) -> str:
    blocks = [environment_lines(checkup.environment), _search_lines(checkup), *map(_install_lines, checkup.installs)]
    if checkup.onnxruntime:
        blocks.append(_runtime_lines(checkup.onnxruntime))
    blocks += [iter([f"{each.severity}[{each.code}]: {each.message}", f"  {each.remedy}"]) for each in checkup.faults]
    blocks.append(iter([_conclusion(checkup)]))
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks)


def environment_lines(environment: Environment) -> Iterator[str]:
    container = ", in a container" if environment.container else ""
    toolkits = [("ROCm", environment.rocm_version), ("DTK", environment.dtk_version)]
    packages = ", ".join(f"{name} {version}" for name, version in environment.packages.items())
    rows = [
        ("System", f"{environment.os}, kernel {environment.kernel}, {environment.architecture}{container}"),
        ("CPU", environment.cpu or "unknown"),
        *([(f"GPU {index}", _gpu(gpu)) for index, gpu in enumerate(environment.gpus)] or [("GPU", "none found")]),
        *([row for row in toolkits if row[1]] or [("ROCm, DTK", "not found")]),
        ("Python", f"{environment.python} with {packages}"),
        *(("Variable", f"{name}={value}") for name, value in environment.variables.items()),
    ]
    return (f"{label:<10} {value}" for label, value in rows)


def _gpu(gpu: FoundGpu) -> str:
    memory = f"{gpu.memory_mb / 1024:.1f} GiB" if gpu.memory_mb else None
    return ", ".join(filter(None, [gpu.gfx, gpu.name or gpu.vendor, memory]))


def _search_lines(checkup: Checkup) -> Iterator[str]:
    yield "Looked for MIGraphX, in this order:"
    width = max((len(each.place) for each in checkup.searched), default=0)
    for each in checkup.searched:
        result = f"{each.found} found" if each.found else "none"
        yield f"  {each.place:<{width}}  {result:<7}  {', '.join(each.folders)}".rstrip()
    if checkup.migraphx_package:
        yield f"AMD's package for this ROCm: {checkup.migraphx_package}"


def _install_lines(install: TriedInstall) -> Iterator[str]:
    backend = "C API" if install.backend == "c" else f"Python module, in {install.python}"
    title = f"MIGraphX {install.version or '(version unknown)'} · {backend} · found by {install.found_by}"
    yield f"{title} · in use" if install.used else title
    yield f"  {install.path}"
    if install.problem:
        yield f"  cannot be used: {install.problem}"
    card = f" as {install.arch}" if install.arch else ""
    for trial in install.targets:
        yield f"  {trial.name}  works{card}" if trial.works else f"  {trial.name}  no: {trial.problem}"


def _runtime_lines(runtime: ListedRuntime) -> Iterator[str]:
    packages = ", ".join(f"{name} {version}" for name, version in runtime.packages.items())
    yield f"ONNX Runtime {runtime.version or '(not usable)'} · {packages or 'not from pip'} · in {runtime.python}"
    if not runtime.has_provider:
        yield "  MIGraphX provider  no. To see an application's own ONNX Runtime, pass its Python with --python"
    elif runtime.problem:
        yield f"  MIGraphX provider  built in, but it does not start on a card: {runtime.problem}"
    else:
        yield f"  MIGraphX provider  loads {runtime.migraphx}"


def _conclusion(checkup: Checkup) -> str:
    used = next((install for install in checkup.installs if install.used), None)
    for target in AUTO:
        if used and used.works_on(target):
            where = "the GPU" if target.is_card else f"the {target.name} target ({target.caveat})"
            return f"rocmfix will check models on {where}."
    return "rocmfix cannot ask MIGraphX about a model here yet."
