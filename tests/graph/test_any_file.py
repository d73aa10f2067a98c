"""Ordinary files work; anything else is refused with its cause."""

import io
import json
import os
import pickle
import random
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from fixtures.cases import write_case
from rocmfix import InputError, RocmfixError, files
from rocmfix.findings import plain
from rocmfix.graph import load
from tests import shared
from tests.report.samples import FORMATS, write
from tests.shared import check, cli, normal, text_model

RELU = "g (float[2,300] x) => (float[2,300] y) { y = Relu(x) }"


def pytorch_checkpoint(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", b"")
    return path.read_bytes()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (text_model(RELU).SerializeToString()[:40], "cut off"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (pytorch_checkpoint, "torch.onnx.export"),
        (pickle.dumps({}, 2), "PyTorch"),
        (b"\x1c\0\0\0TFL3", "TFLite"),
        (b'\x80\x02\0\0\0\0\0\0{"w":{}}', "safetensors"),
        (b"\x85\xa7version\x07\xb0migraphx_version", r"\.mxr"),
        (b"hello, world", "not an ONNX model"),
    ],
)
def test_other_files_are_recognised(content, cause, out):
    out.write_bytes(content(out) if callable(content) else content)
    with pytest.raises(InputError, match=cause):
        check(out)


def external(folder):
    model = text_model("g (float[2,300] x) => (float[2,300] y) { y = Mul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(normal(2, 300), "w"))
    folder.mkdir(parents=True)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data")
    return folder / "m.onnx", folder / "m.data"


def test_missing_short_and_escaping_external_data(tmp_path):
    model, data = external(tmp_path / "model")
    outside = data.rename(tmp_path / "secret")
    with pytest.raises(InputError, match="'w' is missing"):
        check(model)
    data.write_bytes(bytes(100))
    with pytest.raises(InputError, match="100 bytes of 2,400"):
        check(model)
    data.unlink()
    data.symlink_to(outside)
    proto = onnx.load(model, load_external_data=False)
    for location in ("m.data", "../secret", str(outside)):
        proto.graph.initializer[0].external_data[0].value = location
        model.write_bytes(proto.SerializeToString())
        with pytest.raises(InputError, match="outside the model's folder"):
            check(model)


def test_a_hugging_face_cache_works(tmp_path, out):
    model, data = external(tmp_path / "blobs")
    (snapshot := tmp_path / "snapshots" / "abc").mkdir(parents=True)
    for file in (model, data):
        (snapshot / file.name).symlink_to(
            os.path.relpath(file.rename(file.with_name(f"hash{file.suffix[1]}")), snapshot)
        )
    assert check(snapshot / "m.onnx").coverage.whole_model
    assert shared.freeze(snapshot / "m.onnx", out).verdict == "pass"


def test_a_cycle_is_refused():
    with pytest.raises(InputError, match="cycle through Add 'a'"):
        check(text_model("g (float[2] x) => (float[2] y) { [a] p = Add(x, q) [b] q = Neg(p) y = Neg(q) }"))


def nested(depth):
    node = helper.make_node("Relu", ["x"], ["y0"])
    declare = lambda name, kind=1: helper.make_tensor_value_info(name, kind, [1])  # noqa: E731
    for level in range(depth):
        deep = helper.make_graph([node], "deep", [], [declare(f"y{level}")])
        flat = helper.make_graph([helper.make_node("Neg", ["x"], [f"n{level}"])], "flat", [], [declare(f"n{level}")])
        node = helper.make_node("If", ["c"], [f"y{level + 1}"], then_branch=deep, else_branch=flat)
    graph = helper.make_graph([node], "g", [declare("x"), declare("c", 9)], [declare(f"y{depth}")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def test_a_deeply_nested_node_has_a_short_record():
    innermost = max(load.load(nested(load.MAX_NESTING)).origins.values(), key=lambda each: len(each.parents))
    assert innermost in {innermost} and len(plain(innermost)["parents"]) == load.MAX_NESTING
    assert len(str(plain(innermost))) < 5000


def test_nesting_has_a_stated_limit(out):
    assert shared.fix(nested(4), out).verdict == "pass"
    assert shared.fix(nested(9), out, force=True).verdict == "pass"
    assert len(load.load(nested(load.MAX_NESTING)).nodes) == 1
    with pytest.raises(InputError, match=f"limit of {load.MAX_NESTING}"):
        check(nested(load.MAX_NESTING + 1))


@pytest.mark.parametrize("opset", [7, 9, 13, onnx.defs.onnx_opset_version()])
def test_old_spellings_and_every_opset_work(opset, out):
    model = text_model(
        "g (float[1,1,3] x, float[3] w) => (float[1,1,3] y) <float[3] w = {1, 2, 3}> { y = Mul(x, w) }", opset
    )
    first, second, _ = model.graph.input[0].type.tensor_type.shape.dim
    first.dim_value, second.dim_param, model.ir_version = -1, "?", 3 if opset < 9 else model.ir_version
    assert check(model).verdict == "unknown"
    report = shared.fix(model, out, shapes="2,5,3")
    assert (report.verdict, report.notes, [each.name for each in report.result.inputs]) == ("pass", (), ["x"])


@pytest.mark.parametrize(
    "locale",
    [{"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}, {"LC_ALL": "C"}, {"PYTHONIOENCODING": "gbk"}],
)
def test_chinese_paths_and_names_in_any_locale(tmp_path, locale):
    model = text_model("g (float[n] x) => (float[n] y) { y = Mish(x) }", 18)
    model.graph.node[0].name, model.graph.input[0].name, model.graph.node[0].input[0] = "激活\x1b[2J😀", "输入", "输入"
    (path := tmp_path / "模型 目录" / "模型.OnNx").parent.mkdir()
    path.write_bytes(model.SerializeToString())
    # Python told to distrust UTF-8 cannot read a Chinese argument, though it can still open such a path.
    shape = "3" if "PYTHONUTF8" in locale else "输入：3"
    text = cli("check", path, "--shape", shape, env=locale, errors="replace")
    assert text.returncode == 1 and "\x1b" not in text.stdout
    report = json.loads(
        cli("fix", path, "--shape", shape, "-o", path.with_name("好.onnx"), "--format", "json", env=locale).stdout
    )
    assert (report["verdict"], report["changes"][0]["node"]["name"]) == ("pass", "激活\x1b[2J😀")


def test_a_full_disk_loses_nothing_and_leaves_nothing(tmp_path, out, monkeypatch):
    def full(_descriptor):
        raise OSError(28, "No space left on device")

    out.write_text("earlier")
    monkeypatch.setattr(files.os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        shared.freeze(text_model(RELU), out, force=True)
    assert (list(tmp_path.iterdir()), out.read_text()) == ([out], "earlier")


def flip_bytes(proto, rng):
    data = bytearray(proto.SerializeToString())
    for _ in range(rng.randint(1, 3)):
        data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 127, 255, rng.randrange(256)])
    return bytes(data)


def edit_graph(proto, rng):
    graph = proto.graph
    node, names = rng.choice(graph.node), [name for each in graph.node for name in each.output]
    edits = [
        lambda: setattr(
            node, "op_type", rng.choice(["Conv", "If", "Loop", "Concat", "Resize", "Constant", "TopK", "Gather", ""])
        ),
        lambda: node.input.append(rng.choice([*names, ""])),
        lambda: node.input and node.input.pop(),
        lambda: node.output.append(rng.choice(["extra", ""])),
        lambda: node.ClearField(rng.choice(["attribute", "input", "output"])),
        lambda: node.attribute.append(
            helper.make_attribute(rng.choice(["axis", "group", "strides"]), rng.choice([-9, [0], "x"]))
        ),
        lambda: setattr(graph.input[0].type.tensor_type, "elem_type", rng.randrange(24)),
        lambda: graph.input[0].type.tensor_type.ClearField("shape"),
        lambda: graph.output.add(name=rng.choice([*names, graph.input[0].name])),
        lambda: setattr(proto.opset_import[0], "version", rng.choice([0, 1, 6, 99])),
        lambda: (
            graph.initializer
            and (t := rng.choice(graph.initializer)).CopyFrom(
                numpy_helper.from_array(np.full(rng.choice([(), (0,), (2,)]), rng.choice([-1, 0, 7])), t.name)
            )
        ),
    ]
    rng.choice(edits)()
    return proto.SerializeToString()


MUTATED = ["pad_wrap", "four_blockers_in_a_row", "loop_growing_state", "function_call", "sequence_split_at",
           "topk_runtime_k", "if_squeeze_on_shape", "gemm_column_bias"]  # fmt: skip


@pytest.mark.sampled(3)
@pytest.mark.parametrize("seed", range(int(os.environ.get("MUTATIONS", "64"))))
def test_a_mutated_model_gets_a_report_or_a_clear_error(seed, tmp_path):
    rng = random.Random(seed)
    path, sample = write_case(rng.choice(MUTATED), tmp_path)
    path.write_bytes(rng.choice([flip_bytes, edit_graph, edit_graph])(onnx.load(path), rng))
    out = tmp_path / "out.onnx"
    for command in (lambda: check(path, timeout=5), lambda: shared.fix(path, out, inputs=sample, timeout=5)):
        try:
            report = command()
        except RocmfixError as error:
            assert error.exit_status == 2 and str(error)
            continue
        assert report.exit_status in (0, 1, 3)
        assert bool(report.errors) == (report.exit_status == 1)
        for each in FORMATS:
            write([report], each, io.StringIO())
    assert set(tmp_path.iterdir()) <= {path, sample, out}
