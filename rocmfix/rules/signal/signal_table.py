"""Windows and the mel matrix: tables that follow from a few numbers."""

import numpy as np
from onnx import helper

from rocmfix.graph.tensors import Array
from rocmfix.rules import Builder, Refusal, Rule, Site, Value, repair, unknown
from rocmfix.rules.signal._fourier import MISSING

MAX_ENTRIES = 1 << 22
_COSINE_TERMS = {"HannWindow": (0.5, -0.5), "HammingWindow": (25 / 46, -21 / 46), "BlackmanWindow": (0.42, -0.5, 0.08)}
_OPS = (*_COSINE_TERMS, "MelWeightMatrix")


def store_table(site: Site, b: Builder) -> Value:
    table = _window(site) if site.op_type in _COSINE_TERMS else _mel_matrix(site)
    return b.const(table, helper.tensor_dtype_to_np_dtype(site.attr("output_datatype")))


def _check_entries(entries: int) -> None:
    if not 1 <= entries <= MAX_ENTRIES:
        raise Refusal(f"the table would have {entries:,} entries, and rocmfix stores 1 to {MAX_ENTRIES:,}")


def _window(site: Site) -> Array:
    size = int(site.input(0).scalar)
    _check_entries(size)
    period = size if site.attr("periodic") else size - 1
    if not period:
        raise Refusal("ONNX does not define a symmetric window of one sample")
    # HammingWindow takes its two terms from attributes since opset 29.
    terms = _COSINE_TERMS[site.op_type] if site.attr("alpha") is None else (site.attr("alpha"), -site.attr("beta"))
    return np.asarray(np.cos(2 * np.pi / period * np.outer(np.arange(size), np.arange(len(terms)))) @ terms)


def _mel_matrix(site: Site) -> Array:
    bands, length, rate, lowest, highest = (float(site.input(position).scalar) for position in range(5))
    _check_entries((int(length) // 2 + 1) * max(int(bands), 0))
    bins = np.arange(int(length) // 2 + 1)[:, None]
    if rate <= 0 or min(lowest, highest) < 0:
        raise Refusal("its sample rate must be positive, and its edges not negative")
    # Even steps on the mel scale are even ratios of 700 + f. ONNX stops one step short of the upper edge.
    hertz = (700 + lowest) * ((700 + highest) / (700 + lowest)) ** (np.arange(bands + 2) / (bands + 2)) - 700
    edges = np.floor((length + 1) * hertz / rate)
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    rising, falling = (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
    return np.asarray(np.select([bins < peak, bins > peak], [rising, falling], 1).clip(min=0))


RULE = Rule(
    code="signal-table",
    title="MIGraphX has no window or mel-matrix operators",
    what="The parser stops at HannWindow, HammingWindow, BlackmanWindow or MelWeightMatrix as an unknown operator.",
    why="The operators are not implemented, although their results are constant in nearly every model.",
    releases="Every release up to ROCm 7.2.",
    at_export="Compute the table once and store it as a buffer of the module.",
    with_rocmfix="`freeze` and `fix` store the table as a constant. Its size must not depend on the input's values.",
    detect=unknown(*_OPS, message=MISSING),
    log_pattern=r"Unknown operator: (?:(?:Hann|Hamming|Blackman)Window|MelWeightMatrix)\b",
    repairs=(repair(_OPS, store_table, "store the table as a constant"),),
)
