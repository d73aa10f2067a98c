from rocmfix.rules import Builder, Rule, Site, Symptom, Value, detector, repair
from rocmfix.rules.imaging._axes import as_float, pad, weighted_take
from rocmfix.rules.imaging._windows import Window


def _detect(site: Site, symptom: Symptom) -> str | None:
    if site.input(0).rank != 4:
        return f"MIGraphX's LRN takes its input to be 4-D, and this one is {site.input(0).rank}-D."
    if symptom.difference:
        return "MIGraphX's ref target carries each channel's factor over into the next channel's sum of squares."
    return None


def sum_neighbouring_channels(site: Site, b: Builder) -> Value:
    x, size = as_float(b, site.input(0)), site.attr("size")
    spatial = [0] * (x.rank - 2)
    squares = pad(b, x * x, [(size - 1) // 2, *spatial], [size // 2, *spatial])
    sums = weighted_take(b, squares, 1, Window(size, 1, 1, 0, 0).positions(x.dim(1)))
    base = sums * (site.attr("alpha") / size) + site.attr("bias")
    return b.cast(x / b.Pow(base, b.const(site.attr("beta"), x.dtype)), site.input(0).dtype)


RULE = Rule(
    code="lrn",
    title="LRN gives wrong numbers",
    what="An LRN with a large `alpha` gives wrong numbers from the second channel on. One that is not 4-D can crash.",
    why="The ref target does not reset its sum between channels, and reads four sizes whatever the rank.",
    releases="Seen on the ref target of 7.1.1. A GPU runs other code for this operator.",
    at_export="Write the normalisation with `avg_pool` over the squared channels, as PyTorch's own layer does.",
    with_rocmfix="""`fix` writes the formula out: a sum over the neighbouring channels' squares, a power and a
        division.""",
    detect=detector(("LRN",), _detect),
    repairs=(repair(("LRN",), sum_neighbouring_channels, "sum the neighbouring channels' squares"),),
)
