"""One warm MIGraphX and one reference for the whole run, and a short way to write models."""

import atexit
import contextlib
import functools
import importlib.metadata
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from rocmfix.commands import check as check_command
from rocmfix.commands import fix as fix_command
from rocmfix.commands import freeze as freeze_command
from rocmfix.context import Context
from rocmfix.inputs.options import CheckOptions, FixOptions, FreezeOptions
from rocmfix.inputs.request import read_request
from rocmfix.inputs.settings import Settings
from rocmfix.runners.migraphx.engine import Engine, EngineOptions
from rocmfix.runners.reference.reference import Reference


@functools.cache
def engine():
    """Real MIGraphX. Where it is missing, the tests fail."""
    started = Engine(EngineOptions(target="ref", timeout=30))
    atexit.register(started.close)
    return started


@functools.cache
def reference():
    started = Reference()
    atexit.register(started.close)
    return started


def text_model(graph, opset=17, **domains):
    """A model from ONNX text. Other domains go by keyword, with _ for each dot: com_microsoft=1."""
    imports = {"": opset, **{name.replace("_", "."): version for name, version in domains.items()}}
    listed = ", ".join(f'"{name}": {version}' for name, version in imports.items())
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{listed}]>\n{graph}")


HAS_OLD_REFERENCE = tuple(map(int, importlib.metadata.version("onnxruntime").split(".")[:2])) <= (1, 23)
"""Python 3.10 gets older releases of onnx and ONNX Runtime, which lack or miscompute a few forms."""


def needs_new_reference(because):
    return pytest.mark.skipif(HAS_OLD_REFERENCE, reason=f"the older reference {because}")


class Const:
    """Marks an input of `node_model` as an initializer."""

    def __init__(self, data, dtype=None):
        self.array = np.asarray(data, dtype)


def node_model(op_type, *inputs, outputs=1, opset=17, domain="", version=1, **attributes):
    """A one-node model and its feeds. An input is an array (fed), a Const, or None (left blank)."""
    names = ["" if each is None else f"in{position}" for position, each in enumerate(inputs)]
    named = [(name, each) for name, each in zip(names, inputs, strict=True) if name]
    feeds = {name: np.asarray(each) for name, each in named if not isinstance(each, Const)}
    results = [f"out{position}" for position in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, "subject", domain=domain, **attributes)],
        "one_node",
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape) for n, a in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in results],
        [numpy_helper.from_array(each.array, name) for name, each in named if isinstance(each, Const)],
    )
    imports = [helper.make_opsetid("", opset), *([helper.make_opsetid(domain, version)] if domain else [])]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def normal(*shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


@functools.cache
def _context(engine_options):
    started = Context(Settings(target=engine_options.target, arch=engine_options.arch), reference=True)
    atexit.register(started.__exit__)
    return started


def warm_context(kind=Settings, **options):
    """Its children stay warm, since starting them takes longer than most tests."""
    settings = kind(**{"target": "sim" if "arch" in options else "ref", **options})
    context = _context(EngineOptions(target=settings.target, arch=settings.arch))
    context.settings = settings
    context.engine.optimize = settings.optimize and not context.engine.target.optimizes
    context.engine.offload_copy = settings.offload_copy
    context.engine.timeout, context.engine.has_own_timeout = settings.timeout or 60, settings.timeout is not None
    return context


def _run(command, kind, model, *output, **options):
    context = warm_context(kind, **options)
    return command(context, read_request(model, context.settings), *output, context.settings)


def check(model, try_steps=True, **options):
    """Without `try_steps` it spends no compiles on advice."""
    with contextlib.ExitStack() as patches:
        if not try_steps:
            patches.enter_context(mock.patch("rocmfix.plan.advice._obstacle", return_value="not tried"))
            patches.enter_context(mock.patch("rocmfix.commands.check.advise_switches", lambda draft, _context: draft))
        return _run(check_command.check, CheckOptions, model, **options)


freeze = functools.partial(_run, freeze_command.freeze, FreezeOptions)
fix = functools.partial(_run, fix_command.fix, FixOptions)


def cli(*words, env=None, **popen):
    command = [sys.executable, "-m", "rocmfix", *map(str, words)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=300, env={**os.environ, **(env or {})}, **popen
    )
    assert "Traceback" not in done.stderr and "A rule of rocmfix crashed" not in done.stdout
    return done


def blamed(report):
    return [finding.node and finding.node.name for finding in report.errors]


def codes(report):
    return [finding.code for finding in report.findings]


def on_onnxruntime(model, feeds):
    """Straight on ONNX Runtime, so that a test does not depend on rocmfix's own reference."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"]).run(None, feeds)


def assert_same_numbers(got, expected):
    for ours, theirs in zip(got, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)
