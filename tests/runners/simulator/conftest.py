"""The real simulator. Without one these tests fail: run `rocmfix runtime install --simulator`."""

import contextlib
import functools

import numpy as np
import pytest

from rocmfix.runners.migraphx.engine import Engine, EngineOptions
from tests.runners import jobs


@pytest.fixture(scope="session")
def simulator():
    """Gives a warm engine for an architecture."""
    with contextlib.ExitStack() as engines:

        @functools.cache
        def engine(arch="gfx90a"):
            return engines.enter_context(contextlib.closing(Engine(EngineOptions(arch=arch, timeout=300))))

        yield engine


@pytest.fixture(scope="session")
def simulate(simulator):
    """Runs a model that has to work, and gives its outputs."""

    def run(model, feeds, arch="gfx90a"):
        data = {name: np.ascontiguousarray(array).tobytes() for name, array in feeds.items()}
        outcome = jobs.ask(simulator(arch), model.SerializeToString(), until="run", feeds=data)
        assert outcome.failure is None, f"{outcome.failure.text}\n{outcome.failure.log}"
        return [output.array() for output in outcome.outputs]

    return run
