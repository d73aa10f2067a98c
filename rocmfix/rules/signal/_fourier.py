"""Fourier transforms from MatMul, factored so that no matrix grows with the square of a long signal.

A signal is [..., length, parts]: one part for real values, two for complex ones. Leading sizes are never asked for.
"""

import math

import numpy as np

from rocmfix.graph.tensors import Array
from rocmfix.rules import Builder, Refusal, Value

FORWARD, INVERSE = -1, 1
MAX_MATRIX_ENTRIES = 300_000
"""1.2 MB, which holds the one-sided transform of 512 real samples."""
MAX_LENGTH = 1 << 20
MISSING = "MIGraphX has no {op}, nor any other of ONNX's signal operators."


def check_signal(x: Value, length: int) -> None:
    if x.dim(-1) not in (1, 2):
        raise Refusal("the last axis must have size 1 (real) or 2 (complex)")
    if not 1 <= length <= MAX_LENGTH:
        raise Refusal(f"the transform has {length:,} points, and rocmfix writes out 1 to {MAX_LENGTH:,}")


def fits_one_matrix(samples: int, parts: int, bins: int) -> bool:
    return samples * parts * bins * 2 <= MAX_MATRIX_ENTRIES


def matrix(samples: int, parts: int, length: int, bins: int, sign: int) -> Array:
    """[samples, parts, bins, 2]: what each input number adds to each output number."""
    turns = _roots(np.outer(np.arange(samples), np.arange(bins)), length, sign)
    return _as_pairs(np.stack([turns, 1j * turns][:parts], axis=1))


def fitted(b: Builder, x: Value, length: int) -> Value:
    """Cut or zero-padded to that many samples."""
    missing = length - x.dim(-2)
    if missing > 0:
        return b.Pad(x, pads=[0] * (2 * x.rank - 2) + [missing, 0])
    return b.slice(x, -2, 0, length) if missing else x


def regrouped(b: Builder, x: Value, axes: int, sizes: list[int]) -> Value:
    """Reshape the last axes only."""
    return b.Reshape(x, [0] * (x.rank - axes) + sizes)


def transform(b: Builder, x: Value, length: int, bins: int, sign: int) -> Value:
    """The first bins of the unscaled transform of x, cut or zero-padded to that length."""
    samples, parts = min(x.dim(-2), length), x.dim(-1)
    if fits_one_matrix(samples, parts, bins):
        rows = regrouped(b, fitted(b, x, samples), 2, [samples * parts])
        return regrouped(b, rows @ matrix(samples, parts, length, bins, sign).reshape(-1, 2 * bins), 1, [bins, 2])
    x = fitted(b, x, length)
    factor = next(each for each in range(math.isqrt(length), 0, -1) if length % each == 0)
    y = _by_factors(b, x, factor, length // factor, sign) if factor > 1 else _by_chirp(b, x, length, sign)
    return fitted(b, y, bins)


def _by_factors(b: Builder, x: Value, rows: int, columns: int, sign: int) -> Value:
    """Cooley and Tukey: lay the signal out as a table, transform down it, turn each entry, transform across."""

    def flipped(table: Value) -> Value:
        last = table.rank - 1
        return b.transpose(table, [*range(last - 2), last - 1, last - 2, last])

    y = transform(b, flipped(regrouped(b, x, 2, [rows, columns, x.dim(-1)])), rows, rows, sign)
    y = _times(b, y, _roots(np.outer(np.arange(columns), np.arange(rows)), rows * columns, sign))
    y = transform(b, flipped(y), columns, columns, sign)
    return regrouped(b, flipped(y), 3, [rows * columns, 2])


def _by_chirp(b: Builder, x: Value, length: int, sign: int) -> Value:
    """Bluestein: a transform of prime length is a convolution, which transforms of a power of two can do."""
    padded = 1 << (2 * length - 2).bit_length()
    chirp = _roots(np.arange(length, dtype=np.int64) ** 2, 2 * length, sign)
    kernel = np.zeros(padded, complex)
    kernel[np.arange(length)] = kernel[-np.arange(length)] = chirp.conj()
    spectrum = transform(b, _times(b, x, chirp), padded, padded, FORWARD)
    return _times(b, transform(b, _times(b, spectrum, np.fft.fft(kernel) / padded), padded, length, INVERSE), chirp)


def _times(b: Builder, x: Value, factors: Array) -> Value:
    if x.dim(-1) == 1:
        return x * _as_pairs(factors)
    swapped = b.Gather(x, b.const([1, 0], np.int32), axis=x.rank - 1)
    return x * factors.real[..., None] + swapped * np.stack([-factors.imag, factors.imag], axis=-1)


def _roots(steps: Array, length: int, sign: int) -> Array:
    """Reducing the steps first keeps the angles exact for long signals."""
    return np.asarray(np.exp(sign * 2j * np.pi * (steps % length) / length))


def _as_pairs(numbers: Array) -> Array:
    return np.stack([numbers.real, numbers.imag], axis=-1)
