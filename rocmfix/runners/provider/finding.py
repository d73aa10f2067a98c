"""The ONNX Runtime that one Python has."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from rocmfix.errors import InputError, NoProviderError
from rocmfix.runners.migraphx.worker import tiny
from rocmfix.runners.migraphx.worker.provider import PROVIDER

WHERE_TO_GET_IT = (
    "AMD publishes `onnxruntime-migraphx` for each ROCm release on its own package index: "
    "see 'Install ONNX Runtime' in ROCm's documentation, at https://rocm.docs.amd.com"
)
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1"}
_SECONDS = 120
_ANSWER = re.compile(r"^rocmfix: (.*)\n", re.MULTILINE)
_CAUSE = re.compile(r"[\w.+-]+: cannot open shared object file|HIP failure [^;\n]*|^\w*Error: .*", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class FoundRuntime:
    python: str
    executable: str | None = None
    """The program itself, where `python` is a script that starts it. None if that is no Python."""
    module_path: list[str] = field(default_factory=list)
    packages: dict[str, str] = field(default_factory=dict)
    """Those that put their files in the one folder `onnxruntime`, with their versions."""
    version: str | None = None
    """None where it cannot be imported."""
    has_provider: bool = False
    migraphx: str | None = None
    """The library that the provider loads. None where the provider does not start on a card."""
    complaint: str = ""
    """Why the first of these that is missing is so."""

    @property
    def name(self) -> str:
        package = next((name for name in self.packages if name != "onnxruntime"), "onnxruntime")
        return f"{package} {self.version}"

    @property
    def damage(self) -> str | None:
        if len(self.packages) > 1:
            return f"{' and '.join(self.packages)} are both installed, and one has overwritten the other's files"
        if any("migraphx" in name.lower() for name in self.packages) and self.version and not self.has_provider:
            return f"{next(iter(self.packages))} is installed, but another build has overwritten its files"
        if self.packages and self.version is None:
            return f"{next(iter(self.packages))} is installed, but cannot be imported ({self.complaint})"
        return None


def find_runtime(named: str | None) -> FoundRuntime:
    if (python := shutil.which(os.path.expanduser(named)) if named else sys.executable) is None:
        raise InputError(f"--python names {named}, which is not a program that can be run")
    source = Path(__file__).with_name("probe.py").read_text(encoding="utf-8")
    command = [python, "-c", source, PROVIDER, tiny.inputs_only({"float32": 1}).hex()]
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=_SECONDS,
            env={**os.environ, **NO_TELEMETRY},
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return FoundRuntime(python=python, complaint=getattr(error, "strerror", f"no answer in {_SECONDS} s"))
    facts = {key: value for line in _ANSWER.findall(done.stdout) for key, value in json.loads(line).items()}
    return FoundRuntime(python=python, complaint=complaint_in(_ANSWER.sub("", done.stdout)), **facts)


def complaint_in(log: str) -> str:
    cause = _CAUSE.search(log)
    return cause[0].strip() if cause else log.strip().rpartition("\n")[2][:300] or "it says nothing"


def find_provider(python: str | None) -> FoundRuntime:
    found = find_runtime(python)
    if found.executable is None:
        raise NoProviderError(f"{found.python} does not work as a Python of 3.8 or later: {found.complaint}")
    if found.has_provider:
        return found
    if found.damage:
        raise NoProviderError(f"in {found.python}, {found.damage}. `rocmfix doctor` with this --python says what to do")
    raise NoProviderError(
        f"{found.python} has no ONNX Runtime with the MIGraphX provider built in. "
        f"Name your application's Python with --python. {WHERE_TO_GET_IT}"
    )
