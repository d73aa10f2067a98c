from dataclasses import dataclass

from rocmfix.graph.operator_classes import CASTS, RESHAPES, VIEWS
from rocmfix.rules import Builder, Rule, Site, Symptom, Value, detector, is_op, maths, precaution
from rocmfix.rules.hazard import predictor
from rocmfix.rules.imaging._pads import fill_of, pads_of
from rocmfix.rules.imaging._windows import sliding

_MAXIMA = ("MaxPool", "GlobalMaxPool")
_OPS = ("Conv", *_MAXIMA, "LpPool", "GlobalLpPool")
"""MIGraphX folds nothing into an average or an integer convolution."""
_REMOVABLE = RESHAPES | VIEWS | CASTS | {"Concat", "DequantizeLinear", "Dropout", "QuantizeLinear"}
"""The GPU pipeline deletes these before it folds, where together they change nothing."""


@dataclass(frozen=True)
class _Padding:
    source: str
    value: float = 0
    is_spatial: bool = True
    is_empty: bool = False


def _padding_made_by(site: Site) -> _Padding | None:
    if is_op(site, "ConvTranspose") and not site.optional(2):
        is_padded = any(site.attr("output_padding", ())) or "output_shape" in site.given
        return _Padding("output padding of the ConvTranspose") if is_padded else None
    if is_op(site, "Pad") and site.attr("mode") == "constant" and (fill := fill_of(site)) is not None:
        begins, ends = pads_of(site)
        return _Padding("Pad", float(fill), not any(begins[:2] + ends[:2]), not any(begins + ends))
    return None


def _padding_before(site: Site) -> _Padding | None:
    x = site.input(0)
    producer = site.producer(x)
    while producer and (is_op(producer, *_REMOVABLE) or _pads_nothing(producer)):
        producer = site.producer(producer.input(0))
    return _padding_made_by(producer) if producer and producer.output().spec == x.spec else None


def _pads_nothing(site: Site) -> bool:
    return is_op(site, "Pad") and not any(map(any, pads_of(site)))


def _loss(site: Site, padding: _Padding, has_failed: bool) -> str | None:
    if not padding.is_spatial:
        return "drops what it adds to the batch and channel axes"
    if site.op_type in _MAXIMA:
        return f"then leaves its value, {padding.value:g}, out of the maximum"
    if padding.value:
        return f"pads with 0 in place of {padding.value:g}"
    if site.op_type == "Conv":
        has_own = any(each.begin or each.end for each in sliding(site, site.input(1).shape[2:]))
        return "forgets the Conv's own padding" if has_own else None
    return "then fails on a window that holds only padding" if has_failed else None


def _message(site: Site, padding: _Padding, *, has_failed: bool) -> str | None:
    loss = _loss(site, padding, has_failed)
    return loss and f"MIGraphX merges the {padding.source} before it into this {site.op_type}, and {loss}."


def _detect(site: Site, symptom: Symptom) -> str | None:
    if (symptom.failure and symptom.failure.stage == "parse") or symptom.differs_in("missing"):
        return None
    padding = _padding_before(site)
    return _message(site, padding, has_failed=symptom.failure is not None) if padding else None


def keep_apart(site: Site, b: Builder) -> list[Value]:
    """Max(x, x) is x for every value. Unlike Identity, x * 1 or x + 0, no optimizer removes it."""
    x = site.input(0)
    return maths.restated(site, b, [b.Max(x, x), *site.inputs[1:]])


def _predict(site: Site) -> str | None:
    padding = _padding_before(site)
    if padding is None or padding.is_empty:
        return None
    # The border cannot be the maximum if no value lies below it, as with zeros after a Relu.
    if site.op_type in _MAXIMA and padding.is_spatial and site.range_of(site.input(0)).low >= padding.value:
        return None
    return _message(site, padding, has_failed=False)


RULE = Rule(
    code="folded-pad",
    spans_nodes=True,
    title="A Pad is merged into the Conv or pool after it",
    what="""A Conv, MaxPool or LpPool that follows a Pad gives wrong numbers at the border, with no message. If the Conv
        has padding of its own, or the Pad adds channels, the shape is wrong or compiling fails.""",
    why="""MIGraphX's `eliminate_pad` pass moves the Pad's sizes into the next node, and ignores the value to pad with.
        A Conv then pads with 0, and a MaxPool skips the border. The pass also overwrites a Conv's own padding.""",
    releases="""The pass is the same from ROCm 5.2 to 7.2. It was seen on 7.1.1. The development branch merges only a
        Pad of zeros, which is still wrong before a MaxPool or a padded Conv.""",
    at_export="Use the layer's own padding and no Pad. To pad with another value, concatenate a constant border.",
    with_rocmfix="""`fix` puts `Max(x, x)` between the two nodes. It changes no value, and keeps them apart. It does so
        whatever the sample, unless the border cannot change the result, as with zeros between a Relu and a MaxPool.""",
    detect=detector(_OPS, _detect),
    predict=predictor(_OPS, _predict),
    repairs=(precaution(_OPS, keep_apart, "keep it apart from the padding before it", where=_padding_before),),
)
