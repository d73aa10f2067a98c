import pytest


@pytest.fixture(autouse=True)
def no_entries_in_the_users_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCMFIX_CACHE", str(tmp_path / "compiled"))
