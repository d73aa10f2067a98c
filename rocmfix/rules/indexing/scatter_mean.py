import numpy as np

from rocmfix.graph import tensors
from rocmfix.graph.operator_classes import SCATTERS
from rocmfix.rules import Builder, Refusal, Repair, Rule, Site, Symptom, Value, detector
from rocmfix.rules.indexing._scatter import scatter


def detect(site: Site, symptom: Symptom) -> str | None:
    if site.given.get("reduction") == "mean":
        return f"MIGraphX's {site.op_type} has no mean reduction."
    return None


def sum_over_count(site: Site, b: Builder) -> Value:
    if site.given.get("reduction") != "mean":
        raise Refusal("its reduction is not mean")
    data, updates = site.input(0), site.input(2)
    is_float = tensors.is_float(data.dtype)
    # A sum can overflow a narrow type that holds the mean.
    wide = data.dtype if data.dtype.itemsize == 8 else np.dtype(np.float32 if is_float else np.int64)
    total = scatter(site, b, b.cast(data, wide), b.cast(updates, wide), "add")
    ones = [b.Expand(b.const([1], wide), list(each.shape or [1])) for each in (data, updates)]
    count = scatter(site, b, b.reshape(ones[0], data.shape), b.reshape(ones[1], updates.shape), "add")
    mean = total / count
    if not is_float:
        # Div rounds toward zero, and the mean rounds down.
        mean = mean - b.cast(b.Greater(mean * count, total), wide)
    return b.cast(mean, data.dtype)


RULE = Rule(
    code="scatter-mean",
    title="Scatter has no mean reduction",
    what="Parsing stops with `unsupported reduction mode mean` at ScatterElements or ScatterND.",
    why="The reduction came with opset 29. MIGraphX knows add, mul, min and max.",
    releases="No release up to ROCm 7.2 has it.",
    at_export="Export with an older opset, or scatter the sum and the count and divide.",
    with_rocmfix="`rocmfix fix` scatters the sum and the count, and divides.",
    detect=detector(SCATTERS, detect),
    log_pattern=r"PARSE_SCATTER(?:ND)?: unsupported reduction mode mean",
    repairs=(Repair(SCATTERS, sum_over_count, "scatter the sum and the count, and divide"),),
)
