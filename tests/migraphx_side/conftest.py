import pytest

from rocmfix.migraphx import installs
from tests.migraphx_side.support import REAL_PLACE, launcher


@pytest.fixture(scope="session")
def real():
    """The real MIGraphX. Without one these tests fail: run `rocmfix runtime install`."""
    return next(installs.candidates(REAL_PLACE, "c"))


@pytest.fixture(scope="session")
def standin_python(real, tmp_path_factory):
    return launcher(tmp_path_factory.mktemp("standin") / "python", real)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """The root of a made-up machine with nothing installed, and an empty cache folder."""
    root = tmp_path / "machine"
    root.mkdir()
    monkeypatch.setattr(installs, "_OPT", root / "opt")
    monkeypatch.setattr(installs, "_loader_may_find_it", lambda: False)
    monkeypatch.setattr("rocmfix.migraphx.runtime.sources._HOST_ROOT", root)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in (
        *("ROCMFIX_MIGRAPHX", "ROCMFIX_MIRROR", "ROCM_PATH", "DTKROOT", "PYTHONPATH", "HSA_OVERRIDE_GFX_VERSION"),
        *("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "http_proxy", "HTTP_PROXY"),
    ):
        monkeypatch.delenv(name, raising=False)
    return root
