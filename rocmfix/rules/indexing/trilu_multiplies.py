import math

import numpy as np

from rocmfix.rules import Builder, Repair, Rule, Site, Symptom, Value, detector, origins
from rocmfix.rules.hazard import predictor
from rocmfix.rules.shapes.layout import numbered


def detect(site: Site, symptom: Symptom) -> str | None:
    if "dynamic k" in symptom.said:
        return (
            f"Its diagonal '{site.input(1).name}' is known only at run time, and MIGraphX builds its mask in advance."
        )
    seen = site.facts.values.array(site.input(0).name)
    if symptom.difference and seen is not None and not np.isfinite(seen.astype(np.float64)).all():
        return "MIGraphX multiplies by a mask of 0 and 1, so an infinity that should become 0 becomes NaN."
    return None


def select(site: Site, b: Builder) -> Value:
    x, k = site.input(0), site.optional(1) or b.const(0, np.int64)
    diagonal = b.const(numbered(1, x.dim(-1), 2)) - numbered(0, x.dim(-2), 2)
    dropped = b.Less(diagonal, k) if site.attr("upper", 1) else b.Greater(diagonal, k)
    return b.And(b.Not(dropped), x) if x.dtype == np.bool_ else b.Where(dropped, 0, x)


def predict(site: Site) -> str | None:
    x = site.input(0)
    origin = (origins.infinity_from(site, x) or origins.nan_from(site, x)) if x.dtype.kind == "f" else None
    if origin is None or math.isfinite(site.range_of(x).peak):
        return None
    return f"MIGraphX multiplies by a mask of 0 and 1, so an infinity from '{origin.name}' becomes NaN, and not 0."


RULE = Rule(
    code="trilu-multiplies",
    title="Trilu turns infinities into NaN",
    what="""A causal mask made with `triu` from a tensor of -inf comes out as NaN, and so does the Softmax after it.
        A diagonal that is known only at run time does not parse.""",
    why="MIGraphX multiplies the tensor by a constant mask of 0 and 1, and 0 times infinity is NaN.",
    releases="The multiplication is in the source from ROCm 5.5 to 7.2. Seen on 7.1.1.",
    at_export="Apply `triu` to a boolean mask and use `masked_fill`, or fill with the lowest finite number.",
    with_rocmfix="""`rocmfix fix` selects with Where. It does so wherever an input, a logarithm or an infinite constant
        reaches the node.""",
    detect=detector(("Trilu",), detect, ("", "com.microsoft")),
    predict=predictor(("Trilu",), predict, domains=("", "com.microsoft")),
    log_pattern=r"PARSE_TRILU: dynamic k not supported",
    repairs=(Repair(("Trilu",), select, "select with Where instead of multiplying", is_precaution=True),),
)
