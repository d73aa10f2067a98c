"""ONNX Runtime's fused operators, bounded, against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fixtures.genai_decoder import genai_decoder
from rocmfix.graph.load import load
from rocmfix.passes.bound import interface
from rocmfix.rules import Refusal
from tests.packages.support import deployed
from tests.passes.bounding import assert_bounds, bound, runner
from tests.shared import HAS_OLD_REFERENCE, needs_new_reference

FLAG = st.integers(0, 1)
PAST = "float[b,2,p,16] past_k, float[b,2,p,16] past_v"
LENGTHS = """
    one = Constant<value = int64[1] {1}>()
    sum = ReduceSum<keepdims = 0>(mask, one)
    less = Sub(sum, one)
    last = Cast<to = 6>(less)
    length = Shape<start = 1>(mask)
    total = Cast<to = 6>(length)
"""


def attributes(**given):
    return ", ".join(f"{name} = {value}" for name, value in given.items())


def mostly_ones(rng, shape, *_point):
    """The older ONNX Runtime tests no length, and gives other numbers in a row's padding."""
    return rng.random(shape) < (1 if HAS_OLD_REFERENCE else rng.choice([0.7, 1]))


def below(limit):
    return lambda rng, shape, *_point: rng.integers(0, limit, shape)


def grouped(operands, **given):
    form = attributes(num_heads=4, kv_num_heads=2, **given)
    return f"{LENGTHS} y, y_k, y_v = com.microsoft.GroupQueryAttention<{form}>({operands})"


@given(st.booleans(), st.sampled_from(["none", "own", "given"]), FLAG, st.sampled_from([-1, 2]), st.data())
def test_grouped_attention(is_packed, rotation, interleaved, window, data):
    qkv = {"q": 128} if is_packed else {"q": 64, "k": 32, "v": 32}
    inputs = [*(f"float[b,s,{width}] {name}" for name, width in qkv.items()), PAST, "int64[b,t] mask"]
    operands = [*[*qkv, '""', '""'][:3], "past_k", "past_v", "last", "total"]
    optional = {
        "float[9,8] cos": rotation != "none",
        "float[9,8] sin": rotation != "none",
        "int64[b,s] ids": rotation == "given",
        data.draw(st.sampled_from(["float[1,4,s,t] bias", "float[b,1,s,t] bias"])): data.draw(st.booleans()),
        "float[4] sink": data.draw(st.booleans()),
    }
    inputs += [each for each, is_given in optional.items() if is_given]
    operands += [each.split()[1] if is_given else '""' for each, is_given in optional.items()]
    body = grouped(
        ", ".join(operands).rstrip('", '),
        do_rotary=int(rotation != "none"),
        rotary_interleaved=interleaved,
        local_window_size=-1 if HAS_OLD_REFERENCE else window,  # its window is one longer
        softcap=data.draw(st.sampled_from([0.0, 1.5])),
        scale=data.draw(st.sampled_from([0.0, 0.4])),
        smooth_softmax=data.draw(FLAG),
    )
    sizes = data.draw(st.sampled_from([{"b": "1..2", "s": "1..3"}, {"b": "2", "s": "1"}, {"b": "1", "s": "1..3"}]))
    values = {"mask": mostly_ones, "ids": below(6)}
    rewritten = assert_bounds(", ".join(inputs), body, values=values, p="0..6", **sizes)
    assert rewritten.caches == {"y_k": "past_k", "y_v": "past_v"}


PACKED = 'q, "", "", past_k, past_v, last, total'


def test_grouped_attention_that_rotates_part_of_each_head():
    inputs = "float[1,s,256] q, float[1,2,p,32] past_k, float[1,2,p,32] past_v, int64[1,t] mask, float[9,8] table"
    body = grouped(f"{PACKED}, table, table", do_rotary=1)
    assert_bounds(inputs, body, values={"mask": mostly_ones}, s="1..3", p="0..6")


def test_grouped_attention_without_a_past():
    body = grouped('q, "", "", "", "", last, total')
    assert_bounds("float[m,n,128] q, int64[m,n] mask", body, values={"mask": mostly_ones})


@needs_new_reference("does not refuse a mask that is too short")
def test_grouped_attention_that_fills_a_fixed_cache():
    inputs = "float[1,s,128] q, float[1,2,7,16] past_k, float[1,2,7,16] past_v, int64[1,t] mask"
    assert_bounds(inputs, grouped(PACKED), values={"mask": mostly_ones}, s="1..3", t="1..7")


@pytest.mark.parametrize(
    ("operands", "given", "words"),
    [
        (PACKED, {"k_quant_type": '"PER_TENSOR"'}, "a quantized cache"),
        (PACKED, {"sliding_window_cache": 1}, "drops old positions"),
        (PACKED + ', ""' * 9 + ", last", {}, "query lengths"),
    ],
)
def test_other_grouped_attention_is_refused(operands, given, words):
    with pytest.raises(Refusal, match=words):
        bound(f"float[b,s,128] q, {PAST}, int64[b,t] mask", grouped(operands, **given), b="1", s="1..3", p="0..6")


@pytest.mark.parametrize(("mask", "is_valid"), [([1, 0, 1], True), ([0, 1, 0], False), ([1, 3, 1], False)])
def test_lengths_that_the_original_refuses_are_flagged(mask, is_valid):
    inputs = f"float[b,s,128] q, {PAST}, int64[b,t] mask"
    model = bound(inputs, grouped(PACKED), b="1..2", s="1..3", p="0..6")[2].model
    cache = np.ones((1, 2, 1, 16), np.float32)
    feeds = {"q": np.ones((1, 2, 128), np.float32), "past_k": cache, "past_v": cache, "mask": np.array([mask])}
    outputs = runner(model.proto)(interface.padded(model, feeds))
    assert (interface.cropped(model, outputs, 3) is not None) == is_valid


def lengths(rng, shape, *_point):
    """The older ONNX Runtime rounds away the scores of a row that sees nothing."""
    return rng.integers(1 if HAS_OLD_REFERENCE else 0, 4, shape)


MASKS = {"int32[b] mask": lengths, "int32[b,t] mask": mostly_ones, "int32[b,s,t] mask": mostly_ones}


@given(st.sampled_from([None, *MASKS]), st.booleans(), st.booleans(), FLAG)
def test_multi_head_attention_with_a_past(mask, has_bias, has_scores, unidirectional):
    optional = ["float[96] bias" if has_bias else None, mask, "float[b,1,s,t] scores" if has_scores else None]
    inputs = ", ".join(["float[b,s,32] q, float[b,s,32] k, float[b,s,32] v", PAST, *filter(None, optional)])
    operands = ", ".join(each.split()[1] if each else '""' for each in optional)
    form = attributes(num_heads=2, unidirectional=unidirectional)
    body = f"y, y_k, y_v = com.microsoft.MultiHeadAttention<{form}>(q, k, v, {operands}, past_k, past_v)"
    rewritten = assert_bounds(inputs, body, values={"mask": MASKS.get(mask)}, b="1..2", s="1..3", p="0..6")
    assert rewritten.caches == {"y_k": "past_k", "y_v": "past_v"}


@pytest.mark.parametrize("keys", ["float[2,m,8]", "float[2,2,m,4]"])
def test_multi_head_attention_across(keys):
    body = 'y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v, "", mask)'
    assert_bounds(f"float[2,n,8] q, {keys} k, {keys} v, int32[2,m] mask", body)


@given(st.sampled_from(list(MASKS)), FLAG)
def test_attention_with_a_past(mask, unidirectional):
    inputs = f"float[b,s,5] x, float[5,12] w, float[12] bias, {mask}, float[2,b,2,p,2] past"
    form = attributes(num_heads=2, unidirectional=unidirectional)
    body = f"y, y_cache = com.microsoft.Attention<{form}>(x, w, bias, mask, past)"
    rewritten = assert_bounds(inputs, body, values={"mask": MASKS[mask]}, b="1..2", s="1..3", p="0..6")
    assert rewritten.caches == {"y_cache": "past"}


@given(st.sampled_from(["m,n,16", "m,2,n,8"]), FLAG, st.sampled_from([2, 4]), st.sampled_from(["1", "m,n", "opset"]))
def test_rotary_embedding(shape, interleaved, half, positions):
    form = attributes(interleaved=interleaved, rotary_embedding_dim=2 * half, num_heads=2)
    inputs = f"float[{shape}] x, float[12,{half}] cos, float[12,{half}] sin"
    if positions == "opset":
        body = f"y = RotaryEmbedding<{form}>(x, cos, sin, ids)"
        assert_bounds(f"{inputs}, int64[m,n] ids", body, values={"ids": below(12)}, opset=23)
    else:
        body = f"y = com.microsoft.RotaryEmbedding<{form}>(x, ids, cos, sin)"
        assert_bounds(f"{inputs}, int64[{positions}] ids", body, values={"ids": below(4)})


@pytest.mark.parametrize("op_type", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
@pytest.mark.parametrize("skip", ["m,n,4", "1,n,4", "n,4"])
def test_skip_normalization(op_type, skip):
    body = f'y, "", "", y_sum = com.microsoft.{op_type}<epsilon = 0.001>(x, skip, gain, bias)'
    assert_bounds(f"float[m,n,4] x, float[{skip}] skip, float[4] gain, float[4] bias", body)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[m,n,4] x, float[4] bias", "y = com.microsoft.BiasGelu(x, bias)"),
        ("float[2,n,m] x, float[2,3,m] w", "y = com.microsoft.FusedMatMul<transB = 1, alpha = 0.5>(x, w)"),
        (
            "float[m,n,16] x, uint8[3,1,8] w, float[3,1] scales",
            "y = com.microsoft.MatMulNBits<K = 16, N = 3, bits = 4, block_size = 16>(x, w, scales)",
        ),
        (
            "int32[m,n] ids, float[2,4] words, float[9,4] places, float[4] gain, int32[m,n] mask",
            'y, y_lengths = com.microsoft.EmbedLayerNormalization(ids, "", words, places, "", gain, gain, mask)',
        ),
    ],
)
def test_other_fused_operators(inputs, body):
    assert_bounds(inputs, body)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("past", ["4", "0..8"])
def test_a_four_bit_decoder_is_one_program_with_packed_weights(past, tmp_path):
    dims = {"batch_size": "1", "sequence_length": "1", "past_sequence_length": past}
    report = deployed(genai_decoder(four_bit=True, layers=1), tmp_path / "package", dims=dims)
    assert {each.migraphx_share for each in report.profiles} == {1}
    program = load(next(tmp_path.glob("package/*.migraphx.onnx")))
    assert sum(node.op_type == "DequantizeLinear" for node in program.nodes) == 6
