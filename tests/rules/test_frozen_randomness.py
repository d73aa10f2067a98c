import numpy as np
import pytest

from tests import shared
from tests.shared import text_model

DRAWS = {
    "RandomNormal": "n = RandomNormal <shape = [2, 4]> ()",
    "RandomUniformLike": "n = RandomUniformLike(x)",
    "Multinomial": "i = Multinomial <sample_size = 4> (x)  n = Cast <to = 1> (i)",
    "Dropout": "n = Dropout(x, half, yes)",
}


def noisy(draw):
    return text_model(f"""g (float[2,4] x, float scale) => (float[2,4] y)
        <float half = {{0.5}}, float none = {{0}}, bool yes = {{1}}, bool no = {{0}}> {{
        {draw}  e = Exp(n)  s = Mul(e, scale)  y = Add(x, s) }}""")


@pytest.mark.parametrize("name", DRAWS)
def test_check_reports_an_error_and_advises_deploy(name):
    report = shared.check(noisy(DRAWS[name]), try_steps=False)
    (finding,) = report.errors
    assert (report.exit_status, finding.code, finding.node.op_type) == (1, "frozen-randomness", name)
    assert "rocmfix deploy" in finding.message


@pytest.mark.parametrize("draw", [DRAWS["RandomNormal"], "p = Sigmoid(x)  n = Bernoulli(p)"])
def test_fix_writes_nothing(draw, out):
    report = shared.fix(noisy(draw), out)
    assert (report.exit_status, shared.codes(report), out.exists()) == (1, ["frozen-randomness"], False)


def test_freeze_fails(out):
    report = shared.freeze(noisy(DRAWS["RandomNormal"]), out)
    assert (report.exit_status, [each.code for each in report.errors]) == (1, ["frozen-randomness"])


@pytest.mark.parametrize("draw", ["n = Dropout(x, half, no)", "n = Dropout(x, none, yes)", "n = Dropout(x)"])
def test_a_dropout_that_drops_nothing_is_no_fault(draw):
    assert shared.check(noisy(draw), try_steps=False).exit_status == 0


def test_noise_that_is_scaled_to_nothing_is_no_fault(out):
    assert shared.fix(noisy(DRAWS["RandomNormal"]), out, pin=["scale=0"]).exit_status == 0


def test_a_sample_with_no_noise_proves_nothing():
    sample = {"x": shared.normal(2, 4), "scale": np.float32(0)}
    assert shared.check(noisy(DRAWS["RandomNormal"]), inputs=sample, try_steps=False).exit_status == 1


def test_a_draw_in_a_branch_is_found():
    branches = """go = Greater(scale, half)  n = If(go) <else_branch = b () => (float[2,4] u) { u = Neg(x) },
        then_branch = a () => (float[2,4] t) { t = RandomNormalLike(x) }>"""
    assert [each.code for each in shared.check(noisy(branches), try_steps=False).errors] == ["frozen-randomness"]
