import ast
import json
import os
import random
import signal
import stat
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import onnx
import pytest

from rocmfix import api
from rocmfix.bundles import archive
from rocmfix.context import Context
from rocmfix.errors import InputError
from rocmfix.graph.save import order_external_keys
from rocmfix.inputs.settings import Settings
from rocmfix.runners.migraphx import installs
from tests.bundles.support import Bundler, blamed, zipped
from tests.inputs.mutation import mutants, survivors
from tests.machine.support import REAL_PLACE, STANDIN, eventually, launcher

FORMAT_1 = Path(__file__).with_name("format-1.zip")
"""fixtures' four_blockers_in_a_row, as the first release bundled it. It must stay as it is."""


@pytest.fixture(scope="module")
def members(context, tmp_path_factory):
    """Of a bundle with inputs, expected outputs and external data."""
    return Bundler(context, tmp_path_factory.mktemp("made")).case("external_data_key_order").members


@pytest.fixture
def replay(tmp_path, warm_replay, monkeypatch):
    """Replays these bytes, and sees that no temporary file stays."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    def run(data, **options):
        (tmp_path / "given.zip").write_bytes(data)
        try:
            return api.check(tmp_path / "given.zip", **options)
        finally:
            assert list(scratch.iterdir()) == []

    return run


def with_manifest(members, **changes):
    return {**members, "manifest.json": json.dumps({**json.loads(members["manifest.json"]), **changes}).encode()}


def with_model(members, change):
    model = onnx.load_from_string(members["1-Mul/model.onnx"])
    change(model)
    return {**members, "1-Mul/model.onnx": model.SerializeToString()}


def test_a_bundle_of_format_1_still_replays(replay):
    operators = [each.node.op_type for each in replay(FORMAT_1.read_bytes()).errors]
    assert operators == ["Mish", "Pad", "Resize", "ConvTranspose"]


def test_a_reproducer_that_no_longer_fails_passes(replay, members):
    report = replay(zipped(with_model(members, order_external_keys)))
    assert (report.exit_status, report.findings) == (0, ())
    assert {stage.status for stage in report.stages} == {"passed"}


def test_a_reproducer_that_fails_in_another_way_says_so(replay, members):
    report = replay(zipped(with_model(members, lambda model: setattr(model.graph.node[0], "op_type", "Novel"))))
    (finding,) = report.errors
    assert (finding.code, "another way" in finding.advice) == ("unknown-operator", True)


def test_given_inputs_take_the_place_of_the_stored_ones(replay, members):
    assert replay(zipped(members), values={"Add_5_out0": 0.0}).exit_status == 0


def test_the_optimizer_is_run_without_being_asked_for(tmp_path):
    with Context(Settings(target="ref", optimize=True), reference=True) as context:
        made = Bundler(context, tmp_path).case("optimizer_concat_transpose", optimize=True)
    assert "read 1-Concat/model.onnx --apply-pass optimize_module" in made.reproducers[0]["driver"]
    assert blamed(api.check(made.path)) == blamed(made.report) != []


def test_no_code_from_the_archive_is_run(replay, members, tmp_path):
    script = f"open({str(tmp_path / 'ran')!r}, 'w')".encode()
    assert replay(zipped({**members, "repro.py": script, "migraphx.py": script})).exit_status == 1
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["../beside", "1-Mul/../../beside", "/beside", "..\\beside", "C:beside"])
def test_a_name_that_leaves_the_folder_is_refused(replay, members, name):
    with pytest.raises(InputError, match="outside"):
        replay(zipped({**members, name: b""}))


def test_external_data_outside_the_bundle_is_refused(replay, members):
    def point_outside(model):
        model.graph.initializer[0].external_data.insert(0, onnx.StringStringEntryProto(key="x", value="../beside"))

    with pytest.raises(InputError, match="outside"):
        replay(zipped(with_model(members, point_outside)))


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("name", "mode", "problem"),
    [("link", stat.S_IFLNK, "link"), ("ISSUE.md", stat.S_IFREG, "twice"), ("extra", stat.S_IFREG, "does not list")],
)
def test_an_added_member_is_refused(replay, members, tmp_path, name, mode, problem):
    path, info = tmp_path / "added.zip", zipfile.ZipInfo(name)
    path.write_bytes(zipped(members))
    info.external_attr = mode << 16
    with zipfile.ZipFile(path, "a") as added:
        added.writestr(info, "repro.py")
    with pytest.raises(InputError, match=problem):
        replay(path.read_bytes())


def test_a_changed_file_is_refused(replay, members):
    with pytest.raises(InputError, match="checksum"):
        replay(zipped({**members, "ISSUE.md": members["ISSUE.md"].upper()}, honest=False))


def test_a_newer_format_is_refused_and_new_keys_are_not(replay, members):
    with pytest.raises(InputError, match="upgrade rocmfix"):
        replay(zipped(with_manifest(members, format_version=2, failures="reshaped")))
    assert replay(zipped(with_manifest(members, added_later=[1]))).exit_status == 1


@pytest.mark.parametrize("name", ["zeros", "model/zeros"])
def test_an_archive_that_unpacks_past_the_limit_is_refused_unread(replay, members, monkeypatch, name):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 1 << 20)
    monkeypatch.delattr(archive.Archive, "_chunks")
    with pytest.raises(InputError, match="the limit is 1 MiB"):
        replay(zipped({**members, name: bytes(2 << 20)}))


def test_damaged_archives_are_refused_or_replayed(replay, members):
    pieces = [b"\0", b"\xff\xff\xff\xff", b"PK\x01\x02", b"../"]
    survivors(replay, [zipped(members), *mutants([zipped(members)], pieces, 300)])


def test_damaged_members_with_true_checksums_are_refused_or_replayed(replay, members):
    chance = random.Random(0)
    names = [name for name in members if name.endswith((".onnx", ".npy"))]
    pieces = [b"\0", b"\xff", b"\x7f", b"\x08\x01", b"/"]
    damaged = (
        {**members, name: data} for name in names for data in mutants([members[name]], pieces, 15, chance.random())
    )
    assert {each.exit_status for each in survivors(replay, map(zipped, damaged))} <= {0, 1}


def test_damaged_manifests_are_refused_or_replayed(replay, members):
    chance = random.Random(0)
    values = [None, -1, 0, 10**30, 1e999, "", "../x", "\ud800", "parse", [], [-1], [[]], {}, True]

    def damaged():
        manifest = json.loads(members["manifest.json"])
        del manifest["files"]
        places, pending = [], [manifest]
        for holder in pending:
            keys = holder if isinstance(holder, dict) else range(len(holder))
            places += [(holder, key) for key in keys]
            pending += [holder[key] for key in keys if isinstance(holder[key], dict | list)]
        holder, key = chance.choice(places)
        holder[key] = chance.choice(values)
        return zipped({**members, "manifest.json": json.dumps(manifest).encode()})

    assert {each.exit_status for each in survivors(replay, (damaged() for _ in range(80)))} <= {0, 1, 3}


def test_the_scratch_folder_goes_even_when_rocmfix_is_killed(tmp_path):
    script = "from rocmfix.bundles.scratch import Scratch; s = Scratch(); print(s.folder({'a': b'1'})); input()"
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-u", "-c", script], env=environment, text=True, **pipes) as process:
        assert Path(process.stdout.readline().strip(), "a").exists()
        process.send_signal(signal.SIGKILL)
    assert eventually(lambda: not list(tmp_path.iterdir()))


@pytest.mark.parametrize("backend", ["c", "python"])
def test_repro_py_needs_only_migraphx(members, tmp_path, backend):
    real = next(installs.candidates(REAL_PLACE, "c"))
    python = launcher(tmp_path / "python", real)

    def run(files):
        for name, data in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(data)
        command = [python, tmp_path / "repro.py", "--library", real.path if backend == "c" else STANDIN]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    wrong = run(members)
    assert (wrong.returncode, "4 of 4 values differ" in wrong.stdout) == (1, True)
    mended = run(with_model(members, order_external_keys))
    assert (mended.returncode, mended.stdout.splitlines()[-1]) == (0, "  passes")
    with zipfile.ZipFile(FORMAT_1) as stored:
        older = {name: stored.read(name) for name in stored.namelist()}
    several = run({**older, "repro.py": members["repro.py"]})
    assert (several.returncode, several.stdout.count("FAILS")) == (1, 4)
    assert "Unknown operator: Mish" in several.stderr + several.stdout


def test_repro_py_is_python_3_8_with_only_the_standard_library(members):
    tree = ast.parse(members["repro.py"], feature_version=(3, 8))
    imported = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert {name.partition(".")[0] for name in imported} <= sys.stdlib_module_names
