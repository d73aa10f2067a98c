"""Real faults of MIGraphX's GPU pipeline, as a job reports them."""

import numpy as np
import pytest

from rocmfix.errors import SimulatorGapError
from tests.machine.support import model
from tests.runners import jobs
from tests.shared import text_model


def test_an_exception_names_the_innermost_pass(simulator):
    failure = jobs.ask(
        simulator(),
        model("""(float[1,8,8,3] small, float[1,3,16,16] large) => (float[1,3,16,16] y) <int64[2] axes = {1, 2}> {
            pooled = ReduceSum(small, axes)
            moved = Transpose<perm = [0, 3, 1, 2]>(pooled)
            shifted = Add(moved, large)
            y = Relu(shifted)
        }"""),
    ).failure
    assert (failure.kind, failure.compiler_pass, failure.is_assertion) == ("exception", "simplify_reshapes", False)


def test_an_assertion_names_its_pass(simulator):
    failure = jobs.ask(
        simulator(),
        model("""(float[1] a, float[1] b, float[2,3] x) => (float[2,3] twice, float[2,3] y) {
            scaled = Mul(x, a)
            gain = Mul(a, b)
            twice = Mul(scaled, gain)
            y = Add(twice, twice)
        }"""),
    ).failure
    assert (failure.kind, failure.compiler_pass, failure.is_assertion) == ("crash", "fuse_pointwise", True)


def test_migraphx_still_notices_a_reference_to_a_removed_instruction(simulator):
    empty_parts = model("""(float[0] x) => (float[0] a, float[0] b, float[0] c) <int64[3] sizes = {0, 0, 0}> {
        a, b, c = Split(x, sizes)
    }""")
    failure = jobs.ask(simulator(), empty_parts, shapes={"x": (0,)}).failure
    assert failure.stage == "compile"
    assert "Dangling reference in module main" in failure.text


def test_a_hang_names_its_pass(simulator):
    endless = model("""(float[2,3] x, float[2,3] y, bool[1] flag) => (float[2,3] root, float[2,3] chosen) {
        sum = Add(x, y)
        chosen = If(flag) <
            else_branch = no () => (float[2,3] all) { all = Identity(sum) },
            then_branch = yes () => (float[2,3] positive) { positive = Relu(sum) }>
        root = Sqrt(x)
    }""")
    failure = jobs.ask(simulator(), endless, timeout=5).failure
    assert (failure.kind, failure.compiler_pass) == ("hang", "fuse_pointwise")


def test_a_rejected_kernel_has_the_compilers_words(simulator):
    flip = model("(float16[5632,635] x) => (float16[635,5632] y) { y = Transpose<perm = [1, 0]>(x) }")
    failure = jobs.ask(simulator(), flip).failure
    assert (failure.kind, failure.compiler_pass, failure.is_kernel_error) == ("exception", "gpu::compile_ops", True)
    assert "local memory (67582) exceeds limit (65536)" in failure.text


def test_a_parse_failure_has_no_pass(simulator):
    failure = jobs.ask(simulator(), model("(float[2] x) => (float[2] y) { y = NoSuchOperator(x) }")).failure
    assert (failure.stage, failure.compiler_pass) == ("parse", None)


def test_the_memory_limit_spares_guard_pages_and_fibers_but_not_a_huge_tensor(simulator, monkeypatch):
    monkeypatch.setenv("ROCMFIX_MEMORY_MB", "1500")
    softmax = model("(float[8,4096] x) => (float[8,4096] y) { y = Softmax(x) }")
    outcome = jobs.ask(simulator(), softmax, until="run", feeds={"x": bytes(8 * 4096 * 4)})
    np.testing.assert_allclose(outcome.outputs[0].array(), 1 / 4096, rtol=1e-5)
    outer = model("(float[30000,1] a, float[1,30000] b) => (float[30000,30000] y) { y = Add(a, b) }")
    feeds = {"a": bytes(120000), "b": bytes(120000)}
    with pytest.raises(SimulatorGapError, match="too little memory"):
        jobs.ask(simulator(), outer, until="run", feeds=feeds)


def test_a_negative_size_is_no_gap(simulator):
    backwards = model(
        "(float[8] x) => (float[?] y) <int64[1] a = {6}, int64[1] b = {2}> { s = Slice(x, a, b) y = Neg(s) }"
    )
    assert jobs.ask(simulator(), backwards, until="run", feeds={"x": bytes(32)}).failure


def test_the_passes_are_those_of_amds_builds(simulate):
    """Debian's own list has a pass that writes DequantizeLinear out, and so hides this fault."""
    joined = text_model("""g (uint8[1] a, uint8[1] b) => (float[2] y)
        <float s = {1}, uint8 none = {0}, uint8 some = {9}> {
        first = DequantizeLinear(a, s, none)
        second = DequantizeLinear(b, s, some)
        y = Concat<axis = 0>(first, second)
    }""")
    ten = np.array([10], np.uint8)
    assert simulate(joined, {"a": ten, "b": ten})[0].tolist() == [10, 10]
