import numpy as np

from rocmfix.graph.interval import Interval
from rocmfix.graph.operator_classes import MEANS
from rocmfix.rules import (
    Builder,
    Refusal,
    Rewrite,
    Rule,
    Site,
    Symptom,
    Value,
    detector,
    is_op,
    maths,
    origins,
    precaution,
    repair,
)
from rocmfix.rules.evidence import sample_of
from rocmfix.rules.hazard import predictor
from rocmfix.rules.numeric import normalization_form as written_out
from rocmfix.rules.numeric._hidden_overflow import risk_at
from rocmfix.rules.vendor import fused_normalization as fused

_STANDARD: dict[str, Rewrite] = {
    "LayerNormalization": written_out.layer,
    "InstanceNormalization": written_out.instance,
    "GroupNormalization": written_out.group,
    "MeanVarianceNormalization": written_out.mean_variance,
}
_MICROSOFT: dict[str, Rewrite] = {"SkipLayerNormalization": fused.skip, "GroupNorm": fused.group}
_OPS = (*_STANDARD, *_MICROSOFT, *MEANS)
_DOMAINS = ("", "com.microsoft")
_WIDENED_BY_MIGRAPHX = ("LayerNormalization", "InstanceNormalization")
_MOST_STEPS_TO_A_DIVISION = 6
_MESSAGE = (
    "MIGraphX computes this variance as mean(x²) - mean(x)² on a GPU, which loses its digits if x has a large offset."
)


def _deviations(site: Site) -> Value | None:
    """The `x - mean(x)` whose squares this mean takes."""
    square = origins.maker_of(site, site.input(0))
    if square is None or not is_op(square, "Pow", "Mul"):
        return None
    first, second = (origins.maker_of(site, square.input(at)) for at in (0, 1))
    if first is None or not origins.subtracts_its_mean(first):
        return None
    if square.op_type == "Pow":
        is_square = square.input(1).constant is not None and bool((square.input(1).array == 2).all())
    else:
        is_square = bool(second and origins.subtracts_its_mean(second) and second.node.input[0] == first.node.input[0])
    return square.input(0) if is_square else None


def _terms(site: Site) -> list[Value]:
    """The node takes the variance of their sum."""
    if site.op_type in MEANS:
        deviations = _deviations(site)
        difference = deviations and origins.maker_of(site, deviations)
        return [difference.input(0)] if difference else []
    positions = (0, 1, 4) if site.op_type == "SkipLayerNormalization" else (0,)
    return [each for each in map(site.optional, positions) if each]


def _harmful_offset(site: Site, x: Value) -> float:
    """It costs about one part in 10,000 of a variance of 1 in float32, and one in 100 in float16."""
    is_widened = site.op_type in _WIDENED_BY_MIGRAPHX and site.attr("stash_type", 1) == 1
    return 4 if x.dtype.itemsize < 4 and not is_widened else 30


def detect(site: Site, symptom: Symptom) -> str | None:
    if not symptom.differs_in("values") or not (symptom.in_gpu_pipeline or is_op(site, "MeanVarianceNormalization")):
        return None
    for x in _terms(site):
        seen = sample_of(site, x)
        if seen is not None and seen.size:
            rows = np.atleast_1d(seen)
            if (np.abs(rows.mean(-1)) > _harmful_offset(site, x) * rows.std(-1)).any():
                return _MESSAGE
    return None


def _is_widened_first(site: Site) -> bool:
    """A float16 variance that a later node divides by moves to float32 with that node. It is repaired after that."""
    if site.op_type not in MEANS or site.input(0).dtype != np.float16:
        return False
    readers = [site]
    for _ in range(_MOST_STEPS_TO_A_DIVISION):
        readers = [reader for each in readers for reader in each.consumers()]
        if any((risk := risk_at(each)) and site.index in risk.region for each in readers):
            return True
    return False


def predict(site: Site) -> str | None:
    for x in _terms(site):
        origin = origins.offset_from(site, x, _harmful_offset(site, x))
        if origin and not site.range_of(x).is_within(Interval(-1, 1)) and not _is_widened_first(site):
            return f"{_MESSAGE} One can come from '{origin.name}'."
    return None


def mean_of_squares(site: Site, b: Builder) -> Value:
    deviations = _deviations(site)
    if deviations is None:
        raise Refusal
    squares = maths.shaped_like(b, maths.squared_apart(b, maths.widened(b, deviations)), site.input(0))
    return b.cast(maths.restated(site, b, [squares, *site.inputs[1:]])[0], site.output().dtype)


_CENTRING = "subtract the mean before squaring"
_WRITTEN_OUT = (
    *(repair((op,), rewrite, _CENTRING) for op, rewrite in _STANDARD.items()),
    *(repair((op,), rewrite, _CENTRING, ("com.microsoft",)) for op, rewrite in _MICROSOFT.items()),
)

RULE = Rule(
    code="cancelled-variance",
    title="A normalisation loses its digits on values with a large offset",
    what="""On a GPU, LayerNormalization of values near 1000 is wrong by several percent, or gives NaN. There is no
        message. The other normalisations do the same, and so does a variance that is written out.""",
    why="""The GPU target turns `mean((x - mean(x))²)` into `mean(x²) - mean(x)²`. With a large offset, the two terms
        are nearly equal, and their difference is mostly rounding.""",
    releases="Seen on 7.1.1, on the simulator (gfx90a). MeanVarianceNormalization has this formula on `ref` too.",
    at_export="Subtract the offset from the data before it enters the model.",
    with_rocmfix="""`fix` writes the variance in a form that MIGraphX leaves alone. It does so wherever an input or a
        large constant reaches the node by moves, sums and scaling, and not through a layer with weights. A range
        within -1..1 from `--value` rules an input out.""",
    detect=detector(_OPS, detect, _DOMAINS),
    predict=predictor(_OPS, predict, domains=_DOMAINS),
    repairs=(precaution(MEANS, mean_of_squares, _CENTRING),),
    only_precautions=_WRITTEN_OUT,
    spans_nodes=True,
)
