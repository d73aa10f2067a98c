"""The real provider, on the simulated GPU. Where it is missing, the tests fail: `make test` installs it."""

import atexit
import functools
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from rocmfix.commands.check_provider import check_provider
from rocmfix.commands.deploy_provider import deploy_provider
from rocmfix.context import Context
from rocmfix.graph.load import load
from rocmfix.inputs.options import CheckOptions, DeployOptions
from rocmfix.inputs.request import read_request
from rocmfix.inputs.variants import read_profiles
from rocmfix.runners.provider.engine import OptimizingEngine, ProviderEngine
from rocmfix.runners.provider.session import run_session
from tests.shared import assert_same_numbers, normal, on_onnxruntime, text_model

PYTHON = str(Path(__file__).parents[2] / ".venv-provider/bin/python")
VIA = {"via": "onnxruntime", "python": PYTHON, "arch": "gfx90a"}
WEIGHTS = normal(32, 32, seed=7) / 6


def model_of(graph, opset=17, **domains):
    """A graph that reads `w` gets it as a weight."""
    model = text_model(graph, opset, **domains)
    if ", w)" in graph:
        model.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    return model


def rows(count):
    return {"x": normal(count, 32, seed=count)}


@functools.cache
def _context(engine):
    started = Context(CheckOptions(**VIA), reference=True, engine=engine)
    atexit.register(started.__exit__)
    assert not started.unavailable, started.unavailable
    return started


def check(model, **options):
    context = _context(ProviderEngine)
    context.settings = settings = CheckOptions(**VIA, **options)
    return check_provider(context, read_request(model, settings), settings)


def deploy(model, output, **options):
    context = _context(OptimizingEngine)
    context.settings = settings = DeployOptions(**VIA, **options)
    return deploy_provider(context, read_profiles(model, settings), output, settings)


def assert_stands_in(file, original, samples, partitions=1):
    """It is right on the CPU alone, and through the provider, with one compile for each partition."""
    context = _context(OptimizingEngine)
    session = run_session(context.engine, load(file), context.scratch(), samples)
    assert session.failure is None
    assert len(session.partitions) == session.compiles == partitions
    for feeds, outputs in zip(samples, session.outputs, strict=True):
        expected = on_onnxruntime(original, feeds)
        assert_same_numbers(outputs, expected)
        assert_same_numbers(on_onnxruntime(file, feeds), expected)
    return [node.op_type for each in session.partitions.values() for node in each.graph.node]


def is_served(file, feeds):
    """Whether the outputs come from the first partition. They then change when its inputs are spoiled."""
    model = onnx.load(file)
    before = on_onnxruntime(model, feeds)
    product = next(node for node in model.graph.node if node.op_type == "MatMul")
    model.graph.initializer.append(numpy_helper.from_array(WEIGHTS + 1, "spoiled"))
    product.input[1] = "spoiled"
    return not np.array_equal(on_onnxruntime(model, feeds)[0], before[0], equal_nan=True)
