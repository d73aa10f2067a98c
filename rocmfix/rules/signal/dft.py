import numpy as np

from rocmfix.rules import Builder, Refusal, Rule, Site, Value, repair, unknown
from rocmfix.rules.maths import widened
from rocmfix.rules.signal import _fourier as fourier
from rocmfix.rules.signal._fourier import MISSING


def multiply_by_roots(site: Site, b: Builder) -> Value:
    x, inverse, onesided = site.input(0), site.attr("inverse"), site.attr("onesided")
    last = x.rank - 1
    axis = (int(site.input(2).scalar) if site.optional(2) else site.attr("axis", -2)) % x.rank
    if axis == last:
        raise Refusal("its axis is the one that holds the real and imaginary parts")
    if site.optional(1):
        length = int(site.input(1).scalar)
    else:
        length = 2 * (x.dim(axis) - 1) if inverse and onesided else x.dim(axis)
    fourier.check_signal(x, length)

    order = [*(each for each in range(last) if each != axis), axis, last]
    y = b.transpose(widened(b, x), order)
    if inverse and onesided:
        y = _real_inverse(b, y, length)
    elif inverse:
        y = fourier.transform(b, y, length, length, fourier.INVERSE) / length
    else:
        y = fourier.transform(b, y, length, length // 2 + 1 if onesided else length, fourier.FORWARD)
    return b.cast(b.transpose(y, np.argsort(order).tolist()), x.dtype)


def _real_inverse(b: Builder, spectrum: Value, length: int) -> Value:
    """Each missing bin is the conjugate of a given one, so it adds the same real part again."""
    bins = np.arange(min(spectrum.dim(-2), length // 2 + 1))
    copies = np.where(2 * bins % length == 0, 1, 2)
    weighted = fourier.fitted(b, spectrum, bins.size) * (copies / length)[:, None]
    return b.slice(fourier.transform(b, weighted, length, length, fourier.INVERSE), -1, 0, 1)


RULE = Rule(
    code="dft",
    title="MIGraphX has no DFT",
    what="The parser stops with `Unknown operator: DFT`. The functions of `torch.fft` export as this operator.",
    why="The operator is not implemented, and ONNX gives it no function body to fall back on.",
    releases="Every release up to ROCm 7.2.",
    at_export="Multiply by constant cosine and sine matrices, or do the transform outside the model.",
    with_rocmfix="""`fix` multiplies by a matrix of cosines and sines. A transform whose matrix would pass 1.2 MB is
        factored into shorter ones, up to 2^20 points. The length and the axis must be constant.""",
    detect=unknown("DFT", message=MISSING),
    log_pattern=r"Unknown operator: DFT\b",
    repairs=(repair(("DFT",), multiply_by_roots, "multiply by cosine and sine matrices"),),
)
