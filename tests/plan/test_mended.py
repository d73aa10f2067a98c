"""--rocm, for faults that a later release has mended."""

import numpy as np
import onnx
import pytest

from tests import shared
from tests.shared import check, normal, text_model

TRANSPOSED = """g (float[1,1,3,3] x, float[1,1,{k},{k}] w) => (float[1,1,6,6] y) {{
    t = ConvTranspose <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, w)
    y = {then}(t)
}}"""


def transposed(k=3, then="Relu"):
    return text_model(TRANSPOSED.format(k=k, then=then), 18)


@pytest.mark.parametrize(
    ("name", "before", "first"),
    [
        ("contrib_fused_matmul", "7.2", "7.14"),
        ("conv_transpose_same_upper", "7.2", "7.14"),
        ("resize_cubic", "7.2", "7.14"),
        ("clip_only_min_attribute", "7.2", "7.14"),
        ("if_branch_transposed", "7.0", "7.2"),
    ],
)
def test_a_mended_fault_is_no_error(name, before, first, case):
    model, sample = case(name)
    assert check(model, inputs=sample, rocm=before, try_steps=False).verdict == "fail"
    report = check(model, inputs=sample, rocm="10.1", strict=True)
    assert report.verdict == "pass"
    assert [(each.severity, each.mended_in) for each in report.findings] == [("warning", first)]
    assert "That release was not run" in report.summary


@pytest.mark.parametrize("name", ["resize_crop", "pad_wrap", "conv_transpose_output_padding"])
def test_a_rules_other_forms_stay_errors(name, case):
    model, sample = case(name)
    assert check(model, inputs=sample, rocm="10.1", try_steps=False).verdict == "fail"


def test_a_kernel_smaller_than_the_stride_is_not_mended():
    assert check(transposed(k=1), rocm="10.1", try_steps=False).verdict == "fail"


def test_a_fault_behind_a_mended_one_is_found():
    report = check(transposed(then="Mish"), rocm="10.1", try_steps=False)
    assert [each.node.op_type for each in report.errors] == ["Mish"]


def test_float16_is_not_cleared_untested():
    assert (
        check(transposed(), rocm="10.1", fp16=True, inputs={"x": normal(1, 1, 3, 3), "w": normal(1, 1, 3, 3)}).verdict
        == "unknown"
    )


def test_fix_still_repairs_it(out):
    assert shared.fix(transposed(), out, rocm="10.1").verdict == "pass"
    assert check(onnx.load(out)).verdict == "pass"


def test_a_mended_fault_is_not_predicted():
    model = text_model(
        """g (float[1,160] x) => (int64[1,4] y) <int64[1] k = {4}, int64 n = {80}> {
            v, i = TopK(x, k)
            y = Div(i, n)
        }"""
    )
    assert "gpu-integers-as-floats" in shared.codes(check(model, rocm="7.2", try_steps=False))
    assert "gpu-integers-as-floats" not in shared.codes(check(model, rocm="10.1", try_steps=False))


def test_int64_is_mended_only_where_it_is_proven_to_fit(case):
    model, sample = case("topk_labels_int64")
    report = check(model, inputs=sample, rocm="10.1", arch="gfx90a", try_steps=False)
    assert (report.verdict, [each.code for each in report.findings if each.mended_in]) == (
        "pass",
        ["gpu-integers-as-floats"],
    )
    unbounded = text_model("g (int64[4] i) => (int64[4] y) <int64 n = {80}> { q = Div(i, n)  y = Mul(q, n) }")
    sample = {"i": np.int64([1, 90, 170, 399])}
    assert check(unbounded, inputs=sample, rocm="10.1", arch="gfx90a", try_steps=False).verdict == "fail"
