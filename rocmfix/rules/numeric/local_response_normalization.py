from rocmfix.rules.builder import Builder, Refusal, Value
from rocmfix.rules.numeric import _maths as maths
from rocmfix.rules.rule import Repair, Rule, Symptom
from rocmfix.rules.site import Site

_WIDEST_WINDOW = 64


def detect(symptom: Symptom) -> str | None:
    if not maths.is_standard(symptom, "LRN") or maths.is_unknown(symptom):
        return None
    if symptom.site.input(0).rank != 4:
        return "MIGraphX's LRN assumes an input of rank 4."
    if maths.has_wrong_values(symptom):
        return "MIGraphX's CPU reference for LRN carries each channel's factor into the next channel's sum."
    return None


def rewrite(site: Site, b: Builder) -> Value:
    maths.require_standard(site)
    x, size = maths.widened(b, site.input(0)), site.attr("size")
    if size > _WIDEST_WINDOW:
        raise Refusal(f"its window spans {size} channels, and the rewrite adds up at most {_WIDEST_WINDOW}")
    pads = [0] * (2 * x.rank)
    pads[1], pads[x.rank + 1] = (size - 1) // 2, size // 2
    squares = b.Pad(x * x, pads=pads)
    total = b.Sum(*(b.slice(squares, 1, start, start + x.dim(1)) for start in range(size)))
    factor = b.Pow(total * (site.attr("alpha") / size) + site.attr("bias"), b.const(-site.attr("beta"), x.dtype))
    return b.cast(x * factor, site.input(0).dtype)


RULE = Rule(
    code="local-response-normalization",
    title="LRN is wrong on the CPU reference target",
    what="LRN gives wrong values from the second channel on, more so as `alpha` grows. At rank 3 it aborts.",
    why="The `ref` target does not clear its sum of squares between channels, and indexes four axes at any rank.",
    releases="Seen on ROCm 7.1.1. The GPU target has another implementation, which was not tested.",
    at_export="Write the window's sum of squares with padding and average pooling.",
    with_rocmfix="`fix` adds up shifted copies of the squared input.",
    detect=detect,
    repairs=(Repair(("LRN",), rewrite, "sum the squares of neighbouring channels"),),
)
