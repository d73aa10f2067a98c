"""A model that rounding alone moves far. Its noise would excuse any result, so no comparison says anything of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rocmfix.compare import noise, quantized
from rocmfix.compare.comparator import Comparator
from rocmfix.compare.tolerance import Tolerance, relative_error, wrong_elements
from rocmfix.errors import NoVerdictError
from rocmfix.graph.operator_classes import RANKINGS, SELECTORS
from rocmfix.graph.tensors import is_float
from rocmfix.runners.reference.reference import Trace

_FAR = 0.1
_FAR_WHEN_QUANTIZED = 0.3
"""Tipped quantizers move a sound model too: the published int8 MiniLM by up to 0.17."""
_NOISE_THAT_EXCUSES_IT = _FAR / noise.MARGIN
_LEAST_SHARE = 0.25
_COARSE = Tolerance(rtol=1e-2, atol=1e-2)
"""It does not shrink with the tensor: a sum that cancels to almost zero is right, though all its digits move."""


def require_verifiable(comparator: Comparator, results: Sequence[Any]) -> None:
    if why := why_unverifiable(comparator, results):
        raise NoVerdictError(why)


def why_unverifiable(comparator: Comparator, results: Sequence[Any]) -> str | None:
    """Where `results` are far from the expected ones, and so is the reference's own when it rounds otherwise.

    Ties are no such case. They have an excuse of their own, which still tells right from wrong.
    """
    model, reference = comparator.model, comparator.reference
    is_quantized = quantized.quantizes(model)
    far = [
        name
        for name, got, expected in zip(model.outputs, results, comparator.expected, strict=True)
        if _differs(got, expected, _FAR_WHEN_QUANTIZED if is_quantized else _FAR) and is_float(expected.dtype)
    ]
    if not far or not comparator.tolerance.is_automatic:
        return None
    if is_quantized and comparator.compare_package(results).is_different:
        return None  # every quantized model is noisy, and this result is further off than that
    rng = np.random.default_rng(0)
    variant = next(quantized.tipped(model)) if is_quantized else noise.with_nudged_weights(model, rng)
    first = reference.trace(model, comparator.feeds)
    second = reference.trace(variant, noise.nudged_feeds(comparator.feeds, rng))
    unstable = next((name for name in far if _moves(name, first, second)), None)
    if unstable is None:
        return None
    sources = sorted(model.ancestors([model.producer[unstable]]))
    start = model.origin(next(at for at in sources if any(_moves(name, first, second) for name in model.writes[at])))
    if start.op_type in RANKINGS | SELECTORS:
        return None
    return (
        f"the output '{unstable}' cannot be verified, because the model is unstable. ONNX Runtime's own result changes "
        f"widely when values move by a few rounding steps. That starts at {start.op_type} '{start.name}'. "
        "Pass a real sample with --inputs, split the model behind that node, or say with --atol how far off it may be"
    )


def _moves(name: str, first: Trace, second: Trace) -> bool:
    return _differs(second.array(name), first.array(name), _NOISE_THAT_EXCUSES_IT)


def _differs(got: Any, expected: Any, least_error: float) -> bool:
    """By this relative error, and in many elements."""
    if not (noise.is_numeric(got) and noise.is_numeric(expected)) or got.size != expected.size:
        return False
    if relative_error(got.reshape(expected.shape), expected) <= least_error:
        return False
    return bool(np.mean(wrong_elements(got, expected, _COARSE)) >= _LEAST_SHARE)
