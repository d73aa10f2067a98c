import numpy as np

from rocmfix.rules import Builder, Refusal, Repair, Rule, Site, Symptom, Value, detector
from rocmfix.rules.shapes.layout import from_start, packed


def detect(site: Site, symptom: Symptom) -> str | None:
    if site.input(1).constant is None:
        return f"Its axis '{site.input(1).name}' is known only at run time, and MIGraphX needs it while parsing."
    return None


def select_axis(site: Site, b: Builder) -> Value:
    x = site.input(0)
    if site.input(1).constant is not None:
        raise Refusal("its axis is constant")
    axis = from_start(b, packed(b, site.input(1), [1]), x.rank)
    result, *others = (b.CumSum(x, b.const(each, np.int64), **site.given) for each in range(x.rank))
    for each, summed in enumerate(others, 1):
        result = b.Where(b.Equal(axis, each), summed, result)
    return result


RULE = Rule(
    code="cumsum-run-time-axis",
    title="CumSum needs a constant axis",
    what="Parsing stops with `PARSE_PREFIX_SCAN: axis - dynamic shape not supported`.",
    why="ONNX passes the axis as a tensor, and MIGraphX evaluates it while parsing.",
    releases="Seen on ROCm 7.1.1.",
    at_export="Pass the axis as a Python number.",
    with_rocmfix="`rocmfix fix` sums along each axis and selects one. `--pin` on the axis gives a cheaper model.",
    detect=detector(("CumSum",), detect),
    log_pattern=r"PARSE_PREFIX_SCAN: axis",
    repairs=(Repair(("CumSum",), select_axis, "sum along each axis and select one"),),
)
