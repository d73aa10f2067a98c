"""A long LSTM, GRU or RNN becomes a Loop, whose compile time does not grow with its steps."""

import numpy as np
import pytest

from rocmfix.rules import Deployment
from rocmfix.rules.structure import long_recurrence
from tests.packages.support import deployed, shares
from tests.rules.harness import assert_repairs, facts_of
from tests.shared import Const, node_model, normal

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
WIDTH, BATCH = 4, 3


def layer(op_type, steps, *, lengths=None, is_whole=False, **attributes):
    """`is_whole` gives it a bias, first states and peepholes too."""
    ways, rows = 2 if attributes.get("direction") == "bidirectional" else 1, GATES[op_type] * WIDTH
    inputs = [normal(steps, BATCH, 5), Const(normal(ways, rows, 5, seed=1) / 2), Const(normal(ways, rows, WIDTH) / 3)]
    inputs += [Const(normal(ways, 2 * rows, seed=2)) if is_whole else None]
    inputs += [None if lengths is None else np.array(lengths, np.int32)]
    if is_whole:
        inputs += [normal(ways, BATCH, WIDTH, seed=3)]
    if is_whole and op_type == "LSTM":
        inputs += [normal(ways, BATCH, WIDTH, seed=4), Const(normal(ways, 3 * WIDTH, seed=5) / 2)]
    while inputs[-1] is None:
        inputs.pop()
    return node_model(op_type, *inputs, outputs=3 if op_type == "LSTM" else 2, hidden_size=WIDTH, **attributes)


FORMS = {
    "plain LSTM": layer("LSTM", 129),
    "whole LSTM": layer("LSTM", 130, lengths=[130, 1, 33], is_whole=True, direction="bidirectional"),
    "backward GRU": layer("GRU", 144, lengths=[9, 144, 0], is_whole=True, direction="reverse", linear_before_reset=1),
    "two functions": layer("RNN", 137, direction="bidirectional", activations=["Tanh", "Sigmoid"]),
}


@pytest.mark.parametrize("name", FORMS)
def test_the_loop_gives_the_layers_numbers(name):
    assert_repairs(long_recurrence.RULE.precautions[0], *FORMS[name])


@pytest.mark.parametrize(("steps", "is_package", "is_slow"), [(128, 1, False), (129, 1, True), (129, 0, False)])
def test_a_short_layer_stays_and_so_does_one_in_a_plain_file(steps, is_package, is_slow):
    site = facts_of(*layer("GRU", steps)).site(0)
    assert bool(long_recurrence.predict(site, Deployment(prefers_loops=is_package))) == is_slow


def test_a_package_serves_every_length_on_a_gpu(tmp_path):
    model, _ = layer("GRU", 300, direction="reverse")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "steps"
    report = deployed(model, tmp_path / "package", dims={"steps": "1..300"}, arch="gfx90a")
    assert "long-recurrence" in {change.rule for change in report.changes}
    samples = [{"in0": normal(steps, BATCH, 5, seed=steps)} for steps in (1, 41, 300)]
    assert shares(model, tmp_path / "package", *samples, target="sim") == [1, 1, 1]
