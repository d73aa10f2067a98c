"""What `fix` writes on `ref` for each bounding handler is right in the GPU pipeline, which `ref` never ran."""

import numpy as np
import pytest

from rocmfix.graph.load import load
from rocmfix.passes.bound import interface
from rocmfix.passes.bound.operators import HANDLERS, vendor
from tests import shared
from tests.passes.bounding import ranged_model, runner
from tests.passes.test_bound_operators import ints, weights

CONSTANTS = ", ".join(
    [
        *map(ints, ("one", "two", "minus", "pads"), ([1], [2], [-1], [0, 0, 1, 2, 0, 0, 2, 1])),
        *(weights("pair", 2), weights("w", 2, 2, 3, 3), weights("frame", 2)),
        *(weights("gates", 2, 8, 3), weights("state", 2, 8, 2), weights("gru", 1, 6, 3), weights("gru_state", 1, 6, 2)),
        "float[4] scales = {1, 1, 2, 1.5}, float half = {0.5}, float[1] overlap = {0.2}",
        "int64 axis = {2}, int64 unit = {1}, int64 back = {-1}",
    ]
)
IMAGE, ROWS = "float[1,2,m,n] x", "float[m,n] x"
CENTRED = "a = ReduceMean(x, minus) c = Sub(x, a) s = Mul(c, c) v = ReduceMean(s, minus) e = Add(v, half) r = Sqrt(e)"
COUNT = "z = Shape <start = -1> (x) k = Cast <to = 1> (z)"
BRANCHES = """then_branch = t () => (float[?,?] a) { a = Neg(x) },
    else_branch = e () => (float[?,?] b) { b = Softmax(x) }"""
FORMS = {
    "instance norm": (IMAGE, "y = InstanceNormalization(x, pair, pair)"),
    "group norm": (IMAGE, "y = GroupNormalization <num_groups = 2> (x, pair, pair)"),
    "layer norm": (ROWS, "z = Shape <start = 1> (x) o = Expand(half, z) y = LayerNormalization(x, o)"),
    "mean and variance": (IMAGE, "y = MeanVarianceNormalization(x)"),
    "norm written out": (ROWS, f"{CENTRED} y = Div(c, r)"),
    "norm by its own count": (
        ROWS,
        f"{COUNT} t = ReduceSum(x, minus) a = Div(t, k) c = Sub(x, a) s = ReduceSumSquare(c, minus) v = Div(s, k)"
        " e = Add(v, half) r = Sqrt(e) y = Div(c, r)",
    ),
    "unit length": (ROWS, "y = LpNormalization(x)"),
    "batch norm": (IMAGE, "a = Abs(pair) y = BatchNormalization(x, pair, pair, pair, a)"),
    "softmax": (ROWS, "y = Softmax(x)"),
    "log softmax": (ROWS, "y = LogSoftmax(x)"),
    "hardmax": (ROWS, "y = Hardmax(x)"),
    "log sum exp": (ROWS, "y = ReduceLogSumExp(x, minus)"),
    "sums": (ROWS, "y = ReduceL2(x, minus) y2 = ReduceProd(x, minus)"),
    "extremes": (ROWS, "y = ReduceMin(x, minus) y2 = ArgMax <axis = 1, select_last_index = 1> (x)"),
    "integer mean": ("int32[m,n] x", "y = ReduceMean(x, minus)"),
    "global pools": (IMAGE, "y = GlobalAveragePool(x) y2 = GlobalMaxPool(x)"),
    "running sum": (IMAGE, "y = CumSum <reverse = 1, exclusive = 1> (x, axis)"),
    "top k": (ROWS, "y, y2 = TopK(x, two)"),
    "top half": (ROWS, "z = Shape <start = 1> (x) h = Div(z, two) y, y2 = TopK <largest = 0> (x, h)"),
    "attention": (ROWS, "t = Transpose(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x)"),
    "gemm": ("float[n,m] x, float[m] c", "y = Gemm <transA = 1> (x, x, c)"),
    "einsum": ("float[m,n] x, float[n,3] b", 'y = Einsum <equation = "ij,jk->ki"> (x, b)'),
    "broadcast": ("float[n,1] x, float[m] b", "a = Add(x, b) y = Trilu(a)"),
    "quotient": ("int32[n] x", "a = Abs(x) o = Constant <value = int32 {2}> () d = Add(a, o) y = Div(x, d)"),
    "quantize": (ROWS, "k, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(k, s, z)"),
    "determinant": ("float[n,2,2] x", "y = Det(x)"),
    "convolution": (IMAGE, "y = Conv <pads = [1, 1, 1, 1]> (x, w)"),
    "same convolution": (IMAGE, 'y = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, w)'),
    "transposed convolution": (IMAGE, "y = ConvTranspose <strides = [2, 2]> (x, w)"),
    "max pool": (IMAGE, "y = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (x)"),
    "average pool": (IMAGE, "y = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x)"),
    "blocks": ("float[1,4,m,n] x", "y = DepthToSpace <blocksize = 2> (x)"),
    "frames": ("float[m,n,1] x", "y = STFT(x, unit, frame)"),
    "nearest": (IMAGE, 'y = Resize(x, "", scales)'),
    "linear": (IMAGE, 'y = Resize <mode = "linear"> (x, "", scales)'),
    "concat": ("float[2,n] x, float[2,m] b", "y = Concat <axis = 1> (x, b, x)"),
    "slice": (ROWS, "y = Slice(x, minus, one, one, minus) y2 = Slice(x, one, minus, one)"),
    "split": (ROWS, "y, y2 = Split <axis = 1, num_outputs = 2> (x)"),
    "constant pad": (IMAGE, "y = Pad(x, pads, half)"),
    "reflecting pad": (IMAGE, 'y = Pad <mode = "reflect"> (x, pads)'),
    "tile": (ROWS, "t = Concat <axis = 0> (one, two) y = Tile(x, t)"),
    "expand": ("float[n,1] x, float[m] b", "z = Shape(b) y = Expand(x, z) y2 = ConstantOfShape(z)"),
    "range": ("float[n] x", "z = Size(x) y = Range(z, unit, back)"),
    "reshape": (IMAGE, "f = Flatten <axis = 2> (x) u = Unsqueeze(f, one) s = Squeeze(u, one) y = Reshape(s, minus)"),
    "gather": ("float[m,n] x, int64[m,2] i", "y = Gather <axis = 1> (x, i) y2 = GatherElements <axis = 1> (x, i)"),
    "gather nd": ("float[n,n,2] x, int64[m,2] i", "y = GatherND(x, i)"),
    "scatter": ("float[n,2] x, int64[m,2] i, float[m,2] u", 'y = ScatterElements <reduction = "add"> (x, i, u)'),
    "scatter nd": ("float[n,m] x, int64[m,1] i, float[m,m] u", 'y = ScatterND <reduction = "add"> (x, i, u)'),
    "one hot": ("float[n] x, int64[m] i", "z = Size(x) y = OneHot(i, z, pair)"),
    "lstm": ("float[n,2,3] x", 'y, y2 = LSTM <hidden_size = 2, direction = "bidirectional"> (x, gates, state)'),
    "gru": ("float[n,m,3] x", "y, y2 = GRU <hidden_size = 2> (x, gru, gru_state)"),
    "branch": (ROWS, f"z = Shape <start = 1> (x) d = Div(z, two) c = Less(two, d) r = If(c) <{BRANCHES}> y = Neg(r)"),
    "mask": (ROWS, "k = Greater(x, half) i = NonZero(k) t = Transpose(i) y = GatherND(x, t)"),
    "compress": (ROWS, "k = Greater(x, half) f = Reshape(k, minus) y = Compress(x, f)"),
    "unique": ("float[n] x", "f = Round(x) y, y2, y3, y4 = Unique(f)"),
    "suppression": ("float[1,n,4] x, float[1,2,n] s", "a = Abs(x) y = NonMaxSuppression(a, s, two, overlap)"),
}
VALUES = {"integer mean": ["x=-99..99"], "quotient": ["x=-99..99"], "one hot": ["i=-99..99"]}


def feeds_at(proto, sizes, rng):
    feeds = {}
    for name, spec in load(proto).input_specs.items():
        shape = [sizes.get(each, each) for each in spec.shape]
        made = rng.standard_normal(shape) if spec.dtype.kind == "f" else rng.integers(-sizes["n"], sizes["n"], shape)
        feeds[name] = made.astype(spec.dtype)
    return feeds


@pytest.mark.sampled(14)
@pytest.mark.parametrize("name", FORMS)
def test_a_bounded_model_is_right_on_the_simulator(name, out):
    proto, dims = ranged_model(*FORMS[name], CONSTANTS, 21 if name == "group norm" else 18, {"n": "3..9", "m": "3..5"})
    report = shared.fix(proto, out, dims=dims, values=VALUES.get(name, []))
    assert report.verdict == "pass", [(each.code, each.message, each.advice) for each in report.errors]
    model, original, rng = load(out), runner(proto), np.random.default_rng(0)
    samples = [feeds_at(proto, {"n": n, "m": m}, rng) for n, m in ((6, 4), (3, 3), (9, 5))]
    program = shared.warm_context(arch="gfx90a", timeout=300).harness().compile(model)
    for feeds in samples:
        run = program.run(interface.padded(model, feeds))
        assert run.failure is None
        expected = original(feeds)
        results = interface.cropped(model, [each.array() for each in run.outputs], len(expected))
        for got, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(got.reshape(wanted.shape), wanted, rtol=1e-3, atol=1e-4)


def test_the_table_reaches_every_handler():
    protos = (ranged_model(*each, "", 18, {})[0] for each in FORMS.values())
    reached = {HANDLERS.get(node.op_type) for proto in protos for node in proto.graph.node}
    reached |= {HANDLERS["Identity"], *vendor.HANDLERS.values()}  # the fused operators have a file of their own
    assert not {name for name, handler in HANDLERS.items() if handler not in reached}
