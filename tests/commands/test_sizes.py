"""Open dimensions, shared names, and the commands about them."""

import json
import shlex

import numpy as np
import onnx
import pytest

from rocmfix import InputError
from tests.shared import blamed, check, cli, codes, fix, freeze, text_model

IMAGE = text_model("g (float[batch,3,h,w] x) => (float[batch,3,h,w] y) { y = Relu(x) }")
PYRAMID = {"input0": (1, 2, 32, 32), "input1": (1, 2, 16, 16), "input2": (1, 2, 8, 8)}


def test_an_open_batch_is_a_warning_and_any_other_open_size_no_verdict():
    batch_only = check(IMAGE, dims={"h": 8, "w": 8})
    assert (batch_only.exit_status, codes(batch_only)) == (0, ["open-batch-dimension"])
    report = check(IMAGE)
    assert (report.verdict, report.exit_status) == ("unknown", 3)
    assert "guess" in report.findings[0].advice and "--shape x=1,3,224,224" in report.findings[0].advice


def test_a_leading_sequence_axis_is_no_batch():
    assert check(text_model("g (float[seq_len,4] x) => (float[seq_len,4] y) { y = Relu(x) }")).verdict == "unknown"


def test_a_guess_fits_the_weights():
    model = text_model("g (float[n,k] x) => (float[n,1] y) <float[5,1] w = {1,2,3,4,5}> { [dot] y = MatMul(x, w) }")
    (finding,) = check(model).errors
    assert (finding.node.name, finding.code) == ("dot", "open-dimension")
    assert "--shape x=1,5" in finding.advice


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shapes": "image=1,3,8,8"}, r"no tensor input 'image'.*x float32\[batch,3,h,w\]"),
        ({"shapes": "x=3,8,8"}, r"rank 4, not 3.*x float32\[batch,3,h,w\]"),
        ({"shapes": "x=1,4,8,8"}, "axis 1 of 'x' is fixed at 3"),
        ({"shapes": "x=1,3,-1,8"}, "-1 cannot be a size"),
        ({"shapes": "x=0,3,8,8"}, "size of 0"),
        ({"dims": "height=8"}, "no dimension 'height'.*'batch', 'h', 'w'"),
        ({"shapes": "x=1,3,100000,100000"}, "no tensor over 4 GiB"),
        ({"dims": ["batch=1,2", "h=4", "w=4"]}, "takes only one"),
        ({"rocm": "4.0"}, "not a ROCm release; choose one of 5.2"),
        ({"ignore": ["unknown-operater"]}, "did you mean 'unknown-operator'"),
    ],
)
def test_bad_options_name_their_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        check(IMAGE, **options)


def test_a_size_carries_to_inputs_that_share_its_name_unless_they_have_a_shape(out):
    model = text_model("g (float[b,s] a, float[b,s] m) => (float[b,s] y) { y = Mul(a, m) }")
    report = freeze(model, out, shapes="a=2,5")
    assert [each.shape for each in report.result.inputs] == [(2, 5), (2, 5)]
    report = freeze(model, out, shapes=["a=1,5", "m=3,5"], force=True)
    assert [each.shape for each in report.result.inputs] == [(1, 5), (3, 5)]


PAIR = text_model("g (float[b,s] a, float[b,s] m) => (float[b,s] y) { y = Mul(a, m) }")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shapes": "a=1,5", "dims": {"s": 4}}, r"conflict: --dim s=4 .* a\[1\] the size 5"),
        ({"shapes": {"a": [3, 5], "m": [1, 5]}, "dims": "b=3"}, r"conflict: --dim b=3 .* m\[0\] the size 1"),
        ({"inputs": {"m": np.ones((1, 5), "f")}, "dims": "s=4"}, "axis 1 must be 4, not 5.*--dim"),
        ({"inputs": {"m": np.ones((1, 5), "f")}, "shapes": "m=1,4"}, "axis 1 must be 4, not 5"),
        ({"inputs": {"m": np.ones((1, 5), "f")}, "values": "m=[[1,2]]"}, "axis 1 must be 5, not 2"),
    ],
)
def test_conflicting_sizes_are_refused_by_every_command(options, cause, out):
    for command, output in ((check, ()), (freeze, (out,)), (fix, (out,))):
        with pytest.raises(InputError, match=cause):
            command(PAIR, *output, **options)
    assert not out.exists()


@pytest.mark.parametrize(
    "flags",
    [
        ["--shape", "a=1,2", "--dim", "s=2,3"],
        ["--inputs", "sample.npz", "--dim", "s=2,3"],
        ["--pin", "m=[[1,2]]", "--dim", "s=2,3"],
        ["--shapes-file", "sizes.json"],
    ],
)
def test_a_conflict_in_a_later_size_of_a_list_writes_no_file(flags, tmp_path):
    onnx.save(PAIR, tmp_path / "m.onnx")
    np.savez(tmp_path / "sample.npz", a=np.ones((1, 2), "f"))
    (tmp_path / "sizes.json").write_text('{"shapes": {"a": [1, 2]}, "dims": {"s": [2, 3]}}')
    done = cli("freeze", "m.onnx", *flags, "--dim", "b=1", "--target", "ref", "-o", "s.onnx", cwd=tmp_path)
    assert done.returncode == 2 and ("conflict" in done.stderr or "must be 3, not 2" in done.stderr)
    assert not list(tmp_path.glob("s.*"))


@pytest.mark.parametrize(
    ("text", "flags", "widths"),
    [
        ('{"a": [1, 9]}', ["--dim", "s=2,3"], {"s.s2.onnx": 2, "s.s3.onnx": 3}),
        ('{"dims": {"s": [2, 3]}}', ["--shape", "a=1,9"], {"s.onnx": 9}),
    ],
)
def test_the_command_line_overrides_a_file_and_a_name_tells_the_size(text, flags, widths, tmp_path):
    onnx.save(PAIR, tmp_path / "m.onnx")
    (tmp_path / "sizes.json").write_text(text)
    done = cli(
        "freeze", "m.onnx", "--shapes-file", "sizes.json", *flags, "--target", "ref", "-o", "s.onnx", cwd=tmp_path
    )
    assert done.returncode == 0
    written = {path.name: onnx.load(path).graph.input for path in tmp_path.glob("s.*")}
    found = {
        name: {each.type.tensor_type.shape.dim[1].dim_value for each in inputs} for name, inputs in written.items()
    }
    assert found == {name: {width} for name, width in widths.items()}


def test_the_pyramid_freezes_to_its_own_sizes_and_is_refused_at_equal_ones(case, out):
    model, _ = case("pyramid_shares_dim_names")
    refused = freeze(model, out, shapes=dict.fromkeys(PYRAMID, (1, 2, 32, 32)))
    assert (refused.exit_status, blamed(refused), out.exists()) == (1, ["Concat_1"], False)
    assert "--shape for each" in refused.errors[0].advice
    report = freeze(model, out, shapes=PYRAMID)
    assert report.exit_status == 0 and set(codes(report)) == {"shared-dimension-name"}
    assert [each.shape for each in report.result.outputs] == [(1, 6, 32, 32), (1, 4, 16, 16)]


def test_the_command_that_explains_the_pyramid_works(case):
    report = check(case("pyramid_shares_dim_names")[0])
    assert "rename-dims" in report.errors[0].message
    assert cli(*shlex.split(report.next_steps[0].command)[1:]).returncode == 0


def names(path):
    graph = onnx.load(path).graph
    return [[dim.dim_param for dim in value.type.tensor_type.shape.dim][2] for value in (*graph.input, *graph.output)]


def test_rename_dims_works_names_out_or_takes_them(case, out):
    model, _ = case("pyramid_shares_dim_names")
    shapes = [f"{name}:{'x'.join(map(str, shape))}" for name, shape in PYRAMID.items()]
    assert cli("rename-dims", model, "--shape", ",".join(shapes), "-o", out).returncode == 0
    assert names(out) == ["input0_height", "input1_height", "input2_height", "input0_height", "input1_height"]
    assert cli("rename-dims", model, "--rename", "input1:2=h1", "-o", out, "--force").returncode == 0
    assert names(out) == ["height", "h1", "height", "height", "height"]
    refused = cli("rename-dims", model, "--rename", "input1:1=c", "-o", out, "--force")
    assert refused.returncode == 2 and "not an open axis" in refused.stderr


def test_inspect_shows_shared_names_missing_operators_and_data_dependence(tmp_path):
    model = text_model(
        """g (float[n,4] x, float[n,4] z) => (int64[2,?] y) {
        s = Shape(x) [static] r = Reshape(z, s) m = Mish(r) [where] y = NonZero(m) }""",
        18,
    )
    onnx.save(model, tmp_path / "m.onnx")
    report = json.loads(cli("inspect", tmp_path / "m.onnx", "--format", "json").stdout)
    assert report["dimensions"] == [{"name": "n", "axes": ["x[0]", "z[0]"]}]
    assert [each["op_type"] for each in report["operators"] if not each["supported"]] == ["Mish"]
    assert [each["node"]["name"] for each in report["data_dependent"]] == ["where"]
    assert "NonZero 'where' (node 4 of 4)" in cli("inspect", tmp_path / "m.onnx").stdout
