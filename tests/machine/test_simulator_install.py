"""`rocmfix runtime install` with the simulator, against a small repository whose versions are not today's."""

import json
import shutil
import signal
import subprocess
import sys
import threading

import pytest

from rocmfix.errors import UnavailableError
from rocmfix.machine.runtime import simulator
from rocmfix.runners.migraphx.installs import runtime_folder
from tests.machine.repository import LIB, Deb, elf, packages, publish, serve
from tests.machine.test_runtime import NEEDED, cache, damage, keyring, manifest  # noqa: F401
from tests.machine.test_runtime import runtime_command as rocmfix

PROVE = simulator._prove
HEADERS = ["migraphx-dev", "libamdhip64-dev", "libmiopen-dev", "librocblas-dev", "libhipblaslt-dev"]
HEADERS += ["libhipblas-common-dev", "linux-libc-dev", "libstdc++-20-dev", "libgcc-20-dev", "libc6-dev"]
HEADERS += ["libmigraphx-c-dev"]
UNWANTED = {"libamdhip64-8", "binutils", "clang-31"}


def with_simulator(libc=b""):
    debs = {each.name: each for each in packages() if each.files}
    core = debs["migraphx-core"]
    core.depends += ", libhiprtc8"
    core.files[f"{LIB}/migraphx/lib/libmigraphx_gpu.so.9"] = elf(
        "libhiprtc.so.8", "libamdhip64.so.8", "libmigraphx_device.so.9"
    )
    core.files[f"{LIB}/migraphx/lib/libmigraphx_device.so.9"] = elf()
    debs["libc6"].files = {f"{LIB}/libc.so.6": elf() + libc, f"{LIB}/ld-linux-x86-64.so.2": elf()}
    tool = elf("libLLVM.so.30.1")
    needs = "libllvm30, binutils, libclang-common-30-dev, libstdc++-20-dev, libgcc-20-dev, libc6-dev"
    return [
        *debs.values(),
        Deb("libhiprtc8", {f"{LIB}/libhiprtc.so.8": elf() + b"libamd_comgr.so.5\0"}),
        Deb("libhiprtc-builtins8", {f"{LIB}/libhiprtc-builtins.so.8": elf()}),
        Deb("libamd-comgr5", {f"{LIB}/libamd_comgr.so.5": tool}, depends="libllvm30"),
        Deb("libllvm30", {f"{LIB}/libLLVM.so.30.1": elf()}),
        Deb("clang-30", {"usr/lib/llvm-30/bin/clang": tool}, depends=needs),
        Deb("clang-31", {}),
        Deb("binutils", {}),
        Deb("lld-30", {"usr/lib/llvm-30/bin/lld": tool}),
        Deb("libclang-common-30-dev", {"usr/lib/llvm-30/lib/clang/30/include/stddef.h": b""}),
        Deb("libopenblas0-serial", {f"{LIB}/openblas-serial/libopenblas.so.0": elf()}),
        *(Deb(name, {f"usr/include/{name}.h": b"", f"{LIB}/{name}.a": b""}, "libamdhip64-8") for name in HEADERS),
    ]


@pytest.fixture(autouse=True)
def no_proof(monkeypatch):
    # These libraries hold no code. The real ones are proved by `make runtime`, which the simulator's tests then use.
    monkeypatch.setattr(simulator, "_prove", lambda _root: "9.0.0")


@pytest.fixture
def repo(tmp_path):
    return publish(tmp_path / "debian", with_simulator())


def root():
    return runtime_folder() / "simulator"


def fetched(paths):
    return [path.rpartition("/")[2].partition("_")[0] for path in paths if path.endswith(".deb")]


def test_takes_each_package_once_and_no_gpu_library(repo):
    asked = []
    with serve(repo, lambda request: asked.append(request.path)) as url:
        said = rocmfix("install", "--mirror", url).stdout
    assert said.splitlines()[1] == f"Installed the simulated GPU in {root()}"
    assert sorted(fetched(asked)) == sorted({each.name for each in with_simulator()} - UNWANTED)
    assert {each["name"] for each in manifest()["packages"]} == NEEDED
    assert json.loads((root() / "manifest.json").read_text())["signature_checked"]
    assert not [*root().rglob("libmigraphx_device*"), *root().rglob("*.a")]
    assert (root() / LIB / "libc.so.6").samefile(runtime_folder() / LIB / "libc.so.6")
    assert cache() == ["runtime"]
    assert rocmfix("install", "--simulator").stdout.count("is already in") == 2


def test_it_installs_without_the_header_for_cpp_programs(tmp_path):
    debs = [each for each in with_simulator() if each.name != "libmigraphx-c-dev"]
    rocmfix("install", "--simulator", "--mirror", publish(tmp_path / "debian", debs))
    assert root().exists()


def test_an_older_runtime_is_extended_and_left_as_it_is(repo, tmp_path):
    rocmfix("install", "--no-simulator", "--mirror", repo)
    assert not root().exists()
    before = {file: file.read_bytes() for file in runtime_folder().rglob("*") if file.is_file()}
    rocmfix("install", "--simulator", "--mirror", publish(tmp_path / "later", with_simulator(libc=b"newer")))
    assert {file: file.read_bytes() for file in before} == before
    assert (root() / LIB / "libc.so.6").read_bytes().endswith(b"newer")


def test_force_replaces_the_simulator_unless_it_is_left_out(repo):
    rocmfix("install", "--simulator", "--mirror", repo)
    (root() / "marker").touch()
    rocmfix("install", "--force", "--no-simulator", "--mirror", repo)
    assert (root() / "marker").exists()
    rocmfix("install", "--force", "--mirror", repo)
    assert root().exists() and not (root() / "marker").exists()


def test_a_simulator_that_does_not_work_never_appears(repo, monkeypatch):
    monkeypatch.setattr(simulator, "_prove", PROVE)
    with pytest.raises(UnavailableError, match="does not work here, so it was not installed"):
        rocmfix("install", "--simulator", "--mirror", repo)
    assert manifest() and not root().exists()
    assert "left out: the simulator does not work here" in rocmfix("install", "--mirror", repo).stdout
    rocmfix("remove")
    assert not runtime_folder().parent.exists()


@pytest.mark.parametrize("offline", [False, True])
def test_a_killed_install_fetches_only_what_it_lacks(repo, keyring, tmp_path, offline):  # noqa: F811
    halfway, released, asked = threading.Event(), threading.Event(), []
    saving = ["--download-to", str(tmp_path / "saved")] if offline else []
    script = "from rocmfix.machine.runtime import commands; commands._prove = lambda root: '9.0.0'\n"
    script += "from rocmfix.cli.runtime import app; app()"
    with serve(repo, lambda request: "libllvm30" in request.path and not halfway.set() and released.wait(60)) as url:
        words = ["install", "--simulator", "--mirror", url, "--keyring", keyring, *saving]
        with subprocess.Popen([sys.executable, "-c", script, *words], stderr=subprocess.DEVNULL) as process:
            assert halfway.wait(60)
            process.send_signal(signal.SIGKILL)
        released.set()
    assert not root().exists()
    damage(next(tmp_path.rglob(".downloads/lld-30*")))
    with serve(repo, lambda request: asked.append(request.path)) as url:
        rocmfix("install", "--simulator", "--mirror", url, *saving)
    assert fetched(asked) == ["lld-30", "libllvm30"]
    assert not list(tmp_path.rglob(".downloads"))


def test_download_then_install_offline(repo, tmp_path):
    said = rocmfix("install", "--mirror", repo, "--download-to", tmp_path / "saved").stdout
    assert "install --from DIR" in said
    shutil.rmtree(repo)
    rocmfix("install", "--from", tmp_path / "saved")
    assert manifest()["signature_checked"] and (root() / "bin/clang++").exists()


def test_a_folder_without_its_packages_gives_the_plain_runtime(repo, tmp_path):
    rocmfix("install", "--no-simulator", "--mirror", repo, "--download-to", tmp_path / "saved")
    said = rocmfix("install", "--from", tmp_path / "saved").stdout
    assert said.startswith("Installed MIGraphX") and "was left out: the folder lacks" in said
    assert manifest() and not root().exists()
    with pytest.raises(UnavailableError, match=r"(?s)--simulator --download-to.*libhiprtc"):
        rocmfix("install", "--simulator", "--from", tmp_path / "saved")


def test_a_mirror_without_its_packages_gives_the_plain_download(tmp_path):
    plain = publish(tmp_path / "debian", packages())
    assert "was left out" in rocmfix("install", "--mirror", plain, "--download-to", tmp_path / "saved").stdout
    assert set(fetched(each.name for each in (tmp_path / "saved").iterdir())) == NEEDED


def test_a_damaged_download_is_an_error_without_the_flag_too(repo):
    damage(next(repo.rglob("libllvm30*.deb")))
    with pytest.raises(UnavailableError, match="libllvm30"):
        rocmfix("install", "--mirror", repo)
    assert manifest() and not root().exists()


def test_another_kind_of_cpu_gets_the_plain_runtime(repo, monkeypatch):
    monkeypatch.setattr(simulator, "is_x86", lambda: False)
    assert "left out: it runs only on x86-64" in rocmfix("install", "--mirror", repo).stdout
    assert manifest() and not root().exists()


def test_another_kind_of_cpu_is_refused_before_any_download(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    with pytest.raises(UnavailableError, match="only on x86-64, not on arm64"):
        rocmfix("install", "--simulator")


def test_renamed_packages_are_followed(tmp_path):
    debs = {each.name: each for each in with_simulator()}
    renamed = {
        "migraphx-dev": "libmigraphx-dev",
        "libopenblas0-serial": "libopenblas1-serial",
        "libhiprtc-builtins8": "libhiprtc-builtins8t64",
        "libmiopen-dev": "rocm-dnn-dev",
        "librocblas-dev": "rocm-blas-dev",
    }
    for old, new in renamed.items():
        debs[old].name = new
    debs["libmiopen-dev"].replaces = "libmiopen-dev (<< 9)"
    debs["empty"] = Deb("librocblas-dev", {}, "rocm-blas-dev", description="transitional package")
    target = f"{LIB}/migraphx/lib/libmigraphx_gpu.so.9"
    debs["split"] = Deb("migraphx-gpu", {target: debs["migraphx-core"].files.pop(target)})
    rocmfix("install", "--simulator", "--mirror", publish(tmp_path, list(debs.values())))
    taken = {each["name"] for each in json.loads((root() / "manifest.json").read_text())["packages"]}
    assert taken >= {*renamed.values(), "migraphx-gpu"} and not taken & UNWANTED


def test_a_compiler_of_another_version_is_no_substitute(tmp_path):
    repo = publish(tmp_path, [each for each in with_simulator() if each.name != "clang-30"])
    with pytest.raises(
        UnavailableError, match=r"(?s)no package clang-30, and none that replaces it.*libhiprtc8 1\.0 is new"
    ):
        rocmfix("install", "--simulator", "--mirror", repo)
