"""A flag, its keyword and its spelling in a suggested command are one thing."""

import json
import re
from dataclasses import fields

import onnx
import pytest
import typer
from typer.testing import CliRunner

import rocmfix
from rocmfix.cli.flags import with_flags
from rocmfix.inputs import options
from tests.packages.support import STORED_MODEL, deployed, weighted
from tests.shared import cli, text_model

MISH = text_model("g (float[batch,3] x) => (float[batch,3] y) { y = Mish(x) }", 18)
RELU = text_model("g (float[batch,3] x) => (float[batch,3] y) { y = Relu(x) }")


def unusual(field):
    """A value other than the default."""
    if field.default == ():
        return ["a=1", "b c"]
    if field.name == "via":
        return "onnxruntime"
    kind = str(field.type.__origin__)
    return not field.default if "bool" in kind else 3 if "int" in kind else 0.123456789 if "float" in kind else "text"


@pytest.mark.parametrize("name", ["Check", "Freeze", "Fix", "Deploy", "Bundle", "Run", "Rename"])
def test_options_spell_themselves_as_the_flags_that_give_them(name):
    kind, app, parsed = getattr(options, f"{name}Options"), typer.Typer(), []

    @app.command()
    @with_flags(kind)
    def command(keywords: dict) -> None:
        parsed.append(kind(**keywords))

    for field in (each for each in fields(kind) if each.name in kind.declared()):
        chosen = kind(**{field.name: unusual(field)})
        assert CliRunner().invoke(app, chosen.flags(*kind.declared())).exit_code == 0
        assert parsed.pop() == chosen


def test_an_unknown_keyword_names_the_function_and_a_likely_one(out):
    with pytest.raises(TypeError, match=r"fix\(\) got an unexpected keyword argument 'dim' .did you mean 'dims'"):
        rocmfix.fix(RELU, out, dim="batch=1")
    with pytest.raises(rocmfix.InputError, match="--timeout must be a number, more than 0, not 'long'"):
        rocmfix.check(model=RELU, timeout="long")


def test_help_puts_the_common_flags_first():
    text = cli("fix", "--help").stdout
    order = ["Common options", "--dim", "Options of this command", "--keep-dynamic", "Time limits", "--budget"]
    assert sorted(order, key=text.rindex) == order


def test_a_list_of_sizes_gives_a_file_and_a_report_for_each(tmp_path):
    report = rocmfix.fix(MISH, tmp_path / "m.onnx", dims={"batch": [1, 4]}, target="ref")
    assert (report.verdict, [each.variant for each in report.reports]) == ("pass", ["batch=1", "batch=4"])
    assert [each.path for each in report.written] == [str(tmp_path / f"m.batch{n}.onnx") for n in (1, 4)]
    sizes = [onnx.load(each.path).graph.input[0].type.tensor_type.shape.dim[0].dim_value for each in report.written]
    assert sizes == [1, 4]


def test_one_bad_size_in_a_list_fails_the_check(tmp_path):
    text = "g (float[batch,3] x) => (float[2,3] y) <int64[2] s = {2,3}> { y = Reshape(x, s) }"
    onnx.save(text_model(text), tmp_path / "m.onnx")
    done = cli("check", tmp_path / "m.onnx", "--dim", "batch=2,3", "--target", "ref", "--format", "json")
    document = json.loads(done.stdout)
    assert (done.returncode, list(document)) == (1, ["schema_version", "verdict", "reports"])
    assert [(each["variant"], each["verdict"]) for each in document["reports"]] == [
        ("batch=2", "pass"),
        ("batch=3", "fail"),
    ]


def test_nothing_is_written_if_one_size_has_no_free_name(tmp_path):
    (tmp_path / "m.batch4.onnx").touch()
    with pytest.raises(rocmfix.InputError, match="already exists"):
        rocmfix.freeze(RELU, tmp_path / "m.onnx", dims=["batch=1,4"], target="ref")
    assert [each.name for each in tmp_path.iterdir()] == ["m.batch4.onnx"]


def test_progress_says_which_profile_and_part_it_is_about(tmp_path):
    statuses = []
    deployed(weighted(STORED_MODEL), tmp_path / "package", dims="n=8,16", progress=statuses.append)
    assert any(re.match(r"profile 2, part 1 of \d, trying the model", each) for each in statuses), statuses
    assert not statuses[-1].startswith("profile")


def test_verbose_prints_a_line_for_each_job_and_leaves_the_report_alone(tmp_path):
    onnx.save(RELU, tmp_path / "m.onnx")
    done = cli("check", tmp_path / "m.onnx", "--dim", "batch=1,2", "--target", "ref", "-v", "--format", "json")
    compiles = [line for line in done.stderr.splitlines() if line.startswith("compile")]
    assert json.loads(done.stdout)["verdict"] == "pass"
    assert {re.search(r"size \d of 2", line)[0] for line in compiles} == {"size 1 of 2", "size 2 of 2"}
