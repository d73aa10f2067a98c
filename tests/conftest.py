import os

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from fixtures.cases import write_case
from tests import shared

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Hypothesis also draws the literals of whatever source is imported, so any edit would change every test's examples.
providers._get_local_constants = lambda: providers._local_constants

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=12, suppress_health_check=list(HealthCheck)
)
settings.register_profile("wide", settings.get_profile("seeded"), max_examples=200)
settings.load_profile("seeded")


@pytest.fixture
def engine():
    return shared.engine()


@pytest.fixture
def reference():
    return shared.reference()


@pytest.fixture
def case(tmp_path):
    """Writes a fixture by name, and returns its model and its sample."""
    return lambda name: write_case(name, tmp_path)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"
