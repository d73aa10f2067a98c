"""A fault that the sample hides is repaired all the same, unless the graph or a range rules it out."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest

from rocmfix.graph import infer
from rocmfix.graph.interval import Interval
from rocmfix.graph.load import load
from rocmfix.passes.repair.candidates import precautions
from rocmfix.rules import Deployment, registry
from rocmfix.rules.patch import apply
from rocmfix.rules.site import GraphFacts
from tests import shared
from tests.runners import jobs
from tests.shared import needs_new_reference, normal, text_model

INF = np.inf
X = normal(2, 8)
ONES = np.ones((2, 8), np.int64)
MASK = np.int64([[1, 1, 0, 0, 0, 0, 0, 0], [0] * 8])
IMAGE = normal(1, 4, 3, 3)


@dataclass
class Case:
    code: str
    text: str
    calm: dict
    """A sample on which MIGraphX is right, if there is one."""
    showing: dict = field(default_factory=dict)
    """The inputs to change so that it is wrong."""
    on_gpu: bool = False
    """Only the GPU pipeline has the fault."""
    proof: dict | None = None
    """Ranges that rule the fault out."""
    opset: int = 17
    tolerance: float = 1e-3

    @property
    def model(self):
        return text_model(f"g {self.text}", self.opset, com_microsoft=1)


def masked(node, outputs, fill="-inf", kind="float"):
    return f"""(float[2,8] x, int64[2,8] mask) => ({outputs})
        <int64 zero = {{0}}, float fill = {{{fill}}}, int64[1] k = {{3}}> {{
        t = Tanh(x)  hidden = Equal(mask, zero)  wide = Where(hidden, fill, t)
        s = Cast <to = {10 if kind == "float16" else 1}> (wide)  {node} }}"""


def of_scores(node, outputs, fill="-inf", kind="float", on_gpu=True):
    return Case("infinite-scores", masked(node, outputs, fill, kind), {"x": X, "mask": ONES}, {"mask": MASK}, on_gpu)


def unary(code, node, showing, proof, result="float[2,8]", **more):
    text = f"(float[2,8] x) => ({result} y) {{ y = {node}(x) }}"
    return Case(code, text, {"x": np.abs(X)}, {"x": showing}, proof={"x": proof}, **more)


def of_offset(text, x=IMAGE, **more):
    """Eighths near 1000 and their sums are exact in float32, so the reference's own rounding is small."""
    showing = {"x": np.round(x * 8) / 8 + 1000}
    return Case("cancelled-variance", text, {"x": x}, showing, True, {"x": (-1, 1)}, **more)


def of_half(code, node, result, opset=17):
    text = f"(float16[2,8] x) => (float16{result} y) {{ y = {node}(x) }}"
    half = np.abs(X).astype(np.float16)
    return Case(code, text, {"x": half}, {"x": half * 1000}, proof={"x": (1, 9)}, opset=opset, tolerance=5e-3)


SCALES = "<float[4] s = {1,2,3,4}, float[4] c = {0,1,0,1}>"
ROW = "<float[8] s = {1,1,1,1,2,2,2,2}, float two = {2}>"
PADDED_POOL = (
    """<int64[8] p = {0,0,1,1,0,0,1,1}> { r = %s(x)  w = Pad(r, p)  y = MaxPool <kernel_shape = [3,3]> (w) }"""
)
CASES = {
    "TopK": of_scores("v, i = TopK(s, k)", "float[2,3] v, int64[2,3] i"),
    "TopK of the smallest": of_scores("v, i = TopK <largest = 0> (s, k)", "float[2,3] v, int64[2,3] i", "inf"),
    "TopK in float16": of_scores("v, i = TopK(s, k)", "float16[2,3] v, int64[2,3] i", "-1e9", "float16"),
    "ArgMax": of_scores("i = ArgMax <axis = 1> (s)", "int64[2,1] i"),
    "ArgMax of the lowest": of_scores("i = ArgMax <axis = 1> (s)", "int64[2,1] i", "-3.4028234e38"),
    "ArgMin": of_scores("i = ArgMin <axis = 1, select_last_index = 1> (s)", "int64[2,1] i", "inf"),
    "ReduceMax": of_scores("v = ReduceMax <axes = [1]> (s)", "float[2,1] v", on_gpu=False),
    "TopK of an input": Case(
        "infinite-scores",
        "(float[2,8] x) => (float[2,3] v, int64[2,3] i) <int64[1] k = {3}> { v, i = TopK(x, k) }",
        {"x": X},
        {"x": np.float32([[-INF, np.finfo(np.float32).min, 1, *[-INF] * 5], [INF, *[-INF] * 7]])},
        on_gpu=True,
        proof={"x": (-99, 99)},
    ),
    "TopK of a logarithm": Case(
        "infinite-scores",
        """(float[2,8] x) => (int64[2,3] i) <int64[1] k = {3}> { p = Softmax(x)  s = Log(p)  v, i = TopK(s, k) }""",
        {"x": X},
        {"x": np.float32(np.eye(2, 8) * 500)},
        on_gpu=True,
    ),
    "ArgMax of bytes": Case(
        "infinite-scores",
        "(uint8[2,8] x) => (int64[2,1] i) { i = ArgMax <axis = 1> (x) }",
        {"x": np.uint8(ONES)},
        {"x": np.uint8(MASK)},
        on_gpu=True,
        proof={"x": (1, 255)},
    ),
    "LayerNormalization": of_offset(f"(float[2,8] x) => (float[2,8] y) {ROW} {{ y = LayerNormalization(x, s) }}", X),
    "InstanceNormalization": of_offset(
        f"(float[1,4,4,4] x) => (float[1,4,4,4] y) {SCALES} {{ y = InstanceNormalization(x, s, c) }}",
        normal(1, 4, 4, 4),
    ),
    "a written-out variance": of_offset(
        f"""(float[2,8] x) => (float[2,1] y) {ROW} {{ m = ReduceMean <axes = [1]> (x)  d = Sub(x, m)
        q = Pow(d, two)  y = ReduceMean <axes = [1]> (q) }}""",
        X,
    ),
    "a variance by pooling": of_offset(
        """(float[1,4,4,4] x) => (float[1,4,1,1] y) { m = GlobalAveragePool(x)  d = Sub(x, m)  q = Mul(d, d)
        y = GlobalAveragePool(q) }""",
        normal(1, 4, 4, 4),
    ),
    "an offset from a constant": Case(
        "cancelled-variance",
        """(float[2,8] x) => (float[2,8] y) <float[8] s = {1,1,1,1,1,1,1,1}, float c = {1000.1}> {
        t = Sign(x)  u = Add(t, c)  y = LayerNormalization(u, s) }""",
        {"x": X},
        on_gpu=True,
    ),
    "Softplus": unary("exponential-overflow", "Softplus", X * 200, (-80, 80)),
    "Selu": unary("exponential-overflow", "Selu", X * 20, (-80, 5)),
    "LogSoftmax": unary("exponential-overflow", "LogSoftmax", X * 200, (-30, 30)),
    "ReduceLogSumExp": unary("exponential-overflow", "ReduceLogSumExp", X - 200, (-80, 80), "float[1,1]"),
    "Cast to uint8": unary("cast-out-of-range", "Cast <to = 2> ", X * 300, (0, 255), "uint8[2,8]"),
    "Clip": unary("clip-attributes", "Clip <max = 6.0> ", X * 9, (-99, 6), opset=9),
    "Trilu": unary("trilu-multiplies", "Trilu", np.float32(np.where(MASK, X, -INF)[::-1, ::-1]), (-9, 9)),
    "ReduceL2": of_half("reduction-edge-case", "ReduceL2", "[1,1]"),
    "Cast of infinity": Case(
        "cast-clamps-infinity", masked("", "float16[2,8] s", kind="float16"), {"x": X, "mask": ONES}, {"mask": MASK}
    ),
    "Cast to bool": Case(
        "cast-to-bool",
        "(int32[2,8] n) => (float[2,8] y) { b = Cast <to = 9> (n)  y = Cast <to = 1> (b) }",
        {"n": np.int32(MASK)},
        {"n": np.int32(MASK * 256 + 2 * MASK[::-1])},
        proof={"n": (0, 1)},
    ),
    "Equal": Case(
        "float-comparison",
        "(float[2,8] x) => (bool[2,8] y) <float c = {-inf}> { y = Equal(x, c) }",
        {"x": X},
        {"x": np.float32(np.where(MASK, X, -INF))},
        proof={"x": (-9, 9)},
    ),
    "GreaterOrEqual": Case(
        "float-comparison",
        "(float[2,8] x) => (bool[2,8] y) <float c = {0.5}> { y = GreaterOrEqual(x, c) }",
        {"x": X},
        {"x": np.float32(np.where(MASK, X, np.nan))},
        proof={"x": (-9, 9)},
    ),
    "Mod": Case(
        "inexact-modulo",
        "(int32[2,8] n, int32[1] c) => (int32[2,8] y) { y = Mod(n, c) }",
        {"n": np.int32(MASK), "c": np.int32([7])},
        {"n": np.int32(MASK * 1_900_000_000), "c": np.int32([2_000_000_000])},
        on_gpu=True,
        proof={"c": (1, 1000)},
    ),
    "GatherElements": Case(
        "gather-indices",
        "(float[2,8] x, int64[2,8] i) => (float[2,8] y) { y = GatherElements <axis = 1> (x, i) }",
        {"x": X, "i": MASK},
        {"i": MASK[::-1] * -3},
        proof={"i": (0, 7)},
    ),
    "ScatterND": Case(
        "scatter-indices",
        "(float[2,8] x, int64[1,2] i, float[1] u) => (float[2,8] y) { y = ScatterND(x, i, u) }",
        {"x": X, "i": np.int64([[1, 1]]), "u": normal(1)},
        {"i": np.int64([[1, -2]])},
        proof={"i": (0, 1)},
    ),
    "transposed indices": Case(
        "strided-indices",
        "(float[2,8] x, int64[2,3] i) => (float[3] y) { t = Transpose(i)  y = GatherND(x, t) }",
        {"x": X, "i": np.zeros((2, 3), np.int64)},
        {"i": np.int64([[0, 1, 1], [1, 0, 1]])},
        on_gpu=True,
    ),
    "constant indices": Case(
        "constant-gather",
        "(float[2,2] x) => (float[2,2] y) <int64[2,2] i = {1,0,0,0}> { y = GatherElements <axis = 1> (x, i) }",
        {"x": normal(2, 2)},
        on_gpu=True,
    ),
    "GlobalLpPool": Case(
        "whole-image-lp-pool",
        "(float[1,4,3,3] x) => (float[1,4,1,1] y) { y = GlobalLpPool(x) }",
        {"x": IMAGE},
        on_gpu=True,
    ),
    "a dilated pooling": Case(
        "dilated-pool",
        """(float[1,1,6] x) => (float[1,1,3] y) {
        y = MaxPool <kernel_shape = [2], dilations = [2], strides = [2], ceil_mode = 1> (x) }""",
        {"x": normal(1, 1, 6)},
        on_gpu=True,
    ),
    "a stacked scalar": Case(
        "unsqueezed-scalar",
        """(float[2] x, float s) => (float[3] y) <int64[1] first = {0}> {
        d = MatMul(x, x)  m = Max(s, d)  u = Unsqueeze(m, first)  y = Concat <axis = 0> (u, x) }""",
        {"x": normal(2), "s": normal()},
        on_gpu=True,
    ),
    "an empty part": Case(
        "empty-tensor",
        "(float[2,8] x) => (float[2,4] y) <int64[3] s = {4,0,4}> { a, e, c = Split <axis = 1> (x, s)  y = Sub(c, a) }",
        {"x": X},
        on_gpu=True,
    ),
    "a padded MaxPool": Case(
        "folded-pad",
        "(float[1,4,3,3] x) => (float[1,4,3,3] y) " + PADDED_POOL % "Identity",
        {"x": np.abs(IMAGE)},
        {"x": -np.abs(IMAGE)},
        proof={"x": (0, 255)},
    ),
    "RoiAlign": Case(
        "roi-align",
        """(float[1,4,3,3] x, float[1,4] boxes) => (float[1,4,1,1] y) <int64[1] n = {0}> {
        y = RoiAlign <sampling_ratio = 2> (x, boxes, n) }""",
        {"x": IMAGE, "boxes": np.float32([[0, 0, 2, 2]])},
        {"boxes": np.float32([[1, 1, 1.2, 1.2]])},
    ),
    "a while loop": Case(
        "loop-trip-count",
        """(float[1] x) => (float[1] y) <bool yes = {1}, float[1] one = {1}> {
        y = Loop("", yes, x) <body = b (int64 i, bool going, float[1] s) => (bool[1] on, float[1] t) {
        t = Sub(s, one)  on = Greater(t, one) }> }""",
        {"x": np.float32([3])},
        {"x": np.float32([30])},
    ),
    "an RMS norm in float16": Case(
        "fused-normalization",
        """(float16[1,2,8] x, float16[8] s) => (float16[1,2,8] y) {
        y = SimplifiedLayerNormalization <axis = -1> (x, s) }""",
        {"x": np.float16(X[None]), "s": np.float16(X[0])},
        {"x": np.float16(X[None] * 1000)},
        proof={"x": (-99, 99)},
        tolerance=5e-3,
    ),
    "a mask of lengths": Case(
        "fused-attention",
        """(float[1,4,4] x, float[4,12] w, float[12] c, int32[1] n) => (float[1,4,4] y) {
        y = com.microsoft.Attention <num_heads = 2> (x, w, c, n) }""",
        {"x": normal(1, 4, 4), "w": normal(4, 12), "c": normal(12), "n": np.int32([4])},
        {"n": np.int32([2])},
    ),
}


def facts_of(model, ranges=None):
    model = replace(model, value_ranges={name: Interval(*ends) for name, ends in (ranges or {}).items()})
    return GraphFacts(model, infer.infer(model))


def predicted(facts, deployment=None):
    sites = map(facts.site, range(len(facts.model.nodes)))
    rules = [rule for rule in registry.RULES if rule.precautions and rule.predict]
    return {rule.code for site in sites for rule in rules if rule.predict(site, deployment or Deployment())}


def is_right(model, case):
    feeds = {**case.calm, **case.showing}
    engine = shared.warm_context(**({"arch": "gfx90a"} if case.on_gpu else {})).engine
    outcome = jobs.ask(
        engine,
        model.proto.SerializeToString(),
        until="run",
        shapes={name: array.shape for name, array in feeds.items()},
        feeds={name: array.tobytes() for name, array in feeds.items()},
    )
    return outcome.failure is None and all(
        got.array().shape == want.shape and np.allclose(got.array(), want, case.tolerance, case.tolerance)
        for got, want in zip(outcome.outputs, shared.on_onnxruntime(case.model, feeds), strict=True)
    )


@pytest.mark.parametrize("name", CASES)
def test_a_precaution_is_taken_once(name):
    facts = facts_of(load(CASES[name].model))
    patch = next(patch for _, rule, _, patch in precautions(facts, Deployment(), ()) if rule.code == CASES[name].code)
    assert CASES[name].code not in predicted(facts_of(apply(facts.model, [patch])))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.proof])
def test_a_range_rules_the_fault_out(name):
    assert CASES[name].code not in predicted(facts_of(load(CASES[name].model), CASES[name].proof))


def assert_repaired_unseen(case, out):
    report = shared.fix(case.model, out, inputs=case.calm)
    assert report.exit_status == 0 and case.code in {change.rule for change in report.changes}
    assert case.code not in shared.codes(report)
    assert not is_right(load(case.model), case)
    assert is_right(load(out), case)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.on_gpu])
def test_fix_repairs_what_the_sample_hides(name, out):
    assert_repaired_unseen(CASES[name], out)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.on_gpu])
def test_fix_on_ref_repairs_what_only_a_gpu_gets_wrong(name, out):
    assert_repaired_unseen(CASES[name], out)


WEIGHTS = "float[8,8] w, float[8] s"
HARMLESS = {
    "scores after a Sigmoid": "<int64[1] k = {3}> { t = Sigmoid(x)  y, i = TopK(t, k) }",
    "scores from a product": "{ t = MatMul(x, w)  i = ArgMax(t)  y = Cast <to = 1> (i) }",
    "a clipped mask": "<int64[1] k = {3}, float low = {-9}> { t = Max(x, low)  y, i = TopK(t, k) }",
    "a normalisation after a layer": """<float[8] c = {9,-9,40,-40,1,1,1,1}> {
        t = MatMul(x, w)  u = Add(t, c)  n = LayerNormalization(u, s)  y = LayerNormalization(n, s) }""",
    "a masked normalisation": """{ t = MatMul(x, w)  m = Cast <to = 1> (mask)  u = Mul(t, m)
        y = LayerNormalization(u, s) }""",
    "a classifier's LogSoftmax": "{ t = MatMul(x, w)  y = LogSoftmax(t) }",
    "Mish": "{ t = Softplus(x)  u = Tanh(t)  y = Mul(x, u) }",
    "an inverted mask as bool": """<float one = {1}> { m = Cast <to = 1> (mask)  t = Sub(one, m)  b = Cast <to = 9> (t)
        y = Where(b, one, x) }""",
    "pixels": """<float top = {255}> { t = Sigmoid(x)  u = Mul(t, top)  p = Cast <to = 2> (u)
        y = DequantizeLinear(p, top) }""",
    "clipped pixels": """<float top = {255}, float zero = {0}> { t = Clip(x, zero, top)  u = Round(t)
        p = Cast <to = 2> (u)  y = Cast <to = 1> (p) }""",
    "indices from a TopK": """<int64[1] k = {3}> { t = Tanh(x)  v, i = TopK(t, k)
        y = GatherElements <axis = 1> (x, i) }""",
    "indices that are wrapped": """<int64 zero = {0}, int64 n = {8}> { b = Less(ids, zero)  u = Add(ids, n)
        i = Where(b, u, ids)  y = GatherElements <axis = 1> (x, i) }""",
    "wrapped indices that are masked": """<int64 zero = {0}, int64 n = {8}> { b = Less(ids, zero)  u = Add(ids, n)
        i = Where(b, u, ids)  m = Equal(mask, zero)  j = Where(m, zero, i)  y = GatherElements <axis = 1> (x, j) }""",
    "a layer in float16": "{ h = Cast <to = 10> (x)  y = Cast <to = 1> (h) }",
    "a constant": "<float[1,2] c = {99,200}> { t = Softplus(c)  y = MatMul(t, x) }",
}


@pytest.mark.parametrize("name", HARMLESS)
def test_an_ordinary_pattern_is_left_alone(name):
    head = f"g (float[2,8] x, int64[2,8] mask, int64[2,8] ids, {WEIGHTS}) => (float[?,?] y)"
    assert predicted(facts_of(load(text_model(f"{head} {HARMLESS[name]}")))) == set()


def test_zeros_between_a_relu_and_a_max_pool_are_left_alone():
    model = text_model("g (float[1,4,3,3] x) => (float[1,4,3,3] y) " + PADDED_POOL % "Relu")
    assert predicted(facts_of(load(model))) == set()


@pytest.mark.parametrize("name", ["LogSoftmax", "Equal", "Cast of infinity"])
def test_a_fault_of_ref_alone_is_not_predicted_for_a_gpu(name):
    assert predicted(facts_of(load(CASES[name].model)), Deployment(gpu_pipeline_seen=True)) == set()


def test_check_warns_of_what_it_cannot_see():
    case = CASES["TopK of an input"]
    findings = shared.check(case.model, inputs=case.calm, try_steps=False).findings
    assert [(each.code, each.severity) for each in findings] == [("infinite-scores", "warning")]


@pytest.mark.parametrize(
    "name",
    ["GatherElements", pytest.param("LayerNormalization", marks=needs_new_reference("loses the variance too")), "TopK"],
)
def test_a_precaution_keeps_a_size_open(name, out):
    case = CASES[name]
    opened = replace(case, text=case.text.replace("[2,8]", "[n,8]").replace("[2,3]", "[n,3]"))
    report = shared.fix(opened.model, out, inputs=case.calm, keep_dynamic=True)
    assert report.exit_status == 0 and case.code in {change.rule for change in report.changes}
    assert is_right(load(out), replace(case, on_gpu=False))


def test_a_masked_sum_is_still_repaired(out):
    model = text_model(
        """g (float[2,8] x, bool[2,8] m) => (float y) {
        n = NonZero(m)  t = Transpose(n)  p = GatherND(x, t)  y = ReduceSum <keepdims = 0> (p) }"""
    )
    report = shared.fix(model, out, inputs={"x": X, "m": MASK > 0})
    assert (report.exit_status, [change.rule for change in report.changes]) == (0, ["data-dependent-shape"])


def test_a_loop_that_can_end_early_is_reported_though_the_sample_fills_its_rows():
    model = text_model(
        """g (float[2] x) => (float[?,2] y) <int64 n = {3}, bool yes = {1}, float one = {1}> {
        last, y = Loop(n, yes, x) <body = b (int64 i, bool going, float[2] s) => (bool on, float[2] t, float[2] row) {
        t = Sub(s, one)  m = ReduceSum <keepdims = 0> (t)  on = Greater(m, one)  row = Neg(t) }> }"""
    )
    assert "loop-trip-count" in shared.codes(shared.check(model, inputs={"x": np.float32([99, 99])}, try_steps=False))


def test_an_old_release_ignores_the_last_index():
    model = text_model("g (int32[4] x) => (int64[1] y) { y = ArgMax <select_last_index = 1> (x) }")
    report = shared.check(model, inputs={"x": np.int32([1, 2, 3, 4])}, rocm="5.7")
    assert [(each.code, each.fix) for each in report.errors] == [("last-index-ignored", "exact")]
