"""Random integer programs: the ranges hold, and the move to int32 changes no value."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rocmfix.rules import Repair, patch
from rocmfix.rules.integers._int32 import in_int32
from rocmfix.rules.integers._stretch import can_move
from tests import shared
from tests.rules.drawing import integers
from tests.rules.harness import facts_of, rewritten
from tests.shared import text_model

MOVE = Repair(None, in_int32, "")
EDGES = [0, 1, -1, 7, -80, 2**24 + 1, 2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**32, 2**32 + 5, -(2**40), 2**63 - 1]
SIZE = 2 * len(EDGES)
ANY_SIGN = [
    *(f"{{y}} = {op}({{a}}, {{b}})" for op in ("Add", "Sub", "Mul", "BitwiseAnd", "BitwiseOr", "BitwiseXor")),
    *(f"{{y}} = {op}({{a}}, {{divisor}})" for op in ("Div", "Mod")),
    "{y} = BitwiseNot({a})",
    "{y} = Abs({a})",
    "{y} = Gather({a}, order)",
    *(f"{{y}}n = Cast <to = {to}> ({{a}}) {{y}} = CastLike({{y}}n, x)" for to in (2, 3, 4, 5, 6, 7, 9, 12, 13)),
]
OF_WIDE_TYPES = [
    *(f"{{y}}c = {op}({{a}}, {{b}}) {{y}} = CastLike({{y}}c, x)" for op in ("Less", "Equal", "GreaterOrEqual")),
    "{y}c = Max({b}, one) {y} = Div({a}, {y}c)",
    "{y}c = Max({b}, one) {y} = Mod({a}, {y}c)",
    "{y} = Min({a}, {b})",
    "{y}f = Cast <to = 1> ({a}) {y}h = Mul({y}f, third) {y} = CastLike({y}h, x)",
    "{y} = Clip({a}, one, {divisor})",
]
SHIFTS = [
    f'{{y}}n = Mod({{b}}, bits) {{y}} = BitShift <direction = "{to}"> ({{a}}, {{y}}n)' for to in ("LEFT", "RIGHT")
]
STEPS = {
    "int64": [
        *ANY_SIGN,
        *OF_WIDE_TYPES,
        "{y} = Neg({a})",
        "{y} = Mod <fmod = 1> ({a}, {divisor})",
        "{y}c = Greater({a}, {b}) {y} = Where({y}c, {a}, {b})",
        "{y}m = Mod({a}, {divisor}) {y} = CumSum({y}m, zero)",
        "{y}m = Mod({a}, {divisor}) {y}s = ReduceMax({y}m) {y} = Sub({a}, {y}s)",
    ],
    "uint64": [*ANY_SIGN, *OF_WIDE_TYPES, *SHIFTS],
    "uint32": [*ANY_SIGN, *OF_WIDE_TYPES, *SHIFTS],
    "int16": ANY_SIGN,
    "uint16": ANY_SIGN,
}


@st.composite
def programs(draw):
    dtype = draw(st.sampled_from(["int64", "int64", *STEPS]))
    names, lines = ["x", "z"], []
    for at in range(draw(st.integers(1, 5))):
        a, b = (draw(st.sampled_from(each)) for each in (names[-2:], [*names, "c0", "c1", "c2"]))
        divisor = draw(st.sampled_from(["c0", "c1", "c2"]))
        lines.append(draw(st.sampled_from(STEPS[dtype])).format(y=f"t{at}", a=a, b=b, divisor=divisor))
        names.append(f"t{at}")
    outputs = ", ".join(f"{dtype}[?] {name}" for name in names[2:])
    model = text_model(f"g ({dtype}[{SIZE}] x, {dtype}[{SIZE}] z) => ({outputs}) {{ {' '.join(lines)} }}", 18)
    large = draw(st.sampled_from([1000, 2**31 - 1, 2**32 + 3]))
    constants = {name: np.array(each).astype(dtype) for name, each in {"c0": 80, "c1": -3, "c2": large}.items()}
    constants |= {"one": np.array(1, dtype), "bits": np.array(8 * np.dtype(dtype).itemsize, dtype), "zero": np.array(0)}
    constants |= {"order": np.arange(SIZE)[::-1], "third": np.array(1 / 3, np.float32)}
    constants["c2"] = np.where(constants["c2"] == -1, 5, constants["c2"]).astype(dtype)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(each, name) for name, each in constants.items())
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    values = np.append(np.array(EDGES).astype(dtype), integers(dtype, len(EDGES)))
    return model, {"x": rng.permutation(values), "z": rng.permutation(values)}


@settings(max_examples=4 * settings.default.max_examples)
@given(programs())
def test_ranges_hold_and_every_value_is_kept(program):
    facts = facts_of(*program)
    model, feeds, ranges = facts.model, program[1], facts.ranges
    for name in model.producer:
        seen = facts.values.array(name)
        assert ranges[name].low <= seen.min().item() <= seen.max().item() <= ranges[name].high, name
    last = max(index for index in range(len(model.nodes)) if can_move(facts.site(index), ranges))
    moved = patch.apply(model, [patch.draft(MOVE, facts, last)])
    onnx.checker.check_model(moved.proto, full_check=True)
    for got, want in zip(shared.reference().run(moved, feeds), shared.reference().run(model, feeds), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(
    ("source", "is_proven"),
    [
        ("v, i = TopK(x, n1)", True),
        ("i = ArgMax <axis = 1> (x)", True),
        ("c = Clip(x, low, high) i = Cast <to = 7> (c)", True),
        ("s = Sigmoid(x) c = Mul(s, high) i = Cast <to = 7> (c)", True),
        ("h = Cast <to = 10> (x) i = Cast <to = 7> (h)", True),
        ("w = Cast <to = 6> (x) i = Cast <to = 7> (w)", True),
        ("c = Clip(x, low) i = Cast <to = 7> (c)", False),
        ("i = Cast <to = 7> (x)", False),
        ("a = ArgMax <axis = 1> (x) i = Mul(a, huge)", False),
    ],
)
def test_only_the_graph_proves_that_values_fit(source, is_proven):
    constants = "int64[1] n1 = {3}, int64 n = {7}, int64 huge = {1000000000}, float low = {-5}, float high = {640}"
    model = text_model(f"g (float[2,9] x) => (int64[?,?] y) <{constants}> {{ {source} y = Div(i, n) }}")
    moved, drafted = rewritten(MOVE, model, {"x": np.zeros((2, 9), np.float32)}, "Div")
    assert drafted.caveat is None
    assert ([node.op_type for node in moved.nodes].count("Div") == 1) == is_proven


def test_the_lowest_int32_over_minus_one():
    model = text_model("g (int32[2] x) => (int64[2] y) <int64 n = {-1}> { i = Cast <to = 7> (x) y = Div(i, n) }")
    feeds = {"x": np.int32([-(2**31), 5])}
    assert shared.reference().run(rewritten(MOVE, model, feeds, "Div")[0], feeds)[0].tolist() == [2**31, -5]
