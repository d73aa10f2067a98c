"""Runs a program on the CPU, with ONNX Runtime."""

from __future__ import annotations

import copy
import importlib
from typing import Any, Callable, Mapping

from rocmfix.errors import InputError, UnavailableError
from rocmfix.packages.runner.on_device import for_host

CPU_PROVIDER = "CPUExecutionProvider"

PartFunction = Callable[[Any], "list[Any]"]
"""From all the values that are known so far to one program's outputs."""


def onnx_runtime(need: str) -> Any:
    try:
        return importlib.import_module("onnxruntime")
    except ImportError:
        raise UnavailableError(f"{need}, which needs ONNX Runtime; run `pip install onnxruntime`") from None


def on_host(path: str, inputs: list[str], need: str) -> PartFunction:
    """`need` says why the host is needed. The step raises InputError for inputs that the model refuses."""
    runtime = onnx_runtime(need)
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    # Its threads would spin while MIGraphX works.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Without these, int8 sums saturate on a CPU that has no VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    try:
        session = runtime.InferenceSession(path, options, [CPU_PROVIDER])
    except Exception as error:
        raise UnavailableError(f"{need}, and ONNX Runtime {runtime.__version__} cannot load it: {error}") from None
    outputs = [each.name for each in session.get_outputs()]

    def step(values: Mapping[str, Any]) -> list[Any]:
        feeds = {name: for_host(values[name]) for name in inputs}
        try:
            results = session.run(None, feeds)
        except Exception as error:
            raise InputError(f"the model cannot take these inputs: {error}") from None
        # ONNX Runtime 1.23 hands back an input as a view, and does not keep the input alive.
        return [copy.deepcopy(each) if name in feeds else each for name, each in zip(outputs, results)]

    return step
