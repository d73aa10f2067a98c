"""The transforms are held against NumPy's, since ONNX Runtime's are coarse where the length is no power of two."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

from rocmfix.rules.builder import Refusal
from rocmfix.rules.signal import dft, signal_table, stft
from tests.rules import imaging_support as support
from tests.rules.harness import assert_repairs
from tests.rules.imaging_support import assert_gives, explained_by, ints, pick
from tests.shared import Const, node_model, normal

(DFT,), (STFT,), (TABLE,) = dft.RULE.repairs, stft.RULE.repairs, signal_table.RULE.repairs


def scalar(value):
    return None if value is None else Const(value, np.int64)


def as_complex(x):
    return x[..., 0].astype(complex) + (1j * x[..., 1] if x.shape[-1] == 2 else 0)


def as_pairs(z, dtype=np.float32):
    return np.stack([z.real, z.imag] if np.iscomplexobj(z) else [z], axis=-1).astype(dtype)


def check_dft(x, axis, length, inverse, onesided, opset=20):
    inputs, attributes = ([scalar(length), scalar(axis)], {}) if opset == 20 else ([scalar(length)], {"axis": axis})
    model = node_model("DFT", x, *inputs, opset=opset, inverse=inverse, onesided=onesided, **attributes)
    function = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]][inverse][onesided]
    signal = as_complex(x).real if function is np.fft.rfft else as_complex(x)
    return assert_gives(DFT, *model, as_pairs(function(signal, length, axis % x.ndim), x.dtype))


@given(st.data())
def test_dft(data):
    inverse, onesided = pick(data, 0, 1), pick(data, 0, 1)
    shape = ints(data, 2, 7, ints(data, 2, 3))
    x = normal(*shape, 1 + inverse if onesided else pick(data, 1, 2), dtype=pick(data, np.float32, np.float64))
    check_dft(x, pick(data, 1, -2, 0), pick(data, None, 5, 8, 1), inverse, onesided, pick(data, 20, 17))


@pytest.mark.parametrize(
    ("samples", "parts", "length", "inverse", "onesided"),
    [(1024, 1, None, 0, 1), (900, 2, 1000, 1, 0), (513, 2, None, 1, 1), (401, 2, None, 0, 0), (2 * 409, 1, None, 0, 0)],
)
def test_long_transforms_are_factored(samples, parts, length, inverse, onesided):
    assert support.constant_bytes(check_dft(normal(1, samples, parts), 1, length, inverse, onesided)) < 200_000


@given(st.data())
def test_stft(data):
    length, step = pick(data, 8, 5, 16, 640), ints(data, 1, 9) * pick(data, 1, 90)
    parts, onesided = pick(data, (1, 1), (1, 0), (2, 0))
    x, window = normal(2, length + 2 * step + ints(data, 0, step), parts), normal(length, seed=1)
    given_window = pick(data, Const(window), window, None)
    given_length = length if given_window is None else pick(data, length, None)
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), length, axis=1)[:, ::step]
    spectrum = np.fft.fft(frames if given_window is None else frames * window)
    model = node_model("STFT", x, scalar(step), given_window, scalar(given_length), onesided=onesided)
    assert_gives(STFT, *model, as_pairs(spectrum[..., : length // 2 + 1] if onesided else spectrum))


def test_agreement_with_the_reference():
    assert_repairs(DFT, *node_model("DFT", normal(2, 16, 2), inverse=1))
    assert_repairs(STFT, *node_model("STFT", normal(1, 40, 1), scalar(4), Const(normal(8))))


@pytest.mark.parametrize(("rate", "length", "step"), [(16_000, 400, 160), (22_050, 1024, 256), (44_100, 4096, 441)])
def test_30_seconds_stay_small(rate, length, step):
    proto, _ = node_model("STFT", np.empty((1, 30 * rate, 1), np.float32), scalar(step), Const(normal(length)))
    fixed, drafted = support.drafted_without_running(STFT, proto)
    assert support.constant_bytes(drafted) < 1_000_000 and len(drafted.nodes) < 50
    assert support.operations(fixed) < 1000 * length * (30 * rate // step)


@given(st.data())
def test_windows(data):
    op_type, kind = pick(data, "HannWindow", "HammingWindow", "BlackmanWindow"), pick(data, "FLOAT", "DOUBLE")
    attributes = {"periodic": pick(data, 1, 0), "output_datatype": getattr(TensorProto, kind)}
    assert_repairs(TABLE, *node_model(op_type, scalar(ints(data, 2, 40)), **attributes))


@given(st.data())
def test_mel_matrix(data):
    rate = pick(data, 8192, 16_000, 44_100)
    sizes = map(scalar, (pick(data, 8, 23, 80), pick(data, 16, 400, 1024), rate))
    edges = Const(pick(data, 0, 20, 300), np.float32), Const(rate / pick(data, 2, 3), np.float32)
    assert_repairs(TABLE, *node_model("MelWeightMatrix", *sizes, *edges))


@pytest.mark.parametrize(
    ("model", "code"),
    [
        (node_model("DFT", normal(1, 4, 1)), "dft"),
        (node_model("STFT", normal(1, 8, 1), scalar(2), None, scalar(4)), "stft"),
        (node_model("HannWindow", scalar(4)), "signal-table"),
    ],
)
def test_detection(model, code):
    assert explained_by(*model) == code


@pytest.mark.parametrize(
    ("repair", "model", "reason"),
    [
        (DFT, node_model("DFT", normal(1, 4, 1), np.int64(4)), "--pin"),
        (DFT, node_model("DFT", normal(1, 4, 1), scalar(1 << 30)), "points"),
        (STFT, node_model("STFT", normal(1, 8, 1), np.int64(2), None, scalar(4)), "--pin"),
        (TABLE, node_model("HannWindow", np.int64(4)), "--pin"),
        (TABLE, node_model("HannWindow", scalar(1 << 40)), "would add .* MB"),
    ],
)
def test_refusals(repair, model, reason):
    with pytest.raises(Refusal, match=reason):
        support.drafted_without_running(repair, model[0])
