import math

import numpy as np

from rocmfix.rules import Builder, Refusal, Repair, Rule, Site, Symptom, Value, detector, maths, repair
from rocmfix.rules.hazard import predictor
from rocmfix.rules.indexing._wrapping import can_be_negative, looked_up
from rocmfix.rules.shapes.layout import from_start, numbered, packed


def detect(site: Site, symptom: Symptom) -> str | None:
    indices = site.input(1)
    if site.op_type == "GatherND":
        if indices.dtype != np.int64:
            return f"Its indices are {indices.dtype}, and MIGraphX's GatherND reads only int64."
        return "Its result is a scalar, which MIGraphX makes a vector." if not site.output().rank else None
    seen = site.facts.values.array(indices.name)
    if seen is not None and (seen < 0).any():
        return f"'{indices.name}' holds negative indices, which MIGraphX counts back from the row's start, not its end."
    return None


def gather_elements(site: Site, b: Builder) -> Value:
    x, indices = site.input(0), site.input(1)
    axis, shape = site.attr("axis") % x.rank, x.shape
    strides = [math.prod(shape[each + 1 :]) for each in range(x.rank)]
    flat = from_start(b, indices, shape[axis]) * strides[axis]
    for other, size in enumerate(indices.shape):
        if other != axis and size > 1:
            flat = flat + numbered(other, size, x.rank) * strides[other]
    return packed(b, b.Gather(b.Reshape(x, [-1]), b.Reshape(flat, [-1])), indices.shape)


def gather_nd(site: Site, b: Builder) -> Value:
    x, indices, batch = site.input(0), site.input(1), site.attr("batch_dims", 0)
    depth, batches = indices.dim(-1), math.prod(x.shape[:batch])
    if not depth:
        raise Refusal("its indices are empty")
    indexed, rest = x.shape[batch : batch + depth], x.shape[batch + depth :]
    positions = b.Reshape(from_start(b, indices, indexed), [batches, -1, depth])
    rows = b.ReduceSum(positions * [math.prod(indexed[each + 1 :]) for each in range(depth)], axes=[2])
    if batches > 1:
        rows = rows + numbered(0, batches, 3) * math.prod(indexed)
    gathered = b.Gather(b.Reshape(x, [-1, math.prod(rest)]), b.Reshape(rows, [-1]))
    return packed(b, gathered, indices.shape[:-1] + rest)


def predict(site: Site) -> str | None:
    if not can_be_negative(site, site.input(1)):
        return None
    return f"'{site.input(1).name}' can hold negative indices, for which MIGraphX reads the wrong row."


def wrap_first(site: Site, b: Builder) -> list[Value]:
    x = site.input(0)
    return maths.restated(site, b, [x, looked_up(b, site.input(1), x, site.attr("axis"))])


RULE = Rule(
    code="gather-indices",
    title="GatherElements and GatherND misread some indices",
    what="GatherElements returns wrong elements for negative indices, with no message. GatherND fails on int32 ones.",
    why="""MIGraphX turns GatherElements into a Gather on the flattened tensor without wrapping negative indices first,
        so -1 reads the end of the previous row.""",
    releases="GatherElements is parsed this way from ROCm 5.2 to 7.2. Seen on 7.1.1.",
    at_export="Make the indices non-negative int64, for example with `index % size`.",
    with_rocmfix="""`rocmfix fix` wraps the indices and gathers from the flattened tensor. It wraps those of every
        GatherElements whose indices can be negative.""",
    detect=detector(("GatherElements", "GatherND"), detect),
    predict=predictor(("GatherElements",), predict),
    repairs=(
        Repair(("GatherElements",), gather_elements, "wrap negative indices and gather from the flattened tensor"),
        Repair(("GatherND",), gather_nd, "gather rows by their flat position"),
    ),
    only_precautions=(repair(("GatherElements",), wrap_first, "wrap negative indices first"),),
)
