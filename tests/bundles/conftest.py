import contextlib

import pytest

from rocmfix.inputs.settings import Settings
from rocmfix.session import Session
from tests.bundles.support import Bundler


@pytest.fixture(scope="package")
def session():
    with Session(Settings(target="ref", timeout=30, budget=2), reference=True) as started:
        yield started


@pytest.fixture
def bundle(session, tmp_path):
    return Bundler(session, tmp_path)


@pytest.fixture
def warm_replay(session, monkeypatch):
    """Replays use the running MIGraphX, instead of starting one with the bundle's settings."""
    monkeypatch.setattr("rocmfix.commands.replay.Session", lambda *_, **__: contextlib.nullcontext(session))
