import json
import shlex
from dataclasses import replace

import onnx
import pytest

from rocmfix.crashlog.reader import read_log
from rocmfix.crashlog.retrial import not_tried
from rocmfix.findings import MigraphxInfo, ModelInfo, Report, Stage
from tests.crashlog import logs
from tests.shared import cli, text_model

PARSER = logs.api("parse_onnx", "src/onnx/parse_pad.cpp:9: parse: PARSE_PAD: no")


def passed_on(target, arch=None, stages=("parse", "compile", "run")):
    return Report(
        command="check",
        verdict="pass",
        exit_status=0,
        model=ModelInfo(path="m.onnx"),
        migraphx=MigraphxInfo(version="2.14.0", target=target, arch=arch),
        stages=tuple(Stage(name=name, status="passed") for name in stages),
    )


@pytest.mark.parametrize(
    ("text", "report", "gap"),
    [
        (PARSER, passed_on("ref"), None),
        (PARSER, replace(passed_on("ref"), migraphx=None), "no MIGraphX here"),
        (logs.PASS, passed_on("ref"), "was on the GPU target"),
        (logs.thrown(logs.SHAPES), passed_on("ref"), "may have been on the GPU target"),
        (logs.PASS, passed_on("sim", "gfx90a"), None),
        (logs.tuning("pointwise"), passed_on("sim", "gfx90a"), "from a gfx1101"),
        (logs.tuning("pointwise"), passed_on("sim", "gfx1101"), None),
        (logs.tuning("gpu::mlir_op"), passed_on("sim", "gfx1101"), "only a real card"),
        (logs.MLIR, passed_on("sim", "gfx90a"), "only a real card"),
        (logs.MLIR, passed_on("gpu"), None),
        (logs.FAULT, passed_on("gpu", stages=("parse", "compile")), "`run` was not reached"),
        (logs.NO_LIBRARY, passed_on("gpu"), "does not come from the model"),
    ],
)
def test_whether_the_logs_stage_was_tried(text, report, gap):
    found = not_tried(read_log(text), report)
    assert gap in found if gap else found is None


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        ("x = @param:x -> float_type, {5, 2}, {2, 1}\n" + logs.tuning("pointwise"), "--shape x=5,2 --arch gfx1101"),
        (logs.MLIR, "--arch gfx90a"),
        (logs.NO_LIBRARY, "rocmfix doctor"),
    ],
    ids=["tuning", "mlir", "library"],
)
def test_a_pass_on_ref_does_not_answer_the_log(text, ending, tmp_path):
    onnx.save(text_model("g (float[n,2] x) => (float[n,2] y) { y = Relu(x) }"), tmp_path / "m.onnx")
    sizes = [] if "@param" in text else ["--dim", "n=3"]
    words = ("explain", "-", "--model", "m.onnx", "--target", "ref", *sizes)
    done = cli(*words, input=text, cwd=tmp_path)
    assert done.returncode == 0
    assert "accepts" not in done.stdout
    assert "No verdict on the log" in done.stdout
    assert done.stdout.endswith(f"{ending}\n")
    document = json.loads(cli(*words, "--format", "json", input=text, cwd=tmp_path).stdout)
    assert (document["reproduced"], document["stage_tried"]) == (False, False)
    assert "ref" not in shlex.split(document["next_command"])
