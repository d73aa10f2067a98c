"""`rocmfix doctor` on made-up /sys, /dev and /opt trees."""

import json
import os
from dataclasses import asdict
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from rocmfix.cli.commands import doctor
from rocmfix.machine.doctor.checkup import examine
from rocmfix.machine.doctor.devices import FoundGpu
from rocmfix.machine.doctor.environment import read_environment
from rocmfix.report.doctor import as_text
from rocmfix.runners.migraphx.engine import EngineOptions
from tests.machine.support import STANDIN, write

NODES = "sys/class/kfd/kfd/topology/nodes"
CARD = {f"{NODES}/1/properties": "simd_count 416\nvendor_id 4098\ngfx_target_version 90010\ndrm_render_minor 128\n"}
ON_THE_BUS = {"sys/bus/pci/devices/0000:03:00.0/vendor": "0x1002", "sys/bus/pci/devices/0000:03:00.0/class": "0x030000"}
DEVICES = {"dev/kfd": "", "dev/dri/renderD128": ""}
DTK = {"opt/dtk/env.sh": "", "opt/dtk/.info/rocm_version": "25.04.2\n"}
CONTAINER = {".dockerenv": ""}


def faults(root, **options):
    """Without the one that every machine with no MIGraphX has."""
    found = examine(EngineOptions(**options), root).faults
    return {each.code: f"{each.message} {each.remedy}" for each in found if each.code != "no-migraphx"}


def test_environment_facts(machine):
    files = {
        "etc/os-release": 'NAME=Ubuntu\nPRETTY_NAME="Ubuntu 22.04.5 LTS"\n',
        "proc/cpuinfo": "processor\t: 0\nmodel name\t: Hygon C86 7285\n",
        "opt/rocm-6.4.1/.info/version": "6.4.1-83\n",
        f"{NODES}/0/properties": "cpu_cores_count 32\nsimd_count 0\n",
        f"{NODES}/1/mem_banks/0/properties": f"size_in_bytes {64 << 30}\n",
        f"{NODES}/2/properties": "simd_count 80\nvendor_id 4098\ngfx_target_version 110501\n",
        f"{NODES}/10/properties": "simd_count 480\nvendor_id 7572\ngfx_target_version 90208\n",
        "sys/class/drm/renderD128/device/product_name": "Instinct MI210\n",
    }
    found = read_environment(write(machine, files | CARD | DTK))
    assert (found.os, found.cpu, found.container) == ("Ubuntu 22.04.5 LTS", "Hygon C86 7285", False)
    assert (found.rocm_version, found.dtk_version) == ("6.4.1-83", "25.04.2")
    assert found.gpus == (
        FoundGpu(gfx="gfx90a", vendor="AMD", name="Instinct MI210", memory_mb=65536),
        FoundGpu(gfx="gfx1151", vendor="AMD"),
        FoundGpu(gfx="gfx928", vendor="Hygon"),
    )
    assert {"rocmfix", "onnx", "numpy"} <= found.packages.keys()


def test_dtk_in_rocm_path_is_not_rocm(machine, monkeypatch):
    write(machine, {"apps/dtk-24.04.1/env.sh": ""})
    monkeypatch.setenv("ROCM_PATH", str(machine / "apps/dtk-24.04.1"))
    found = read_environment(machine)
    assert (found.rocm_version, found.dtk_version) == (None, "24.04.1")


def test_environment_names_no_user_host_or_unlisted_variable(machine, monkeypatch):
    monkeypatch.setattr("platform.node", lambda: "gpubox7.corp.example")
    monkeypatch.setenv("HOME", "/users/mei")
    monkeypatch.setenv("LOGNAME", "mei")
    monkeypatch.setenv("MIGRAPHX_TOKEN", "hunter2")
    monkeypatch.setenv("PYTHONPATH", "/users/mei/lib:/public/home/wang/x:/data/mei/y:/nfs/gpubox7/z:/opt/dtk/lib")
    found = read_environment(machine)
    assert found.variables["PYTHONPATH"] == "~/lib:~/x:/data/USER/y:/nfs/HOST/z:/opt/dtk/lib"
    assert not any(secret in str(asdict(found)) for secret in ("mei", "gpubox7", "hunter2"))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, {"no-gpu": "--simulator"}),
        (CONTAINER | {"opt/rocmfix/runtime/manifest.json": ""}, {"no-gpu": "/dev/kfd"}),
        (ON_THE_BUS, {"no-kfd": "modprobe amdgpu"}),
        (ON_THE_BUS | {"dev/dxg": ""}, {}),
        (CARD | DEVICES, {}),
        (CARD | CONTAINER, {"container-without-devices": "--device /dev/kfd --device /dev/dri"}),
        (CARD | CONTAINER | {"dev/kfd": ""}, {"container-without-devices": "without /dev/dri"}),
        (DTK | DEVICES, {"dtk-env-not-sourced": "opt/dtk/env.sh"}),
        (DTK | DEVICES | CONTAINER, {"dtk-env-not-sourced": "source", "container-without-hyhal": "-v /opt/hyhal"}),
        ({"opt/rocm/lib/libmigraphx_c.so.3": "x"} | DEVICES, {"install-broken": "file too short"}),
    ],
)
def test_machine_faults(machine, files, expected):
    found = faults(write(machine, files))
    assert found.keys() == expected.keys()
    assert all(words in found[code] for code, words in expected.items())


def test_sourced_dtk_is_no_fault(machine, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(machine / "opt/dtk/lib"))
    assert faults(write(machine, DTK | DEVICES)) == {}


@pytest.mark.parametrize(("extra", "remedy"), [({}, "usermod -aG"), (CONTAINER, "--group-add")])
def test_not_in_the_group(machine, monkeypatch, extra, remedy):
    # File modes would not stop root, who runs the tests in a container.
    monkeypatch.setattr(os, "access", lambda path, _mode: Path(path).name != "kfd")
    assert remedy in faults(write(machine, CARD | DEVICES | extra))["device-permission"]


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [
        ("HSA_OVERRIDE_GFX_VERSION", "10.3.0", "gfx-override"),
        ("HIP_VISIBLE_DEVICES", "-1", "devices-hidden"),
        ("ROCMFIX_MIGRAPHX", "/no/such/place", "bad-variable"),
        ("MIGRAPHX_PATH", "/no/such/place", "bad-variable"),
    ],
)
def test_variable_faults(machine, monkeypatch, name, value, code):
    monkeypatch.setenv(name, value)
    assert name in faults(write(machine, DEVICES))[code]


@pytest.mark.parametrize(
    ("files", "code", "words"),
    [
        ({"migraphx.cpython-38-x86_64-linux-gnu.so": "", "migraphx/lib/x": ""}, "module-for-other-python", "python3.8"),
        ({"migraphx/__init__.py": ""}, "placeholder-module", "pip uninstall migraphx"),
        ({"migraphx.py": "import os; os.kill(os.getpid(), 4)"}, "illegal-instruction", "newer CPU"),
        ({"migraphx.py": "import ctypes; ctypes.CDLL('libabsent.so.1')"}, "missing-library", "needs libabsent.so.1"),
    ],
)
def test_module_faults(machine, monkeypatch, files, code, words):
    monkeypatch.setenv("PYTHONPATH", str(write(machine / "site", files)))
    found = faults(write(machine, DEVICES))
    assert list(found) == [code]
    assert words in found[code]


def test_a_working_gpu_overrules_what_the_files_suggest(machine, standin_python, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "1")
    checkup = examine(EngineOptions(migraphx=str(STANDIN), python=standin_python), write(machine, CARD | DTK))
    assert checkup.faults == ()
    text = as_text(checkup)
    assert "GPU 0      gfx90a, AMD" in text
    assert "  gpu  works\n  ref  works\n" in text
    assert text.endswith("rocmfix will check models on the GPU.")


def test_a_gpu_that_no_install_can_use(machine, standin_python, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "0")
    found = faults(write(machine, CARD | DEVICES), migraphx=str(STANDIN), python=standin_python)
    assert "supports gfx90a" in found["gpu-target-fails"]


def invoke(*arguments):
    app = typer.Typer()
    app.command()(doctor)
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_json_lists_every_install_and_marks_the_one_in_use(machine, real, monkeypatch):
    write(machine, {"opt/rocm/lib/libmigraphx_c.so.3": ""})
    monkeypatch.setenv("ROCMFIX_MIGRAPHX", real.path)
    result = invoke("--format", "json", "--backend", "c")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["schema_version"]) == (0, 1)
    working, broken = report["installs"]
    assert (working["used"], broken["used"], bool(broken["problem"])) == (True, False, True)
    assert {"name": "ref", "works": True, "problem": None} in working["targets"]


def test_no_migraphx_is_still_a_job_done(machine):
    result = invoke()
    assert result.exit_code == 0
    assert "error[no-migraphx]" in result.stdout
    assert "rocmfix runtime install" in result.stdout


WHEEL = "venv/lib/python3.12/site-packages/rocm_sdk_core-10.0.0.dist-info/METADATA"


@pytest.mark.parametrize(
    ("files", "package", "words"),
    [
        ({"opt/rocm/.info/version": "7.2.4-93"}, "migraphx", "2.15 for ROCm 7.2: AMD's package `migraphx`."),
        ({"opt/rocm/core-7.14/.info/version": "7.14.1"}, "amdrocm-migraphx", "2.16 for ROCm 7.14"),
        ({"opt/rocm/core-10.0/lib/x": ""}, "amdrocm-migraphx", "2.17 for ROCm 10.0"),
        ({"opt/rocm/core-10.0/x": "", "opt/rocm/core-10.1/x": ""}, "amdrocm10-migraphx", "`amdrocm10-migraphx`"),
        ({WHEEL: "Name: rocm-sdk-core\nVersion: 10.0.0\n"}, "migraphx (pip)", "2.17 for ROCm 10.0 with pip"),
        (DTK, None, "Hygon's MIGraphX for DTK 25.04.2"),
    ],
)
def test_the_package_fits_the_release(machine, monkeypatch, files, package, words):
    monkeypatch.setenv("VIRTUAL_ENV", str(machine / "venv"))
    checkup = examine(EngineOptions(), write(machine, files))
    assert checkup.migraphx_package == package
    assert words in next(each.remedy for each in checkup.faults if each.code == "no-migraphx")


def test_every_place_that_was_searched_is_listed(machine, real, monkeypatch):
    write(machine, {"opt/rocm/extras-10/lib/x": ""})
    monkeypatch.setenv("MIGRAPHX_PATH", real.path)
    searched = {each["place"]: each for each in json.loads(invoke("--format", "json").stdout)["searched"]}
    assert list(searched)[:5] == ["MIGRAPHX_PATH", "ROCM_PATH", "AMD's pip wheels", "/opt/rocm*", "/opt/dtk*"]
    assert [each["found"] for each in searched.values()] == [1, 0, 0, 0, 0, 0, 0, 0]
    assert searched["/opt/rocm*"]["folders"][0].endswith("opt/rocm")
    narrowed = invoke("--migraphx", real.path).stdout
    assert "  --migraphx  1 found  " in narrowed and "/opt/dtk*" not in narrowed
