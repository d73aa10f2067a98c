"""The reference is right where ONNX Runtime is not."""

import numpy as np
import pytest

from rocmfix.graph.load import load
from rocmfix.runners.reference.reference import CannotRun
from rocmfix.runners.remembered import Remembered
from tests import shared


def test_an_average_counts_the_padding_that_auto_pad_adds_at_the_end():
    pool = 'AveragePool <kernel_shape = [3, 3], auto_pad = "SAME_LOWER", strides = [2, 3], count_include_pad = 1>'
    model = shared.text_model(f"g (float[1,1,3,3] x) => (float[1,1,2,1] y) {{ y = {pool} (x) }}", 19)
    (y,) = shared.reference().run(load(model), {"x": np.ones((1, 1, 3, 3), np.float32)})
    np.testing.assert_allclose(y.ravel(), [2 / 3, 2 / 3], rtol=1e-6)


@pytest.mark.parametrize(("operator", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_a_sequence_length_past_the_sequence_is_refused(operator, gates, reference):
    weights = f"float[1,{gates},1] w = {{{', '.join(['0.5'] * gates)}}}"
    text = f"""g (float[3,1,1] x, int32[1] length) => (float[3,1,1,1] y) <{weights}>
        {{ y = {operator} <hidden_size = 1> (x, w, w, "", length) }}"""
    model, x = load(shared.text_model(text)), np.ones((3, 1, 1), np.float32)
    assert reference.run(model, {"x": x, "length": np.int32([3])})[0].all()
    with pytest.raises(CannotRun, match=r"sequence.len"):
        reference.run(model, {"x": x, "length": np.int32([4])})


def test_traces_share_their_room_and_still_give_every_tensor(reference, monkeypatch):
    size, kept = 1 << 15, Remembered(5 << 17)
    monkeypatch.setattr(reference, "large_tensors", kept)
    steps = " ".join(f"t{n + 1} = Add(t{n}, t0)" for n in range(6))
    model = load(shared.text_model(f"g (float[{size}] t0) => (float[{size}] t6) {{ {steps} }}"))
    traces = {value: reference.trace(model, {"t0": np.full(size, value, np.float32)}) for value in (1, 2, 3)}
    for step in (5, 1, 3):
        for value, trace in traces.items():
            assert np.array_equal(trace.array(f"t{step}"), np.full(size, value * (step + 1)))
            assert sum(size for _, size in kept._entries.values()) <= 5 << 17


def test_a_walk_through_a_large_trace_runs_each_node_once(reference, monkeypatch):
    size, nodes_run, run = 1 << 15, [], reference.run
    monkeypatch.setattr(reference, "run", lambda model, feeds: nodes_run.extend(model.nodes) or run(model, feeds))
    layers = " ".join(f"b{n} = Abs(t{n})  t{n + 1} = Add(t{n}, b{n})" for n in range(6))
    model = load(shared.text_model(f"g (float[{size}] t0) => (float[{size}] t6) {{ {layers} }}"))
    trace = reference.trace(model, {"t0": np.ones(size, np.float32)}, keep_large=False)
    assert [trace.array(f"b{n}")[-1] for n in range(6)] == [1, 2, 4, 8, 16, 32]
    assert len(nodes_run) == 11
