from rocmfix.rules import Builder, Refusal, Rule, Site, Value, repair, unknown
from rocmfix.rules.maths import widened
from rocmfix.rules.signal import _fourier as fourier
from rocmfix.rules.signal._fourier import MISSING


def transform_frames(site: Site, b: Builder) -> Value:
    x, step, window = widened(b, site.input(0)), int(site.input(1).scalar), site.optional(2)
    if x.rank == 2:
        x = b.Unsqueeze(x, axes=[2])
    length = _frame_length(site)
    fourier.check_signal(x, length)
    if step < 1 or (window and window.shape != (length,)):
        raise Refusal("its frame_step must be positive, and its window as long as a frame")
    bins = length // 2 + 1 if site.attr("onesided") else length
    if fourier.fits_one_matrix(length, x.dim(2), bins):
        y = _convolved(b, x, window, step, length, bins)
    else:
        frames = _frames(b, x, step, length)
        if window:
            frames = frames * b.reshape(widened(b, window), [length, 1])
        y = fourier.transform(b, frames, length, bins, fourier.FORWARD)
    return b.cast(y, site.input(0).dtype)


def _frame_length(site: Site) -> int:
    if site.optional(3):
        return int(site.input(3).scalar)
    return site.input(2).dim(0) if site.optional(2) else site.input(0).dim(1)


def _convolved(b: Builder, x: Value, window: Value | None, step: int, length: int, bins: int) -> Value:
    """It needs neither the batch size nor the signal's length."""
    kernels = fourier.matrix(length, x.dim(2), length, bins, fourier.FORWARD).reshape(length, x.dim(2), 2 * bins).T
    if window is None or window.constant is not None:
        weights = b.const(kernels * window.array.astype(float) if window else kernels, x.dtype)
    else:
        weights = widened(b, window) * kernels
    y = b.Conv(b.transpose(x, [0, 2, 1]), weights, strides=[step], dilations=[1], pads=[0, 0])
    return fourier.regrouped(b, b.transpose(y, [0, 2, 1]), 1, [bins, 2])


def _frames(b: Builder, x: Value, step: int, length: int) -> Value:
    """[batch, frames, length, parts] with no index table: rows of one step each, widened by doubling."""
    count, needed = (x.dim(1) - length) // step + 1, -(-length // step)
    if count < 1:
        raise Refusal("the signal is shorter than one frame")
    rows = count + needed - 1
    y = fourier.regrouped(b, fourier.fitted(b, x, rows * step), 2, [rows, step, x.dim(2)])
    width = 1
    while width < needed:
        more = min(width, needed - width)
        later = b.slice(b.slice(y, 1, more, rows), 2, (width - more) * step, width * step)
        y = b.concat([b.slice(y, 1, 0, rows - more), later], 2)
        rows, width = rows - more, width + more
    return fourier.fitted(b, y, length)


RULE = Rule(
    code="stft",
    title="MIGraphX has no STFT",
    what="The parser stops with `Unknown operator: STFT`, usually in an audio model's front end.",
    why="The operator is not implemented, and ONNX gives it no function body to fall back on.",
    releases="Every release up to ROCm 7.2.",
    at_export="Write it as a strided `conv1d` with Fourier kernels, or compute the spectrogram outside the model.",
    with_rocmfix="""`fix` uses a strided Conv with windowed Fourier kernels. Where those would pass 1.2 MB, it slices
        the frames out and factors the transform. The step and the frame length must be constant.""",
    detect=unknown("STFT", message=MISSING),
    log_pattern=r"Unknown operator: STFT\b",
    repairs=(repair(("STFT",), transform_frames, "multiply each frame by windowed Fourier kernels"),),
)
