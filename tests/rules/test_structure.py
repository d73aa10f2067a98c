import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from rocmfix.findings import Difference
from rocmfix.graph.infer import infer
from rocmfix.graph.load import load
from rocmfix.rules.builder import Refusal
from rocmfix.rules.rule import Symptom
from rocmfix.rules.site import GraphFacts
from rocmfix.rules.structure import (
    blank_trailing_input,
    external_data_key_order,
    if_branch_shapes,
    loop_state_shape,
    loop_trip_count,
    nested_control_flow,
    optional_operator,
    scan_form,
    sequence_operator,
    subgraph_name_clash,
)
from tests.rules.explained import explanation
from tests.rules.harness import assert_repairs, rewritten
from tests.shared import Const, node_model, normal, text_model

(WIRE,) = sequence_operator.RULE.repairs
DECLARE, UNROLL = loop_state_shape.RULE.repairs
INLINE, PACK = if_branch_shapes.RULE.repairs
WRONG = Difference(tensor="y", kind="shape", summary="")


def model_of(nodes, outputs="float[] y", opset=18, shape=(2, 2), flag=True, n=1):
    """A model over a tensor `x`, a run-time `flag` and `n`, and a few constants."""
    graph = f"""g (float{list(shape)} x, bool flag, int64 n) => ({outputs})
        <int64 zero = {{0}}, int64 one = {{1}}, int64 three = {{3}}, bool yes = {{1}}, float unit = {{1}}>
        {{ {nodes} }}"""
    return text_model(graph, opset), {"x": normal(*shape), "flag": np.array(flag), "n": np.array(n)}


def loop(step, count="three", condition="yes", state="float[2, 2] s", go="on = Identity(go)", result="y", start="x"):
    stacked = ", float[] row" if "row" in step else ""
    return f"""{result} = Loop({count}, {condition}, {start})
        <body = b (int64 i, bool go, {state}) => (bool on, float[] t{stacked}) {{ {step} {go} }}>"""


def branch(then, otherwise, condition="flag", result="y", names="pq"):
    return f"""{result} = If({condition}) <
        then_branch = a () => (float[] {names[0]}) {{ {then} }},
        else_branch = b () => (float[] {names[1]}) {{ {otherwise} }}>"""


@given(
    axis=st.integers(-2, 1),
    split=st.sampled_from(["", ", one", ", three", ", sizes"]),
    keepdims=st.integers(0, 1),
    position=st.integers(-2, 1),
)
def test_split_and_pick(axis, split, keepdims, position):
    nodes = f"""sizes = Constant<value_ints = [1, 3]>() at = Constant<value_int = {position}>()
        s = SplitToSequence<axis = {axis}, keepdims = {1 if split else keepdims}>(x{split}) y = SequenceAt(s, at)"""
    assert_repairs(WIRE, *model_of(nodes, shape=(4, 4)), "SplitToSequence")


@given(insert=st.integers(-2, 2), erase=st.integers(-3, 2), axis=st.integers(-2, 1), new_axis=st.integers(0, 1))
def test_edit_and_join(insert, erase, axis, new_axis):
    nodes = f"""a = Neg(x) i = Constant<value_int = {insert}>() e = Constant<value_int = {erase}>()
        s0 = SequenceConstruct(x, a) c = Exp(x) s1 = SequenceInsert(s0, c, i) s2 = SequenceErase(s1, e)
        s3 = SequenceInsert(s2, c) y = ConcatFromSequence<axis = {axis}, new_axis = {new_axis}>(s3)"""
    assert_repairs(WIRE, *model_of(nodes), "SequenceErase")


@pytest.mark.parametrize(
    "nodes",
    [
        "y = SequenceAt(s, n)",
        "count = SequenceLength(s) last = Sub(count, one) y = SequenceAt(s, last)",
        "first = SequenceAt(s, zero) e = Exp(first) more = SequenceInsert(s, e) y = ConcatFromSequence<axis = 0>(more)",
        """m = SequenceMap(s, x) <body = b (float[] item, float[] all) => (float[] sum) { sum = Add(item, all) }>
           y = ConcatFromSequence<axis = 1>(m)""",
        """none = SequenceEmpty() count = SequenceLength(s)
           all = Loop(count, yes, none) <body = b (int64 i, bool go, seq(float[]) old) => (bool on, seq(float[]) new)
             { on = Identity(go) item = SequenceAt(s, i) e = Exp(item) new = SequenceInsert(old, e) }>
           y = ConcatFromSequence<axis = 0, new_axis = 1>(all)""",
    ],
)
def test_sequences_are_followed(nodes):
    assert_repairs(WIRE, *model_of(f"s = SplitToSequence(x) {nodes}", n=-1), "SplitToSequence")


def test_optionals_are_unwrapped():
    nodes = "o = Optional(x) has = OptionalHasElement(o) v = OptionalGetElement(o) y = Where(has, v, unit)"
    assert_repairs(optional_operator.RULE.repairs[0], *model_of(nodes), "Optional")


def test_a_sequence_output_is_refused():
    with pytest.raises(Refusal, match="model output 'y' is not a tensor"):
        rewritten(WIRE, *model_of("y = SequenceConstruct(x, x)", "seq(float[]) y"))


@given(
    trips=st.integers(1, 5),
    condition=st.sampled_from(["yes", '""']),
    row=st.sampled_from(["Cast<to = 1>(i)", "Neg(x)"]),
)
def test_unroll_growing_state(trips, condition, row):
    step = f"t = Concat<axis = 0>(s, x) row = {row}"
    nodes = f"m = Constant<value_int = {trips}>() " + loop(step, "m", condition, "float[k, 2] s", result="y, rows")
    assert_repairs(UNROLL, *model_of(nodes, "float[] y, float[] rows"), "Loop")


def test_unroll_follows_a_counter_and_repeats_no_work():
    step = "e = Exp(x) t = Add(s, e)"
    patch = assert_repairs(UNROLL, *model_of(loop(step, '""', go="on = Less(i, three)")))
    assert sorted(node.op_type for node in patch.nodes) == ["Add"] * 4 + ["Exp"]


def test_unroll_renames_nested_bodies():
    step = branch("p = Add(s, x)", "q = Neg(s)", result="t")
    assert_repairs(UNROLL, *model_of(loop(step)))


WHILE = {"step": "t = Add(s, unit)", "count": '""'}
UNTIL_30 = "top = ReduceMax<keepdims = 0>(t) end = Constant<value_float = 30.0>() on = Less(top, end)"


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        (loop("t = Neg(s)", "n"), "--pin"),
        (loop(**WHILE, go=UNTIL_30), "data decides"),
        ("m = Constant<value_int = 5000>() " + loop("t = Neg(s)", "m"), "limit of 4,000 nodes"),
    ],
)
def test_unroll_refuses(nodes, words):
    with pytest.raises(Refusal, match=words):
        rewritten(UNROLL, *model_of(nodes), "Loop")


@pytest.mark.parametrize("repair", [loop_trip_count.RULE.repairs[0], DECLARE])
def test_a_while_loop_runs_to_its_end(repair):
    assert assert_repairs(repair, *model_of(loop(**WHILE, go=UNTIL_30))).caveat is None


@given(
    step=st.sampled_from(["t = Transpose(s)", "t = Exp(s)", "t = Identity(x)", "t = Add(s, x) row = Cast<to = 1>(i)"]),
    state=st.sampled_from(["float[] s", "float[a, b] s"]),
    n=st.integers(0, 3),
)
def test_declare_shapes(step, state, n):
    if "row" in step:
        model = model_of(loop(step, state=state, result="y, rows"), "float[] y, float[] rows")
    else:
        model = model_of(loop(step, "n", state=state), n=n)
    assert_repairs(DECLARE, *model)


def test_growing_state_cannot_be_declared():
    with pytest.raises(Refusal, match="changes shape"):
        rewritten(DECLARE, *model_of(loop("t = Concat<axis = 0>(s, x)", state="float[k, 2] s")))


@pytest.mark.parametrize("repair", scan_form.RULE.repairs, ids=lambda each: each.rewrite.__name__)
@given(shape=st.lists(st.integers(1, 3), min_size=1, max_size=3), data=st.data())
def test_scan(repair, shape, data):
    read, write = (data.draw(st.integers(-len(shape), len(shape) - 1)) for _ in range(2))
    back_in, back_out = (data.draw(st.integers(0, 1)) for _ in range(2))
    nodes = f"""start = ReduceMax<axes = [{read}], keepdims = 0>(x)
        y, rows = Scan(start, x) <num_scan_inputs = 1,
            scan_input_axes = [{read}], scan_output_axes = [{write}],
            scan_input_directions = [{back_in}], scan_output_directions = [{back_out}],
            body = b (float[] s, float[] item) => (float[] t, float[] row) {{ t = Sub(item, s) row = Neg(t) }}>"""
    assert_repairs(repair, *model_of(nodes, "float[] y, float[] rows", 17, shape), "Scan")


def scan_of_opset_8(backward=0):
    graph = f"""g (float[2, 2] start, float[2, 3, 2] x) => (float[] y, float[] rows) {{
        y, rows = Scan("", start, x) <num_scan_inputs = 1, directions = [{backward}],
            body = b (float[2] s, float[2] item) => (float[2] t, float[2] row)
                {{ t = Sub(item, s) row = Neg(t) }}> }}"""
    return text_model(graph, 8), {"start": normal(2, 2), "x": normal(2, 3, 2)}


@pytest.mark.parametrize("backward", [0, 1])
def test_scan_of_opset_8(backward):
    assert_repairs(scan_form.RULE.repairs[1], *scan_of_opset_8(backward))


VIEW = branch("p = Transpose(x)", "q = Relu(x)")
UNEQUAL = ("p = Concat<axis = 0>(x, x)", "q = Relu(x)")
NESTED = branch(
    branch("a = Neg(x)", "b = Relu(x)", result="p", names="ab"),
    branch("c = Abs(x)", "d = Exp(x)", result="q", names="cd"),
)
SIBLING_LOOPS = loop("t = Neg(s)", result="h") + loop("t = Exp(s)", start="h")
SIBLING_IFS = branch("p = Neg(x)", "q = Abs(x)", "yes", "h") + branch("p = Exp(h)", "q = Abs(x)", "yes")


@pytest.mark.parametrize("flag", [True, False])
@pytest.mark.parametrize(("repair", "nodes"), [(PACK, VIEW), (nested_control_flow.RULE.repairs[0], NESTED)])
def test_a_run_time_if(repair, nodes, flag):
    assert_repairs(repair, *model_of(nodes, flag=flag))


def test_a_constant_if_is_inlined():
    assert [node.op_type for node in assert_repairs(INLINE, *model_of(branch(*UNEQUAL, "yes"))).nodes] == ["Concat"]


@pytest.mark.parametrize(("repair", "words"), [(INLINE, "not constant"), (PACK, "--pin flag=")])
def test_branches_of_different_shapes_need_a_pin(repair, words):
    with pytest.raises(Refusal, match=words):
        rewritten(repair, *model_of(branch(*UNEQUAL)))


def test_a_guarded_gather_is_not_run_unconditionally():
    then = "g = Gather(x, n) " + branch("a = Add(x, g)", "b = Relu(x)", result="p", names="ab")
    with pytest.raises(Refusal, match="unsafe"):
        rewritten(nested_control_flow.RULE.repairs[0], *model_of(branch(then, "q = Neg(x)")))


@pytest.mark.parametrize("nodes", [SIBLING_LOOPS, SIBLING_IFS])
def test_bodies_are_renamed_apart(nodes):
    assert_repairs(subgraph_name_clash.RULE.repairs[0], *model_of(nodes))


def test_a_body_with_names_of_its_own_is_left():
    with pytest.raises(Refusal, match="no other graph"):
        rewritten(subgraph_name_clash.RULE.repairs[0], *model_of(loop("t = Neg(s)")))


@pytest.mark.parametrize(
    "model",
    [
        node_model("Conv", normal(1, 1, 4, 4), Const(normal(2, 1, 3, 3)), None),
        node_model("Gemm", normal(2, 3), normal(3, 2), None),
        node_model("Trilu", normal(2, 2), None),
        node_model("Split", normal(6), None, outputs=2, opset=13),
    ],
)
def test_blank_inputs_are_dropped(model):
    assert explanation(*model)[0] == "blank-trailing-input"
    assert_repairs(blank_trailing_input.RULE.repairs[0], *model)


def sparse_constant():
    values, indices = numpy_helper.from_array(np.float32([1]), "v"), numpy_helper.from_array(np.int64([2]))
    return node_model("Constant", sparse_value=helper.make_sparse_tensor(values, indices, [4]))


@pytest.mark.parametrize(
    ("code", "words", "model"),
    [
        ("sequence-operator", "sequence", model_of("s = SplitToSequence(x) y = SequenceAt(s, one)")),
        ("optional-operator", "optional", model_of("o = Optional(x) y = OptionalGetElement(o)")),
        ("loop-trip-count", "10 trips", model_of(loop(**WHILE, go=UNTIL_30))),
        ("loop-state-shape", "[8,2]", model_of(loop("t = Concat<axis = 0>(s, x)", state="float[k, 2] s"))),
        ("scan-form", "Opset 8", scan_of_opset_8()),
        ("if-branch-shapes", "--pin flag=", model_of(branch(*UNEQUAL))),
        ("if-branch-shapes", "strides", model_of(VIEW)),
        ("nested-control-flow", "one name", model_of(NESTED)),
        ("subgraph-name-clash", "('i')", model_of(SIBLING_LOOPS)),
        ("subgraph-name-clash", "'p'", model_of(SIBLING_IFS)),
        ("sparse-constant", "sparse", sparse_constant()),
    ],
)
def test_the_right_rule_explains(code, words, model):
    found, message = explanation(*model, difference=WRONG)
    assert found == code
    assert words in message


@pytest.mark.parametrize(("keys", "is_fault"), [("location length offset", True), ("location offset length", False)])
def test_external_data_keys(tmp_path, keys, is_fault):
    proto, _ = node_model("Mul", normal(4), Const(normal(4)))
    weight, entries = proto.graph.initializer[0], {"location": "weights", "offset": "0", "length": "16"}
    (tmp_path / "weights").write_bytes(weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key in keys.split():
        weight.external_data.add(key=key, value=entries[key])
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    model = load(tmp_path / "model.onnx")
    assert (
        bool(external_data_key_order.detect(Symptom(GraphFacts(model, infer(model)).site(0), None, WRONG))) == is_fault
    )
