import contextlib

import pytest

from rocmfix.context import Context
from rocmfix.inputs.settings import Settings
from tests.bundles.support import Bundler


@pytest.fixture(scope="package")
def context():
    with Context(Settings(target="ref", timeout=30, budget=2), reference=True) as started:
        yield started


@pytest.fixture
def bundle(context, tmp_path):
    return Bundler(context, tmp_path)


@pytest.fixture
def warm_replay(context, monkeypatch):
    """Replays use the running MIGraphX, instead of starting one with the bundle's settings."""
    monkeypatch.setattr("rocmfix.commands.replay.Context", lambda *_, **__: contextlib.nullcontext(context))
