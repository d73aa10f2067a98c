"""ROCm's releases, and the script that writes their operator tables."""

import json
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from rocmfix.errors import InputError
from rocmfix.runners.migraphx import releases, switches
from tests.machine.support import write
from tests.shared import check, cli, text_model

SCRIPT = Path(__file__).parents[2] / "tools/operator_tables.py"
MISH = "g (float[2] x) => (float[2] y) { y = Mish(x) }"


@pytest.mark.parametrize(
    ("text", "release", "table"),
    [
        ("rocm-6.2.4", "6.2", "6.2"),
        ("6.4.1-83", "6.4", "6.4"),
        ("develop", "develop", "develop"),
        ("5.0", "5.0", "5.2"),
        ("7.10", "7.10", "7.2"),
        ("7.14.0a20260601", "7.14", "develop"),
        ("10.1", "10.1", "develop"),
        ("11.0", "11.0", "develop"),
    ],
)
def test_a_release_takes_the_nearest_table_and_says_so(text, release, table):
    assert releases.parse(text) == release
    assert releases.operators(release) == releases.operators(table)
    assert releases.table_for(release) == table
    assert len(releases.notes(release)) == (release != table)


@pytest.mark.parametrize(
    ("text", "words"), [("2.18", "is in ROCm 10.1"), ("25.04", "7.14, 10.0"), ("9.0", "one of"), ("new", "one of")]
)
def test_what_is_no_rocm_release_is_refused(text, words):
    with pytest.raises(InputError, match=words):
        releases.parse(text)


def test_operators_that_came_after_the_tables():
    assert ["FusedMatMul" in releases.operators(each) for each in ("7.2", "7.14", "10.1")] == [False, True, True]
    assert releases.support_sentence("FusedMatMul") == "ROCm 7.14 is the first to have it."


def test_a_switch_is_read_only_by_its_releases():
    read = [switches.is_read_by("MIGRAPHX_DISABLE_MIOPEN_POOLING", each) for each in ("6.2", "7.2", "10.1", None)]
    assert read == [False, True, False, True]


def test_versions_lead_to_releases():
    versions = ["2.14.0", "2.16.0", "2.17.1", "2.18.0", "2.19.0", "5.1.0", None]
    assert list(map(releases.of_version, versions)) == ["7.1", "7.14", "10.0", "10.1", "10.2", None, None]


def test_reports_say_that_a_table_is_borrowed(out):
    onnx.save(text_model(MISH, 18), out)
    assert any("ROCm 10.1 (MIGraphX 2.18) has no operator table" in each for each in check(out, rocm="10.1").notes)
    assert not any("operator table" in each for each in check(out, rocm="7.2").notes)
    assert "the nearest is used" in cli("inspect", out, "--rocm", "10.1").stdout


def rebuild(checkout, versions):
    def git(*words):
        subprocess.run(["git", "-C", checkout, "-c", "user.name=t", "-c", "user.email=t@t", *words], check=True)

    git("init", "-q", "-b", "develop")
    for tag, (version, body) in versions.items():
        parser = f"std::vector<op_desc> operators() const\n{{\n    {body};\n}}\n"
        write(checkout, {"CMakeLists.txt": f"rocm_setup_version(VERSION {version})", "src/onnx/parse_x.cpp": parser})
        git("add", "-A")
        git("commit", "-qm", tag)
        git("tag", tag)
    command = [sys.executable, SCRIPT, checkout, "--output", checkout / "tables.json"]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_script_reads_each_releases_last_tag(tmp_path, monkeypatch):
    versions = {
        "rocm-4.5.0": ("1.3", 'return {{"Old"}}'),
        "rocm-7.2.2": ("2.15.0", 'return {{"Abs", "abs"}}'),
        "rocm-7.2.10": ("2.15.0", 'return {{"Abs", "abs"},\n// {"Later"};\n{"ATen"}}'),
        "rocm-10.0": ("2.17.0", 'return {{"Abs", "abs"}, {"Mish"}}'),
        "unreleased": ("2.20.0", 'return {{"Abs", "abs"}, {"Mish"}, {"Det"}}'),
    }
    assert rebuild(tmp_path, versions).stderr == ""
    tables = json.loads((tmp_path / "tables.json").read_text())
    assert list(tables.items()) == [
        ("7.2", {"migraphx": "2.15", "adds": ["ATen", "Abs"]}),
        ("10.0", {"migraphx": "2.17", "adds": ["Mish"], "removes": ["ATen"]}),
        ("develop", {"migraphx": "2.20", "adds": ["Det"]}),
    ]
    monkeypatch.setattr(releases, "_table", lambda: tables)
    monkeypatch.setattr(releases, "_ADDED_AFTER_THE_TABLES", {})
    assert releases.operators.__wrapped__("10.1") == {"Abs", "Mish"}


@pytest.mark.parametrize(("tag", "words"), [("rocm-7.2.0", "return names()"), ("v1", "git fetch --tags")])
def test_the_script_writes_nothing_from_a_source_that_it_cannot_read(tmp_path, tag, words):
    assert words in rebuild(tmp_path, {tag: ("2.15.0", "return names()")}).stderr
    assert not (tmp_path / "tables.json").exists()
