import math
from collections.abc import Callable

import numpy as np

from rocmfix.rules import Builder, Refusal, Rule, Site, Symptom, Value, detector, repair
from rocmfix.rules.maths import filled, narrowed
from rocmfix.rules.numeric._bits import FloatLayout, float_from_bits

_BLOCK_ELEMENTS = 32
# The code books that the formats define. MXFP4's is doubled, so its scale is halved.
_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_FP4_LEVELS = tuple(sign * level for sign in (1, -1) for level in (0, 1, 2, 3, 4, 6, 8, 12))


class _Blocks:
    """Reads fields out of a matrix with one block's bytes in each row."""

    def __init__(self, b: Builder, rows: Value) -> None:
        self._b, self._rows = b, b.cast(rows, np.int32)

    def unsigned(self, start: int, count: int) -> Value:
        return self._b.slice(self._rows, 1, start, start + count)

    def signed(self, start: int, count: int) -> Value:
        raw = self.unsigned(start, count)
        return raw - raw / 128 * 256

    def half(self, start: int) -> Value:
        bits = self.unsigned(start, 1) + self.signed(start + 1, 1) * 256
        return float_from_bits(self._b, bits, FloatLayout.of(np.float16), np.float32)

    def nibbles(self, start: int) -> Value:
        raw = self.unsigned(start, 16)
        high = raw / 16
        return self._b.concat([raw - high * 16, high], 1)

    def five_bits(self, start: int) -> Value:
        places = np.arange(_BLOCK_ELEMENTS)
        tails = self._b.Gather(self._rows, start + places // 8, axis=1) / (1 << places % 8)
        return (tails - tails / 2 * 2) * 16 + self.nibbles(start + 4)

    def real(self, integers: Value) -> Value:
        return self._b.cast(integers, np.float32)

    def looked_up(self, table: object, indices: Value) -> Value:
        return self._b.Gather(self._b.const(table, np.float32), indices)


_FORMATS: dict[str, Callable[[_Blocks], Value]] = {
    "gguf:q4_0": lambda at: at.half(0) * at.real(at.nibbles(2) - 8),
    "gguf:q4_1": lambda at: at.half(0) * at.real(at.nibbles(4)) + at.half(2),
    "gguf:q5_0": lambda at: at.half(0) * at.real(at.five_bits(2) - 16),
    "gguf:q5_1": lambda at: at.half(0) * at.real(at.five_bits(4)) + at.half(2),
    "gguf:q8_0": lambda at: at.half(0) * at.real(at.signed(2, 32)),
    "gguf:q8_1": lambda at: at.half(0) * at.real(at.signed(4, 32)),
    "gguf:iq4_nl": lambda at: at.half(0) * at.looked_up(_IQ4_LEVELS, at.nibbles(2)),
    "gguf:mxfp4": lambda at: (
        at.looked_up(2.0 ** np.arange(-128, 128), at.unsigned(0, 1)) * at.looked_up(_FP4_LEVELS, at.nibbles(1))
    ),
}


def detect(site: Site, symptom: Symptom) -> str | None:
    if symptom.is_unknown:
        return f"MIGraphX cannot decode weights packed as {site.attr('format')}."
    return None


def rewrite(site: Site, b: Builder) -> Value:
    shape, layout, dtype = site.attr("shape"), site.attr("format"), site.output().dtype
    if 0 in shape:
        return filled(b, shape, 0, dtype)
    if layout not in _FORMATS:
        raise Refusal(f"{layout} is decoded only ahead of time; store the packed bytes in the model")
    rows = b.Reshape(site.input(0), [math.prod(shape) // _BLOCK_ELEMENTS, -1])
    return narrowed(b, b.reshape(_FORMATS[layout](_Blocks(b, rows)), shape), dtype)


RULE = Rule(
    code="packed-weights",
    title="MIGraphX has no DequantizePacked",
    what="Parsing stops with `Unknown operator: DequantizePacked`.",
    why="The operator, which decodes GGUF's block formats, is new in opset 29.",
    releases="Missing through ROCm 7.2.",
    at_export="Store the weights as float16, or as int8 behind DequantizeLinear.",
    with_rocmfix="""`fix` decodes stored weights ahead of time. Bytes that arrive at run time are decoded in the graph,
        for Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q8_1, IQ4_NL and MXFP4.""",
    detect=detector(("DequantizePacked",), detect),
    log_pattern=r"Unknown operator: DequantizePacked",
    repairs=(repair(("DequantizePacked",), rewrite, "decode the blocks by integer arithmetic"),),
)
