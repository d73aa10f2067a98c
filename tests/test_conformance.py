"""The scorer of ONNX's operator tests tells right models from wrong ones."""

import numpy as np
import onnx
import pytest

from benchmarks.conformance import OperatorTest, judge
from tests import shared


def model(body):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> g (float[2] x) => (float[2] y) {{{body}}}')


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        ("y = Abs(x)", "right"),
        ("y = Neg(x)", "wrong"),
        ("y = Mish(x)", "parse"),
        ("c = Constant<value = float[2] {3, 4}>() zero = Sub(x, x) y = Add(zero, c)", "ignores-input"),
    ],
)
def test_outcomes(body, outcome, tmp_path):
    test = OperatorTest("abs", model("y = Abs(x)"), np.float32([-3, 4]), [np.float32([3, 4])])
    onnx.save(model(body), tmp_path / "model.onnx")
    assert judge(shared.engine(), test, tmp_path / "model.onnx", changed=True)[0] == outcome
