"""Each family of handlers, on seeded forms, at every size."""

import numpy as np
import pytest

from rocmfix.rules import Refusal
from tests import shared
from tests.passes.bounding import assert_bounds, bound
from tests.shared import HAS_OLD_REFERENCE


def seeds(count):
    return pytest.mark.parametrize("rng", range(count), indirect=True)


@pytest.fixture
def rng(request):
    return np.random.default_rng(request.param)


def ints(name, numbers):
    return f"int64[{len(numbers)}] {name} = {{{', '.join(map(str, numbers))}}}"


def weights(name, *shape, dtype="float"):
    rng = np.random.default_rng(len(name) + sum(shape))
    numbers = rng.standard_normal(np.prod(shape)).round(2) if dtype == "float" else rng.integers(0, 9, np.prod(shape))
    return f"{dtype}[{','.join(map(str, shape))}] {name} = {{{', '.join(map(str, numbers))}}}"


def attributes(**given):
    spelled = (f'{k} = "{v}"' if isinstance(v, str) else f"{k} = {np.asarray(v).tolist()}" for k, v in given.items())
    return f"<{', '.join(spelled)}>" if given else ""


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


@pytest.mark.parametrize("op", ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"])
@seeds(3)
def test_reductions(op, rng):
    axes, dtype = rng.permutation(3)[: rng.integers(1, 4)] - pick(rng, 0, 3), pick(rng, "float", "float", "int32")
    dtype = dtype if op in ("Max", "Min", "Sum", "Mean") else "float"
    node = f"y = Reduce{op} {attributes(keepdims=rng.integers(2))} (x, axes)"
    assert_bounds(f"{dtype}[n,2,m] x", node, ints("axes", axes))


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        *((f"y = {op} <axis = {axis}> (x)", 18) for op in ("Softmax", "LogSoftmax", "Hardmax") for axis in (1, 2, -1)),
        *((f"y = {op} <axis = -2, keepdims = 0> (x)", 18) for op in ("ArgMax", "ArgMin")),
        ("e = Sub(x, x) l = Log(e) y = ArgMax <axis = 2, select_last_index = 1> (l)", 18),
        ("y = Softmax <axis = 1> (x)", 11),
        ("y = ReduceMean <axes = [2]> (x)", 11),
        ("a = Abs(x) y = ReduceLogSum(a)", 18),
        *((f"y = Global{kind}Pool(x)", 18) for kind in ("Average", "Max", "Lp")),
        ("y = LpNormalization <axis = 2> (x)", 18),
        ("y = InstanceNormalization(x, two, two)", 18),
        ("y = GroupNormalization <num_groups = 2> (x, two, two)", 21),
        ("y = MeanVarianceNormalization(x)", 18),
        ("t = Transpose <perm = [0, 3, 2, 1]> (x) y, y2 = LayerNormalization(t, two, two)", 18),
        ("s = Shape <start = 3> (x) o = ConstantOfShape <value = float[1] {2}> (s) y = LayerNormalization(x, o)", 18),
        ("a = Abs(x) y, y2, y3 = LayerNormalization <axis = 2> (x, x, a)", 18),
        ("a = Abs(two) y = BatchNormalization(x, two, two, two, a)", 18),
        ("y = CumSum <reverse = 1, exclusive = 1> (x, axis) y2 = CumSum(x, axis)", 18),
        ("y, y2 = TopK <axis = 2> (x, k) y3, y4 = TopK <axis = 3, largest = 0> (x, k)", 18),
        ("s = Shape <start = 2, end = 3> (x) h = Div(s, k) y, y2 = TopK <axis = 2> (x, h)", 18),
        ("y = Trilu <upper = 0> (x)", 18),
        ("q, y2, y3 = DynamicQuantizeLinear(x) y = DequantizeLinear(q, y2, y3)", 18),
        ("y = Mish(x) y2 = Gelu(x) y3 = Size(x)", 20),
    ],
)
def test_along_an_axis(body, opset):
    constants = f"{weights('two', 2)}, int64 axis = {{2}}, {ints('k', [2])}"
    assert_bounds("float[1,2,n,m] x", body, constants, opset=opset, n="2..9", m="2..5")


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[m,n] a, float[n,3] b", "y = MatMul(a, b)"),
        ("float[n] a, float[m,n,n] b", "y = MatMul(a, b) y2 = MatMul(b, a) y3 = MatMul(a, a)"),
        ("float[2,n,n] a, float[n,m] b", "s = Softmax(a) y = MatMul(s, b)"),
        ("float[n,2,2] a, float[m,2,2] b", "y = MatMul(a, b)"),
        ("float[n,m] a, float[m] c", "y = Gemm <transA = 1> (a, a, c) y2 = Gemm <transB = 1, alpha = 0.5> (a, a)"),
        ("float[2,m,n] a, float[n,3] b", 'y = Einsum <equation = "...ij,jk->...ki"> (a, b)'),
        ("float[m,n] a, float[n,n] b", 'y = Einsum <equation = "ij,jk"> (a, b) y2 = Einsum <equation = "ii->i"> (b)'),
        ("uint8[m,n] a, uint8[n,2] b", "z = Constant <value = uint8 {3}> () y = MatMulInteger(a, b, z, z)"),
        ("float[n,1] a, float[m] b, float[n] c", "y = Add(a, b) y2 = Mul(b, c) y3 = Max(a, b, c)"),
        ("int64[n] a", "o = Constant <value = int64 {100}> () b = Sub(a, o) y = Div(o, b) y2 = Mod(o, b)"),
    ],
)
def test_products_and_broadcasts(inputs, body):
    assert_bounds(inputs, body)


def window(rng, kernel):
    given = {"strides": rng.integers(1, 4, 2)}
    if (mode := pick(rng, "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")) == "NOTSET":
        return given | {"pads": rng.integers(0, np.tile(kernel, 2))}
    return {"auto_pad": mode, "strides": np.minimum(given["strides"], kernel)}


@seeds(24)
def test_convolutions(rng):
    op, kernel = pick(rng, "Conv", "Conv", "ConvTranspose", "ConvInteger"), rng.integers(1, 4, 2)
    given, dtype = window(rng, kernel), "uint8" if op == "ConvInteger" else "float"
    if "pads" in given:
        given["dilations"] = rng.integers(1, 3, 2)
    node = f"y = {op} {attributes(**given)} (x, w{', zero' * (op == 'ConvInteger')})"
    constants = f"{weights('w', 2, 2, *kernel, dtype=dtype)}, uint8 zero = {{1}}"
    assert_bounds(f"{dtype}[{pick(rng, '1,2,m,n', 'm,2,6,n')}] x", node, constants, n="5..12", m="5..7")


@seeds(45)
def test_pools(rng):
    op, kernel = pick(rng, "MaxPool", "AveragePool", "AveragePool", "LpPool"), rng.integers(2, 4, 2)
    given = window(rng, kernel)
    if "pads" in given and not HAS_OLD_REFERENCE:
        given["ceil_mode"] = rng.integers(2)
    # The old reference does not count the padding that `auto_pad` adds at the end.
    if op == "AveragePool" and not (HAS_OLD_REFERENCE and "auto_pad" in given):
        given["count_include_pad"] = rng.integers(2)
    node = f"y = {op} {attributes(kernel_shape=kernel, **given)} (x)"
    assert_bounds(f"float[{pick(rng, '1,2,m,n', '1,2,6,n')}] x", node, opset=19, n="3..12", m="3..6")


@seeds(40)
def test_resize(rng):
    how = pick(rng, "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    rounding = pick(rng, "floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    mode = pick(rng, "nearest", "nearest", "linear", "cubic")
    node = f"Resize {attributes(mode=mode, coordinate_transformation_mode=how, nearest_mode=rounding)}"
    scales = f"float[4] scales = {{1, 1, {pick(rng, 2, 0.5, 1.5)}, {pick(rng, 2, 3, 0.7)}}}"
    body = pick(
        rng,
        f'y = {node} (x, "", scales)',
        f'y = {node} (x, "", "", fixed)',
        f's = Shape(x) t = Add(s, more) y = {node} (x, "", "", t)',
    )
    constants = f"{scales}, {ints('fixed', [1, 1, 4, 7])}, {ints('more', [0, 0, 2, 3])}"
    assert_bounds("float[1,1,m,n] x", body, constants, m="2..5", n="2..9")


@pytest.mark.parametrize(
    ("how", "rounding"),
    [("asymmetric", "floor"), ("half_pixel", "round_prefer_floor"), ("half_pixel", "round_prefer_ceil")],
)
def test_a_resize_that_repeats_each_element_gathers_at_constant_places(how, rounding):
    node = f"Resize {attributes(mode='nearest', coordinate_transformation_mode=how, nearest_mode=rounding)}"
    model = assert_bounds("float[1,1,m,n] x", f'y = {node} (x, "", scales)', "float[4] scales = {1, 1, 3, 8}").model
    gathers = [each for each in model.nodes if each.op_type == "Gather" and not each.name.startswith("sizes")]
    assert [each.input[1] in model.stored for each in gathers] == [True, True]


@seeds(30)
def test_slices(rng):
    step, far = pick(rng, 1, 1, 2, 3, -1, -2), 2**62
    start, end = (pick(rng, 0, 1, 3, -1, -2, -4, far, -far) for _ in range(2))
    constants = ", ".join(map(ints, "setad", ([start], [end], [step], [-1], [2])))
    bounds = pick(rng, "s, e", "half, e", "s, half", "i, e", "half, i")
    body = f"z = Shape <start = 1> (x) half = Div(z, d) y = Slice(x, {bounds}, a, t)"
    values = {"i": lambda rng, shape, _n: rng.integers(-11, 11, shape)}
    assert_bounds("float[2,n] x, int64[1] i", body, constants, values=values)


@seeds(16)
def test_pads(rng):
    mode = pick(rng, "constant", "constant", "edge", "reflect", "wrap")
    constants = f"{ints('p', rng.integers(-(mode == 'constant'), 3, 4))}, float v = {{1.5}}, {ints('four', [4])}"
    to_multiple = "s = Shape(x) r = Mod(s, four) z = Sub(s, s) q = Concat <axis = 0> (r, z)"
    body = f'{to_multiple} y = Pad <mode = "{mode}"> (x, {pick(rng, "p", "p", "q")}, v)'
    assert_bounds("float[m,n] x", body, constants, opset=19, m="4..6", n="4..9")


@seeds(30)
def test_reshapes(rng):
    factors = ["n", "m", "two", "three"]
    order, cuts = rng.permutation(factors), sorted(rng.permutation(3)[: rng.integers(3)] + 1)
    body, parts = "n = Shape <start = 0, end = 1> (a) m = Shape <start = 1> (a) ", []
    for at, group in enumerate(np.split(order, cuts)):
        body += f"f{at} = Concat <axis = 0> ({', '.join(group)}) p{at} = ReduceProd(f{at}) "
        parts.append(f"p{at}")
    parts[rng.integers(len(parts))] = "rest"
    body += f"to = Concat <axis = 0> ({', '.join(parts)}) y = Reshape(x, to) s = Shape(x) y2 = Reshape(y, s) "
    body += f"y3 = Flatten <axis = {rng.integers(-4, 5)}> (x)"
    inputs = f"float[n,m] a, float[{','.join(rng.permutation(['n', 'm', '2', '3']))}] x"
    assert_bounds(inputs, body, ", ".join(map(ints, ("two", "three", "rest"), ([2], [3], [-1]))), n="1..5", m="1..3")


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[2,n] a, float[2,3] b, float[2,m] c", "y = Concat <axis = 1> (b, a, b, c, a)"),
        ("bool[n,2] a, bool[m,2] b", "y = Concat <axis = 0> (a, b) y2 = Concat <axis = -1> (a, b)"),
        ("float[n,m] a", "y, y2 = Split <num_outputs = 2> (a)"),
        ("float[n] a", "s = Shape(a) r = Sub(s, one) t = Concat <axis = 0> (r, one) y, y2 = Split(a, t)"),
        ("float[m,n] a", "s = Shape(a) y = Tile(a, s) t = Concat <axis = 0> (one, two) y2 = Tile(a, t)"),
        ("float[n,1] a, float[m] b", "s = Shape(b) y = Expand(a, s) y2 = ConstantOfShape(s)"),
        ("float[n] a", "s = Size(a) h = Div(s, three) y = Range(h, s, three) y2 = Range(s, h, back)"),
        ("float[n] a", "s = Size(a) f = Cast <to = 1> (s) r = Sqrt(f) y = Div(a, r) y2 = Range(r, f, half)"),
        ("float[1,n,1] a", "y = Squeeze(a, minus) y2 = Unsqueeze(a, minus) y3 = Transpose <perm = [1, 2, 0]> (a)"),
        ("float[n] a", "t = Concat <axis = 0> (minus, two) y = Reshape(a, t)"),
        ("float[1,4,m,n] a", "y = DepthToSpace <blocksize = 2> (a) y2 = SpaceToDepth <blocksize = 2> (a)"),
        ("float[m,n] a", "y = Gather <axis = 1> (a, back) y2 = Gather <axis = 1> (a, two)"),
        ("float[m,n] a, int64[m,2] i", "y = Gather <axis = 1> (a, i) y2 = GatherElements <axis = 1> (a, i)"),
        ("float[m,n] a, int64[m,1] i", "y = GatherND <batch_dims = 1> (a, i)"),
        ("float[n,n,2] a, int64[m,2] i", "y = GatherND(a, i)"),
        ("float[n,2] a, int64[m,2] i, float[m,2] u", 'y = ScatterElements <reduction = "add"> (a, i, u)'),
        ("float[n,m] a, int64[m,1] i, float[m,m] u", 'y = ScatterND <reduction = "add"> (a, i, u)'),
        ("float[n] a, int64[m] i", "s = Size(a) v = Concat <axis = 0> (one, two) y = OneHot(i, s, v)"),
    ],
)
def test_moving_and_indexing(inputs, body):
    constants = ", ".join(map(ints, ("one", "two", "minus"), ([1], [2], [-1])))
    constants += ", int64 three = {3}, int64 back = {-1}, float half = {0.5}"
    at = int(inputs.startswith("float[m"))
    assert_bounds(inputs, body, constants, values={"i": lambda rng, shape, *n: rng.integers(-n[at], n[at], shape)})


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_recurrent(op, gates, direction):
    ways, outputs = 1 + (direction == "bidirectional"), "y, y2, y3" if op == "LSTM" else "y, y2"
    node = f'{op} <hidden_size = 2, direction = "{direction}">'
    body = f'{outputs} = {node} (x, w, r, "", "", h) y4 = {node} (x, w, r, "", lengths)'
    constants = f"{weights('w', ways, 2 * gates, 3)}, {weights('r', ways, 2 * gates, 2)}"
    values = {"lengths": lambda rng, shape, n, _m: rng.integers(1, n + 1, shape)}
    assert_bounds(f"float[n,m,3] x, float[{ways},m,2] h, int32[m] lengths", body, constants, values=values, m="1..2")


def test_a_quantized_lstm():
    zeros = "float[1] s = {0.01}, int8[1] z = {0}"
    w, r = (", ".join(str(each % 7 - 3) for each in range(count)) for count in (24, 16))
    body = """y, y2 = com.microsoft.DynamicQuantizeLSTM <hidden_size = 2> (x, w, r, "", "", "", "", "", s, z, s, z)"""
    assert_bounds("float[n,1,3] x", body, f"int8[1,3,8] w = {{{w}}}, int8[1,2,8] r = {{{r}}}, {zeros}")


@pytest.mark.parametrize("frame", ["w", '"", length'])
@pytest.mark.parametrize(("step", "onesided"), [(1, 0), (3, 1)])
def test_short_time_transforms(frame, step, onesided):
    constants = f"int64 step = {{{step}}}, int64 length = {{4}}, {weights('w', 4)}"
    assert_bounds("float[m,n,1] x", f"y = STFT <onesided = {onesided}> (x, step, {frame})", constants, n="1..14")


@pytest.mark.parametrize("condition", ["c = Identity(flag)", "s = Size(x) c = Less(s, four)", "c = Less(four, four)"])
@pytest.mark.parametrize("other", ["Softmax(x)", "Concat <axis = 0> (x, x)", "Identity(x)"])
def test_if(condition, other):
    branches = (
        f"then_branch = t () => (float[?] a) {{ a = Neg(x) }}, else_branch = e () => (float[?] b) {{ b = {other} }}"
    )
    assert_bounds("float[n] x, bool flag", f"{condition} r = If(c) <{branches}> y = Softmax(r)", "int64 four = {4}")


@pytest.mark.parametrize(
    "body",
    [
        "y = NonZero(r)",
        "i = NonZero(r) t = Transpose(i) v = GatherND(x, t) y = Softmax(v) y2 = ScatterND(x, t, y)",
        "s = ReduceSum <keepdims = 0> (r, one) k = Greater(s, half) y = Compress <axis = 0> (x, k)",
        "k = Greater(x, half) f = Reshape(k, minus) y = Compress(x, f)",
        "f = Round(x) y, y2, y3, y4 = Unique(f)",
        "f = Round(x) y, y2, y3, y4 = Unique <sorted = 0> (f)",
        "s = ReduceSum <keepdims = 0> (r) y = Range(half, s, half)",
        "s = ReduceSum <keepdims = 0> (r) l = Cast <to = 7> (s) a = Range(zero, l, unit) u = Unsqueeze(l, minus)"
        " z = Concat <axis = 0> (one, u) o = ConstantOfShape <value = int64[1] {2}> (z) y = Add(o, a)",
    ],
)
def test_sizes_that_data_decides(body):
    constants = (
        f"{ints('one', [1])}, {ints('minus', [-1])}, float half = {{0.5}}, int64 zero = {{0}}, int64 unit = {{1}}"
    )
    assert_bounds("float[n,3] x", f"r = Relu(x) {body}", constants, max_length=80)


@seeds(8)
def test_non_maximum_suppression(rng):
    given = pick(rng, "most", "most, overlap", "most, overlap, least")
    body = f"a = Abs(b) y = NonMaxSuppression <center_point_box = {rng.integers(2)}> (a, s, {given})"
    constants = f"{ints('most', [pick(rng, 2, 4, 2**62)])}, float[1] overlap = {{0.2}}, float[1] least = {{-0.3}}"
    assert_bounds("float[2,n,4] b, float[2,3,n] s", body, constants, n="1..12")


@pytest.mark.parametrize(
    ("inputs", "body", "reason"),
    [
        ("float[1,n,1] x", "[it] y = DFT(x)", "axis 1 of 'x' varies, and rocmfix cannot pad this operator"),
        ("float[1,1,n] x", "[it] y, y2 = MaxPool <kernel_shape = [1]> (x)", "axis 2 of 'x' varies, and its indices"),
        ("float[n,2] x", "[it] y = Squeeze(x)", "start the range at 2"),
        ("int64[1] x", "[it] y = ConstantOfShape(x)", "pass --max-length"),
    ],
)
def test_what_cannot_be_bounded_is_refused_with_the_node_the_axis_and_the_reason(inputs, body, reason):
    with pytest.raises(Refusal, match=reason) as refusal:
        bound(inputs, body)
    assert refusal.value.node.name == "it"


@pytest.mark.parametrize("op", ["GreaterOrEqual", "LessOrEqual"])
def test_an_operator_that_onnx_cannot_infer_is_not_given_the_samples_shape(op, tmp_path):
    body = f"c = {op}(x, z) y = Where(c, x, z)"
    model = shared.text_model(f"g (float[n,1] x, float[3] z) => (float[n,3] y) {{ {body} }}", 15)
    report = shared.freeze(model, tmp_path / "out.onnx", dims={"n": "1..9"})
    assert report.verdict == "pass" and "n=9" in report.notes[0]


def test_a_loop_whose_trips_data_decides_is_not_given_the_samples_shape():
    loop = """y, z = Loop(count, go, s) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w, float[2] o) {
        d = Identity(c)  w = Neg(v)  o = Abs(v) }>"""
    ends = "(float[n] x, int64 count, float[2] s) => (float[n] r, float[2] y, float[?,2] z)"
    model = shared.text_model(f"g {ends} <bool go = {{1}}> {{ r = Neg(x) {loop} }}")
    (finding,) = shared.check(model, dims={"n": "1..4"}).errors
    assert (finding.code, finding.node.op_type) == ("cannot-bound", "Loop") and "how often" in finding.message
