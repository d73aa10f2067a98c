"""Finding the provider, and what is said where it is missing or damaged."""

import subprocess
import sys
import venv
from pathlib import Path

import onnx
import pytest

import rocmfix
from rocmfix.errors import InputError
from rocmfix.machine.doctor.checkup import examine
from rocmfix.machine.doctor.provider import runtime_faults
from rocmfix.report.doctor import as_text
from rocmfix.runners.migraphx.engine import EngineOptions
from rocmfix.runners.provider.finding import find_runtime
from rocmfix.runners.simulator.target import Simulator
from tests.machine.support import launcher, write
from tests.provider.support import PYTHON, VIA, model_of
from tests.shared import cli
from tests.test_docs import ROOT, commands_in, read

MODEL = model_of("g (float[length,32] x) => (float[length,32] y) { y = MatMul(x, w) }")
PLAIN = "__version__ = '1.0'\ndef get_available_providers(): return ['CPUExecutionProvider']"


def installed(name):
    folder = f"{name.replace('-', '_')}-1.0.dist-info"
    return {f"{folder}/METADATA": f"Name: {name}\nVersion: 1.0\n", f"{folder}/RECORD": "onnxruntime/__init__.py,,\n"}


@pytest.mark.parametrize("command", ["check", "deploy"])
def test_without_the_provider_there_is_no_verdict(command, out):
    arguments = (MODEL, out) if command == "deploy" else (MODEL,)
    report = getattr(rocmfix, command)(*arguments, via="onnxruntime", python=sys.executable)
    assert (report.exit_status, out.exists()) == (3, False)
    assert "AMD publishes" in report.summary


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"via": "triton"}, "--via must be onnxruntime"),
        ({"python": "/no/such/python"}, "not a program"),
        ({"arch": None, "target": "ref"}, "needs a GPU or the simulator"),
        ({"compare": False}, "--no-compare"),
        ({"backend": "python"}, "--backend"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(InputError, match=words):
        rocmfix.check(MODEL, **VIA | options)


def test_a_program_that_is_no_python():
    assert "does not work as a Python" in rocmfix.check(MODEL, **VIA | {"python": "true"}).summary


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({**installed("onnxruntime"), **installed("onnxruntime-migraphx"), "onnxruntime/__init__.py": PLAIN}, "both"),
        ({**installed("onnxruntime-migraphx"), "onnxruntime/__init__.py": PLAIN}, "another build"),
        ({**installed("onnxruntime-migraphx"), "onnxruntime/__init__.py": "import gone"}, "cannot be imported"),
        ({**installed("onnxruntime"), "onnxruntime/__init__.py": PLAIN}, None),
    ],
)
def test_packages_that_have_damaged_each_other(files, words, tmp_path):
    venv.create(tmp_path, symlinks=True)
    write(next(tmp_path.glob("lib/*/site-packages")), files)
    faults = list(runtime_faults(find_runtime(str(tmp_path / "bin/python"))))
    assert [(each.code, words in each.message) for each in faults] == ([("onnxruntime-damaged", True)] if words else [])


def test_doctor_lists_the_provider_and_the_migraphx_that_it_would_get(tmp_path):
    checkup = examine(EngineOptions(python=PYTHON), tmp_path)
    assert "rocmfix will check models on" in as_text(checkup)
    assert checkup.onnxruntime.has_provider and list(checkup.onnxruntime.packages) == ["onnxruntime-migraphx"]
    assert "MIGraphX provider  " in as_text(checkup)


def test_on_a_card_the_providers_own_library_is_used(tmp_path):
    """The card is the simulator, behind a Python that finds it as it would find ROCm."""
    asked = [PYTHON, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"]
    packages, install = subprocess.check_output(asked, text=True).strip(), Simulator().own_install(None)
    python = Path(launcher(tmp_path / "python", install, PYTHON))
    variables = f"PYTHONPATH={packages} GLIBC_TUNABLES=glibc.rtld.execstack=2"
    python.write_text(python.read_text().replace(f" {install.loader}", f" {variables} {install.loader}", 1))
    report = rocmfix.check(MODEL, via="onnxruntime", python=str(python), dims={"length": 8})
    assert (report.exit_status, report.migraphx.target, report.migraphx.found_by) == (0, "gpu", "the provider")


def test_the_guides_commands_work(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    (tmp_path / "app").symlink_to(Path(PYTHON).parents[1])
    commands = [each for each in commands_in(read(ROOT / "docs" / "onnxruntime.md")) if "--via" in each]
    assert [cli(*words, cwd=tmp_path).returncode for words in commands] == [0, 0]
    assert (tmp_path / "model.rocm.onnx").exists()
