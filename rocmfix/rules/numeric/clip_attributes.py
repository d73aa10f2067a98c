import math

import numpy as np

from rocmfix.graph.interval import Interval
from rocmfix.rules import Builder, Mend, Rule, Site, Symptom, Value, detector, precaution
from rocmfix.rules.hazard import predictor

_ONE_BOUND = "MIGraphX reads Clip's attributes only when both min and max are given, so here it clips nothing."


def detect(site: Site, symptom: Symptom) -> str | None:
    if site.opset >= 11 or symptom.difference is None:
        return None
    if len(site.given.keys() & {"min", "max"}) == 1:
        return _ONE_BOUND
    if symptom.difference.kind == "dtype":
        return "MIGraphX reads Clip's attributes as float32, and widens the result to match."
    return None


def rewrite(site: Site, b: Builder) -> Value:
    x = site.input(0)
    if site.opset >= 11:
        low, high = site.optional(1), site.optional(2)
    elif x.dtype == np.float32 or site.opset < 8:  # Max and Min broadcast from opset 8
        clipped = b.Clip(b.cast(x, np.float32), min=site.attr("min"), max=site.attr("max"))
        if x.dtype == np.float64:
            site.approximate("it clips in float32")
        return b.cast(clipped, x.dtype)
    else:
        with np.errstate(over="ignore"):
            low, high = b.const(site.attr("min"), x.dtype), b.const(site.attr("max"), x.dtype)
    x = x if low is None else b.Max(x, low)
    return x if high is None else b.Min(x, high)


def predict(site: Site) -> str | None:
    if site.opset >= 11 or len(site.given.keys() & {"min", "max"}) != 1:
        return None
    kept = Interval(site.given.get("min", -math.inf), site.given.get("max", math.inf))
    return None if site.range_of(site.input(0)).is_within(kept) else _ONE_BOUND


RULE = Rule(
    code="clip-attributes",
    title="Clip below opset 11 is misread",
    what="A Clip with only `min` or only `max` passes its input through. With both, a float16 input comes out float32.",
    why="The parser looks for the two attributes together, and makes float32 constants of them.",
    releases="The parser wants both attributes from ROCm 5.7 or earlier to 7.2. Both faults were seen on 7.1.1.",
    mend=Mend("7.14", "both"),
    at_export="Export at opset 11 or later, where the bounds are inputs.",
    with_rocmfix="""`fix` spells out both bounds, or uses Max and Min. It does so wherever a value can pass the one
        bound.""",
    detect=detector(("Clip",), detect),
    predict=predictor(("Clip",), predict),
    repairs=(precaution(("Clip",), rewrite, "spell out both bounds"),),
)
