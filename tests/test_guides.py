"""Each guide's commands and code, run in their order on a small model with the guide's names."""

import json
import re
import shutil
import zipfile

import jsonschema
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import rocmfix
from fixtures.optimum_decoders import decoder_with_past
from tests.packages.support import manifest
from tests.shared import assert_same_numbers, cli, normal, on_onnxruntime, text_model
from tests.test_docs import ROOT, commands_in, read

COMMAND_AND_OUTPUT = re.compile(r"^((?:\$ )?rocmfix (?!runtime).*)\n((?:(?!\$ |rocmfix ).*\n)*)", re.M)
DETECTOR = """g (float[1,3,height,width] images) => (int64[1,8] label, int64[1,8] query)
    <int64[2] starts = {0, 0}, int64[2] ends = {4, 4}, int64[2] axes = {2, 3}, int64[1] k = {8}, int64 n = {80}> {
    corner = Slice(images, starts, ends, axes)  row = Flatten(corner)  scores = MatMul(row, head)
    [best] v, i = TopK(scores, k)  [query] query = Div(i, n)  [base] b = Mul(query, n)  [label] label = Sub(i, b) }"""


@pytest.fixture
def follow(real, tmp_path, monkeypatch):
    """Gives the names that the page's Python has made."""
    monkeypatch.chdir(tmp_path)
    # Naming the plain library hides the simulator, which is slow, from the commands that do not ask for it.
    monkeypatch.setenv("ROCMFIX_MIGRAPHX", real.path)

    def run_page(page, **names):
        for language, block in re.findall(r"```(\w+)\n(.*?)```", read(ROOT / "docs" / page), re.S):
            if language == "python" and "from runner import" not in block:
                exec(block, names)
            elif language in ("sh", "console"):
                for line, shown in COMMAND_AND_OUTPUT.findall(block):
                    run_line(line, shown if language == "console" else "")
        return names

    return run_page


def run_line(line, shown):
    (words,) = commands_in(f"```sh\n{line}\n```")
    done = cli(*words, env={"ROCMFIX_MIGRAPHX": ""} if "--arch" in words else {})
    assert done.returncode == (1 if "error[" in shown else 0), (line, done.stdout, done.stderr)
    for part in re.split("[\n…]", shown):
        assert " ".join(part.split()) in " ".join(done.stdout.split())


def assert_follows_the_schema(document):
    """Readers must allow more keys, but the schema has to describe all that rocmfix writes."""

    def closed(part):
        return {"additionalProperties": False, **part} if "properties" in part else part

    jsonschema.validate(document, json.loads(read(ROOT / "docs" / "manifest.schema.json"), object_hook=closed))


@pytest.fixture
def aborting(case, tmp_path):
    case("torch_slice_assign_concat")[0].rename(tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", x=normal(1, 640, 84))
    shutil.copy(ROOT / "fixtures" / "dcu-concat-abort.log", tmp_path / "crash.log")


def test_a_detector(follow, tmp_path):
    model, image = text_model(DETECTOR), normal(1, 3, 320, 352)
    model.graph.initializer.append(numpy_helper.from_array(normal(48, 400, seed=1), "head"))
    onnx.save(model, "detector.onnx")
    names = follow("detector.md", image=image)
    assert names["session"].migraphx_share > 0.9
    names["session"].close()
    for outputs in (names["outputs"], list(np.load("boxes.npz").values())):
        assert_same_numbers(outputs, on_onnxruntime(model, {"images": image}))
    assert_follows_the_schema(manifest(tmp_path / "package"))


def test_a_language_model(follow, tmp_path):
    onnx.save(decoder_with_past(), "decoder.onnx")
    generate = follow("language-models.md")["generate"]
    empty = dict.fromkeys(("past_key", "past_value"), np.zeros((1, 2, 0, 8), np.float32))
    session = rocmfix.load("package")
    tokens = generate(session, [3, 9, 4], empty, 6)
    assert session.migraphx_share > 0.9
    session.close()
    assert len(tokens) == 9
    assert tokens == generate(onnxruntime.InferenceSession("decoder.onnx"), [3, 9, 4], empty, 6)
    assert any(each["chunking"] for each in manifest(tmp_path / "package")["profiles"])
    assert_follows_the_schema(manifest(tmp_path / "package"))


def test_ci(follow, tmp_path):
    (tmp_path / "exports").mkdir()
    for name in ("Relu", "Neg"):
        model = text_model(f"g (float[batch,4] x) => (float[batch,4] y) {{ y = {name}(x) }}")
        onnx.save(model, f"exports/{name}.onnx")
    follow("ci.md")


@pytest.mark.usefixtures("aborting")
def test_a_bug_report(follow):
    follow("bug-reports.md")
    named = re.findall(r"`(\w+\.(?:md|py|json))`", read(ROOT / "docs" / "bug-reports.md"))
    with zipfile.ZipFile("report.zip") as bundle:
        assert {*named, "1-Concat/model.onnx"} <= set(bundle.namelist())


@pytest.mark.usefixtures("aborting")
def test_a_dcu(follow):
    follow("dcu.zh-CN.md")
    expected = on_onnxruntime(onnx.load("model.onnx"), dict(np.load("inputs.npz")))
    assert_same_numbers(list(np.load("outputs.npz").values()), expected)


@pytest.mark.usefixtures("aborting")
def test_the_python_api(follow):
    assert [each.code for each in follow("python.md")["report"].errors] == ["empty-concat-input"]


@pytest.mark.parametrize("version", [1, 2])
def test_older_manifests_follow_the_schema(version):
    with zipfile.ZipFile(ROOT / "tests" / "packages" / f"format-{version}.zip") as archive:
        assert_follows_the_schema(json.loads(archive.read("manifest.json")))
