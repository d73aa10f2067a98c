"""What the imaging and signal tests share."""

import math

import numpy as np
from hypothesis import strategies as st

from rocmfix.findings import Difference
from rocmfix.graph import infer
from rocmfix.graph.load import load
from rocmfix.rules import patch
from rocmfix.rules.builder import Refusal
from rocmfix.rules.registry import family
from rocmfix.rules.site import GraphFacts
from tests import shared
from tests.rules import harness


def pick(data, *choices):
    return data.draw(st.sampled_from(choices))


def ints(data, low, high, count=None):
    one = st.integers(low, high)
    return data.draw(one if count is None else st.lists(one, min_size=count, max_size=count))


def static_facts(proto, dynamic=None):
    model = load(proto)
    return GraphFacts(model, infer.infer(model), dynamic and load(dynamic))


def drafted_without_running(repair, proto, dynamic=None):
    """For sizes that would take too long to run. `dynamic` is the same model with open sizes."""
    facts = static_facts(proto, dynamic)
    drafted = patch.draft(repair, facts, 0)
    return patch.apply(facts.dynamic or facts.model, [drafted]), drafted


def constant_bytes(drafted):
    return sum(len(tensor.raw_data) for tensor in drafted.initializers)


def operations(model):
    """One for each element that an arithmetic node makes, times the length of its sum."""
    values, count = infer.infer(model), 0
    for node in model.nodes:
        made, read = values.spec(node.output[0]).size, [values.spec(name) for name in node.input if name]
        if node.op_type in ("Add", "Mul"):
            count += made
        elif node.op_type == "ReduceSum":
            count += read[0].size
        elif node.op_type in ("MatMul", "Conv"):
            count += 2 * made * (read[0].dims[-1] if node.op_type == "MatMul" else math.prod(read[1].dims[1:]))
    return count


def assert_gives(repair, proto, feeds, expected, tolerance=1e-4):
    """Against a formula, for the forms where ONNX Runtime departs from the standard or is too coarse."""
    fixed, drafted = harness.rewritten(repair, proto, feeds)
    outcome = harness.on_migraphx(fixed, feeds)
    assert outcome.failure is None
    for got in (shared.reference().run(fixed, feeds)[0], outcome.outputs[0].array()):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=tolerance)
    return drafted


def explained_by(proto, feeds, op_type=None):
    """The code of the rule that explains what real MIGraphX does with the model; "healthy" if it is right."""
    outcome, difference = harness.on_migraphx(load(proto), feeds), None
    if outcome.failure is None:
        expected, got = shared.reference().run(load(proto), feeds), [each.array() for each in outcome.outputs]
        if len(got) < len(expected):
            kind = "missing"
        elif got[0].shape != expected[0].shape:
            kind = "shape"
        elif np.allclose(got[0], expected[0], rtol=1e-3, atol=1e-4):
            return "healthy"
        else:
            kind = "values"
        difference = Difference(tensor="out0", kind=kind, summary="")
    symptom = harness.symptom(proto, feeds, op_type, difference)
    for rule in (*family("imaging"), *family("signal")):
        try:
            if rule.detect(symptom):
                return rule.code
        except Refusal:
            continue
    return None
