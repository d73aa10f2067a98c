"""The integer repairs on the simulated GPU."""

import numpy as np
import onnx
import pytest

from rocmfix.rules.integers import float_arithmetic, merged_casts
from rocmfix.rules.numeric import bit_operator, cast_to_bool
from tests.rules.drawing import repair_of
from tests.rules.harness import rewritten
from tests.shared import check, codes, fix, normal, text_model

SIM = {"arch": "gfx90a", "timeout": 300}
FLOATS = 3 * normal(6)
LARGE = np.int64([2**31 - 1, -(2**31) + 1, 2**24 + 1, -123456789, 41, 0])
CONSTANTS = "int64 n = {41}, int64 m = {-1234567}, int32 k = {41}, float h = {0.25}"


def model_of(x, result, body):
    source = "float" if x.dtype.kind == "f" else x.dtype
    return text_model(f"g ({source}[6] x) => ({result}[6] y) <{CONSTANTS}> {{ {body} }}", 18)


@pytest.mark.sampled(6)
@pytest.mark.parametrize(
    ("module", "op_type", "x", "result", "body"),
    [
        (float_arithmetic, "Div", LARGE, "int64", "q = Div(x, n) r = Mod(x, m) y = Sub(q, r)"),
        (float_arithmetic, "Div", 40 * FLOATS, "float", "i = Cast <to = 7> (x) q = Div(i, n) y = Cast <to = 1> (q)"),
        (float_arithmetic, "Mul", LARGE.astype(np.int16) - 300, "float", "s = Mul(x, x) y = Cast <to = 1> (s)"),
        (bit_operator, "BitwiseXor", LARGE, "int64", "y = BitwiseXor(x, m)"),
        (merged_casts, "Cast", FLOATS, "float", "i = Cast <to = 6> (x) y = Cast <to = 1> (i)"),
        (merged_casts, "Cast", FLOATS / 9, "int32", "c = Less(x, h) d = Not(c) y = Cast <to = 6> (d)"),
        (cast_to_bool, "Cast", np.round(FLOATS), "float", "c = Cast <to = 9> (x) y = Cast <to = 1> (c)"),
    ],
)
def test_a_rewrite_made_on_zeros_is_right_on_other_values(module, op_type, x, result, body):
    moved, _ = rewritten(repair_of(module, op_type), model_of(x, result, body), {"x": np.zeros_like(x)}, op_type)
    stated = {"x": f"{x.min()}..{x.max()}"}
    assert check(moved.proto, inputs={"x": x}, values=stated, try_steps=False, **SIM).verdict == "pass"


def test_a_32_bit_hash_is_divided_exactly(out):
    model = text_model("""g (uint32[6,1] x) => (int32[6,4] y) <int64[4] d = {1, 41, 2147483647, 2147483648},
        int64 buckets = {1000003}> { w = Cast <to = 7> (x) q = Div(w, d) r = Mod(q, buckets) y = Cast <to = 6> (r) }""")
    hashes = np.uint32([2**32 - 1, 2**32 - 2, 2**31, 2**31 - 1, 3141592653, 0])[:, None]
    report = fix(model, out, inputs={"x": hashes}, **SIM)
    assert (report.verdict, [each.exactness for each in report.changes]) == ("pass", ["exact"])


def test_a_detector_head_gets_its_labels_from_int32(out):
    head = """g (float[1,200] x) => (int64[1,8] label) <int64[1] k = {8}, int64 n = {80}> {
        v, i = TopK(x, k) box = Div(i, n) first = Mul(box, n) label = Sub(i, first) }"""
    report = fix(text_model(head), out, values="x=0..1", **SIM)
    (change,) = report.changes
    assert (report.verdict, change.rule, change.exactness) == ("pass", "gpu-integers-as-floats", "exact")
    assert change.description == "compute the integers in int32"
    assert [node.op_type for node in onnx.load(out).graph.node].count("Cast") == 2


def test_a_quotient_that_is_wrong_only_on_multiples_is_found():
    model, sample = model_of(LARGE, "int64", "y = Div(x, n)"), {"x": np.int64([1, 2, 3, 50, 100, 200])}
    (finding,) = check(model, inputs=sample, values="x=0..1000", try_steps=False, **SIM).findings
    assert (finding.code, finding.severity) == ("gpu-integers-as-floats", "error")


def test_large_sort_keys_are_named_and_sorted_in_int32(out):
    model = text_model("g (int64[6] x) => (int64[3] v, int64[3] i) <int64[1] k = {3}> { v, i = TopK(x, k) }")
    assert codes(check(model, try_steps=False, **SIM))[0] == "large-sort-keys"
    report = fix(model, out, values="x=0..2000000000", **SIM)
    assert (report.verdict, len(report.changes)) == ("pass", 1)


def test_a_node_that_a_later_cast_spoils_is_reported_with_it():
    model = model_of(FLOATS, "int32", "c = Less(x, h) d = Not(c) y = Cast <to = 6> (d)")
    report = check(model, inputs={"x": FLOATS / 9}, try_steps=False, **SIM)
    assert codes(report) == ["cast-optimized-away"]
    assert [each.op_type for each in report.errors[0].group] == ["Less", "Not", "Cast"]
