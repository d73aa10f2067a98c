"""On the simulator, where only the outputs of the whole model are compared."""

import pytest

from tests.shared import check, fix, text_model

SIM = {"arch": "gfx90a", "timeout": 300}


def deciding(first, decision):
    """Resize reads a transposed input in the wrong order, and neither decision shows that on any usual input."""
    return text_model(f"""g (float[1,1,4,4] x) => ({decision[0]} y)
        <int64[4] size = {{1,1,8,8}}, float far = {{1e9}}> {{
        t = {first} (x) [grow] r = Resize <mode = "nearest"> (t, "", "", size) {decision[1]} }}""")


MASK = "bool[1,1,8,8]", "y = Less(r, far)"
LABEL = "int64[1,1,8,8]", "y = ArgMax <axis = 1> (r)"
TRANSPOSE = "Transpose <perm = [0,1,3,2]>"


@pytest.mark.parametrize("decision", [MASK, LABEL], ids=["mask", "label"])
def test_a_wrong_node_behind_a_decision_is_named(decision):
    (finding,) = check(deciding(TRANSPOSE, decision), values="x=-9..9", try_steps=False, **SIM).findings
    assert (finding.code, finding.severity, finding.node.name) == ("resize-after-transpose", "warning", "grow")


def test_fix_repairs_it(out):
    report = fix(deciding(TRANSPOSE, MASK), out, **SIM)
    assert (report.verdict, [each.rule for each in report.changes]) == ("pass", ["resize-after-transpose"])


def test_a_right_node_behind_a_decision_gets_no_finding():
    assert not check(deciding("Neg", MASK), **SIM).findings
