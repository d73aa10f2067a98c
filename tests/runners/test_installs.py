"""Where MIGraphX is looked for, and how its version is read."""

import contextlib
import sys
from pathlib import Path

import pytest

from rocmfix.errors import InputError, UnavailableError
from rocmfix.runners.migraphx import installs
from rocmfix.runners.migraphx.engine import Engine, EngineOptions
from rocmfix.runners.migraphx.installs import SONAME, candidates, runtime_folder
from rocmfix.runners.migraphx.worker.version import from_file_name, version_of
from tests.machine.support import REAL_PLACE, STANDIN, write

LOADER_MAY_FIND_IT = installs._loader_may_find_it


def test_search_order(machine, monkeypatch):
    prefixes = ["mine", "opt/rocm", "opt/rocm-10.1", "opt/rocm-6.4.1", "opt/rocm-6.4", "opt/dtk-25.04"]
    write(machine, {f"{prefix}/lib/{SONAME}": "" for prefix in prefixes} | {f"ld/{SONAME}": "", "py/migraphx.py": ""})
    write(runtime_folder(), {f"usr/lib/x86_64-linux-gnu/{SONAME}": ""})
    (machine / "opt/rocm-7").symlink_to("rocm")
    monkeypatch.setattr(installs, "_loader_may_find_it", LOADER_MAY_FIND_IT)
    for name, folder in (("ROCM_PATH", "mine"), ("LD_LIBRARY_PATH", "ld"), ("PYTHONPATH", "py")):
        monkeypatch.setenv(name, str(machine / folder))
    found = list(candidates())
    assert [Path(each.path).parents[1] for each in found[:6]] == [machine / prefix for prefix in prefixes]
    assert [each.found_by for each in found[6:]] == ["the loader's path", "Python's path", "rocmfix's runtime"]


def test_a_named_install_is_the_only_one(machine, monkeypatch):
    write(machine, {f"{prefix}/lib/{SONAME}": "" for prefix in ("flag", "variable", "opt/rocm")})
    monkeypatch.setenv("ROCMFIX_MIGRAPHX", str(machine / "variable"))
    assert [each.found_by for each in candidates()] == ["ROCMFIX_MIGRAPHX"]
    for place in ("flag", "flag/lib", f"flag/lib/{SONAME}"):
        assert [each.path for each in candidates(str(machine / place))] == [str(machine / "flag/lib" / SONAME)]


def test_backend_filters_and_c_comes_first(machine):
    write(machine, {f"opt/dtk/lib/{SONAME}": "", "opt/dtk/lib/migraphx.so": ""})
    for backend, expected in (("auto", ["c", "python"]), ("c", ["c"]), ("python", ["python"])):
        assert [each.backend for each in candidates(backend=backend)] == expected


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"migraphx": "/no/such/place"}, "--migraphx names /no/such/place, but there is no"),
        ({"backend": "rust"}, "--backend must be one of"),
        ({"backend": "c", "python": sys.executable}, "cannot go with --backend c"),
        ({"python": "/no/such/python"}, "not a program that can be run"),
    ],
)
def test_bad_choices(machine, arguments, words):
    with pytest.raises(InputError, match=words):
        list(candidates(**arguments))


def test_nothing_installed_names_the_command(machine):
    with pytest.raises(UnavailableError, match=r"no MIGraphX was found.*rocmfix runtime install"):
        Engine(EngineOptions())


def test_a_broken_install_is_passed_over_and_reported(machine):
    write(machine, {f"opt/rocm/lib/{SONAME}": "not a library"})
    (machine / "opt/rocm-6").symlink_to(Path(REAL_PLACE).absolute())
    with contextlib.closing(Engine(EngineOptions(target="ref"))) as engine:
        assert "rocm-6" in engine.info.path
        assert len(engine.passed_over) == 1
        assert f"opt/rocm/lib/{SONAME}" in engine.passed_over[0]


def test_a_module_on_the_interpreters_path_is_named_by_its_file(machine, standin_python, monkeypatch):
    write(machine, {"site/worker/__init__.py": "raise SystemExit('the wrong package')"})
    monkeypatch.setenv("PYTHONPATH", f"{machine / 'site'}:{STANDIN.parent}")
    with contextlib.closing(Engine(EngineOptions(python=standin_python, target="ref"))) as engine:
        assert (engine.info.path, engine.info.found_by) == (str(STANDIN), "Python's path")


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("libmigraphx.so.2014000.0", "2.14.0"),
        ("libmigraphx.so.2012000.0.60404", "2.12.0"),
        ("libmigraphx.so.2.8.60002", "2.8.0"),
        ("libmigraphx.so.5.1.0", "5.1.0"),
        ("libmigraphx_c.so.3.0", None),
        ("libmigraphx.so", None),
    ],
)
def test_version_from_the_file_name(name, version):
    assert from_file_name(f"/opt/rocm/lib/{name}") == version


def test_version_from_the_header(tmp_path):
    header = "#define MIGRAPHX_VERSION_MAJOR 5\n#define MIGRAPHX_VERSION_MINOR 2\n"
    write(tmp_path, {"lib/libmigraphx.so": "", "include/migraphx/version.h": header})
    assert version_of([str(tmp_path / "lib/libmigraphx.so")]) == "5.2.0"
    assert version_of([]) is None
