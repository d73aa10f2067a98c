"""The layouts that MIGraphX is installed in. AMD's packages cannot be had here, so Debian's files take their places."""

import contextlib
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from rocmfix.runners.migraphx.engine import Engine, EngineOptions
from rocmfix.runners.migraphx.installs import candidates
from rocmfix.runners.migraphx.worker import places
from rocmfix.runners.migraphx.worker.places import SONAME
from tests.machine.support import launcher, write

SITE = "lib/python3.12/site-packages"
HIP = "lib/libamdhip64.so.7"


@pytest.fixture(autouse=True)
def no_library_path(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)


def touch(machine, *names):
    write(machine, dict.fromkeys(names, ""))


def inside(machine, paths):
    return [str(Path(each).relative_to(machine)) for each in paths if Path(each).is_relative_to(machine)]


def test_rocmfix_and_a_stand_alone_caller_find_the_same_libraries_in_one_order(machine, monkeypatch):
    folders = ["named/lib", "sdk/extras-10/lib", f"venv/{SITE}/migraphx_libs", "opt/rocm/extras-10/lib"]
    folders += ["opt/rocm/extras-7/lib", "opt/rocm/core-7.14/lib", "opt/rocm-6.4/lib", "opt/dtk/lib"]
    expected = [f"{folder}/{SONAME}" for folder in folders]
    touch(machine, *expected, f"sdk/core-10.1/{HIP}", f"sdk/extras-11/lib/{SONAME}", f"ld/{SONAME}")
    (machine / "opt/rocm/core").symlink_to("core-7.14")
    expected[5] = f"opt/rocm/core/lib/{SONAME}"
    variables = {"MIGRAPHX_PATH": "named", "ROCM_PATH": "sdk/core-10.1", "VIRTUAL_ENV": "venv", "LD_LIBRARY_PATH": "ld"}
    for name, folder in variables.items():
        monkeypatch.setenv(name, str(machine / folder))
    assert inside(machine, places.libraries()) == [*expected, f"ld/{SONAME}"]
    found = list(candidates())
    assert inside(machine, [each.path for each in found]) == expected
    assert [each.found_by for each in found[:4]] == ["MIGRAPHX_PATH", "ROCM_PATH", "AMD's pip wheels", "/opt/rocm*"]


@pytest.mark.parametrize("place", ["", SITE, f"{SITE}/migraphx_libs", f"{SITE}/migraphx_libs/{SONAME}"])
def test_a_wheel_is_named_by_any_folder_above_it(machine, place):
    touch(machine, library := f"v[1]/{SITE}/migraphx_libs/{SONAME}")
    assert inside(machine, places.libraries_under(str(machine / "v[1]" / place))) == [library]


def test_wheels_of_this_python_and_of_a_named_one(machine, monkeypatch):
    touch(machine, f"own/migraphx_libs/{SONAME}", "own/migraphx/__init__.py", "opt/rocm/lib/migraphx.so")
    touch(machine, f"other/{SITE}/migraphx_libs/{SONAME}", module := f"other/{SITE}/migraphx.cpython-312.so")
    (python := write(machine, {"other/bin/python": ""}) / "other/bin/python").chmod(0o755)
    monkeypatch.syspath_prepend(machine / "own")
    assert inside(machine, places.module_folders()) == ["own", "opt/rocm/lib"]
    first = next(candidates(python=str(python)))
    assert inside(machine, [first.path, *first.library_path]) == [
        module,
        f"other/{SITE}",
        f"other/{SITE}/migraphx_libs",
    ]


@pytest.mark.parametrize(
    ("folder", "variables", "rocm"),
    [
        ("opt/rocm/extras-10/lib", {}, ["opt/rocm/core-10.2/lib"]),
        ("opt/rocm/extras-10/lib", {"ROCM_PATH": "opt/rocm/core-10.1"}, ["opt/rocm/core-10.1/lib"]),
        ("opt/rocm/extras-10/lib", {"LD_LIBRARY_PATH": "tarball/lib"}, []),
        ("tarball/extras-10/lib", {}, ["tarball/lib"]),
        ("named/lib", {"MIGRAPHX_PATH": "named", "ROCM_PATH": "tarball"}, ["tarball/lib"]),
        ("bare/migraphx_libs", {}, ["opt/rocm/core-11.0/lib"]),
        ("site/migraphx_libs", {"ROCM_PATH": "tarball"}, ["site/_rocm_sdk_core/lib", "site/_rocm_sdk_libraries/lib"]),
        ("opt/dtk/lib", {"ROCM_PATH": "tarball"}, []),
    ],
)
def test_a_migraphx_apart_from_rocm_gets_one_rocms_libraries(machine, monkeypatch, folder, variables, rocm):
    cores = [f"opt/rocm/core-{version}" for version in ("10.1", "10.2", "11.0")]
    touch(machine, *(f"{each}/{HIP}" for each in (*cores, "tarball", "site/_rocm_sdk_core")), f"{folder}/{SONAME}")
    touch(machine, "site/_rocm_sdk_libraries/lib/librocblas.so.5")
    for name, value in variables.items():
        monkeypatch.setenv(name, str(machine / value))
    assert inside(machine, places.library_path(str(machine / folder / SONAME))) == [folder, *rocm]


@pytest.fixture
def wheel(machine, real, tmp_path):
    """The real libraries in two wheels, where none finds another, and a Python that has only their glibc."""
    site = machine / "venv" / SITE
    for file in (each for folder in real.library_path for each in folder.glob("libmigraphx*.so.*")):
        link = site / ("_rocm_sdk_core/lib" if "_tf" in file.name else "migraphx_libs") / file.name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file)
    bare = replace(real, path=str(site / "migraphx_libs" / SONAME), library_path=real.library_path[:1])
    return site, launcher(tmp_path / "python", bare)


def test_real_libraries_in_wheels_run_a_model(wheel, real, machine, monkeypatch):
    site, _ = wheel
    for file in real.library_path[0].glob("*.so*"):
        if "migraphx" not in file.name:
            (site / "migraphx_libs" / file.name).symlink_to(file)
    monkeypatch.setenv("VIRTUAL_ENV", str(machine / "venv"))
    with contextlib.closing(Engine(EngineOptions(target="ref"))) as engine:
        assert (engine.info.found_by, engine.passed_over) == ("AMD's pip wheels", [])
        assert engine.info.version


def test_preloading_serves_a_process_that_has_started(wheel, machine):
    site, python = wheel
    script = f"""
import os, sys
sys.path.insert(0, {str(Path(places.__file__).parents[1])!r})
from worker import c_api, places
library = next(places.libraries_under({str(site)!r}))
if sys.argv[1:]:
    places.preload(library)
c_api.CApi(library).target("ref")
print(os.environ["LD_LIBRARY_PATH"])
"""
    without, preloaded = (
        subprocess.run([python, "-c", script, *flag], capture_output=True, text=True) for flag in ([], ["1"])
    )
    assert "cannot open shared object file" in without.stderr
    assert str(site / "_rocm_sdk_core/lib") in preloaded.stdout, preloaded.stderr
