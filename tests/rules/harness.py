"""Applies one rewrite on its own, and holds it against the reference and real MIGraphX."""

import numpy as np
import onnx

from rocmfix.graph import infer
from rocmfix.graph.load import load
from rocmfix.rules import patch
from rocmfix.rules.rule import Symptom
from rocmfix.rules.site import GraphFacts
from tests import shared
from tests.runners import jobs


def facts_of(proto, feeds):
    model = load(proto)
    return GraphFacts(model, shared.reference().trace(model, feeds))


def index_of(model, op_type):
    return next(index for index, node in enumerate(model.nodes) if op_type in (None, node.op_type))


def rewritten(repair, proto, feeds, op_type=None):
    """The model after the repair of its first node of that operator, and the patch. Raises Refusal."""
    facts = facts_of(proto, feeds)
    drafted = patch.draft(repair, facts, index_of(facts.model, op_type))
    return patch.apply(facts.model, [drafted]), drafted


def on_migraphx(model, feeds):
    return jobs.ask(
        shared.engine(),
        model.proto.SerializeToString(),
        until="run",
        shapes={name: array.shape for name, array in feeds.items()},
        feeds={name: array.tobytes() for name, array in feeds.items()},
    )


def assert_repairs(repair, proto, feeds, op_type=None, *, rtol=1e-3, atol=1e-4, migraphx=True):
    """The rewrite is valid and gives the original's numbers on both. Returns the patch."""
    fixed, drafted = rewritten(repair, proto, feeds, op_type)
    onnx.checker.check_model(infer.skeleton(fixed))
    assert not infer.infer(fixed).complaints
    expected = shared.reference().run(load(proto), feeds)
    for got, want in zip(shared.reference().run(fixed, feeds), expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        _assert_close(got, want, rtol, atol, "on the reference")
    if migraphx:
        outcome = on_migraphx(fixed, feeds)
        assert outcome.failure is None
        for output, want in zip(outcome.outputs, expected, strict=True):
            got = output.array()
            assert got.shape == want.shape or got.size == want.size <= 1
            assert got.dtype == want.dtype or not want.size
            _assert_close(got.reshape(want.shape), want, rtol, atol, "on MIGraphX")
    return drafted


def symptom(proto, feeds, op_type=None, difference=None):
    """What real MIGraphX does with the model, as a rule's `detect` is handed it."""
    facts = facts_of(proto, feeds)
    return Symptom(facts.site(index_of(facts.model, op_type)), on_migraphx(facts.model, feeds).failure, difference)


def _assert_close(got, want, rtol, atol, where):
    if want.dtype.kind in "iub":
        np.testing.assert_array_equal(got, want, err_msg=where)
    else:
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol, err_msg=where)
