import numpy as np

from rocmfix.graph.operator_classes import SCATTERS
from rocmfix.rules import Builder, Refusal, Repair, Rule, Site, Symptom, Value, detector, maths, repair
from rocmfix.rules.hazard import predictor
from rocmfix.rules.indexing._scatter import scatter
from rocmfix.rules.indexing._wrapping import can_be_negative, looked_up
from rocmfix.rules.shapes.layout import is_empty


def detect(site: Site, symptom: Symptom) -> str | None:
    seen = site.facts.values.array(site.input(1).name)
    if seen is not None and (seen < 0).any():
        return f"'{site.input(1).name}' holds negative indices, and MIGraphX's ScatterND does not wrap them."
    if not site.input(2).rank:
        return "Its update is a scalar, which MIGraphX takes for a vector."
    return None


def plain_indices(site: Site, b: Builder) -> Value:
    reduction = site.attr("reduction", "none")
    if reduction == "mean":
        raise Refusal("MIGraphX has no mean reduction")
    return scatter(site, b, site.input(0), site.input(2), reduction)


def predict(site: Site) -> str | None:
    if not can_be_negative(site, site.input(1)):
        return None
    return f"'{site.input(1).name}' can hold negative indices, and MIGraphX's ScatterND does not wrap them."


def wrap_first(site: Site, b: Builder) -> list[Value]:
    data, indices = site.input(0), site.input(1)
    depth = indices.dim(-1)
    if not depth or is_empty(indices):
        raise Refusal
    columns = [b.slice(indices, -1, at, at + 1) for at in range(depth)] if depth > 1 else [indices]
    wrapped = [looked_up(b, column, data, at) for at, column in enumerate(columns)]
    return maths.restated(site, b, [data, b.cast(b.concat(wrapped, indices.rank - 1), np.int64), site.input(2)])


RULE = Rule(
    code="scatter-indices",
    title="ScatterND does not wrap negative indices",
    what="Updates land on the wrong elements with no message, or outside the tensor. A scalar update does not parse.",
    why="MIGraphX uses each index as an unsigned offset, and counts a scalar as rank 1 when it checks the ranks.",
    releases="The CPU code has no wrap from ROCm 5.2 to 7.2. Seen on 7.1.1.",
    at_export="Make the indices non-negative, for example with `index % size`.",
    with_rocmfix="""`rocmfix fix` wraps the indices, and lists them and the updates one a row. It wraps those of every
        ScatterND whose indices can be negative.""",
    detect=detector(("ScatterND",), detect),
    predict=predictor(("ScatterND",), predict),
    log_pattern=r"ScatterND: ranks of inputs don't match",
    repairs=(Repair(SCATTERS, plain_indices, "wrap negative indices first"),),
    only_precautions=(repair(("ScatterND",), wrap_first, "wrap negative indices first"),),
)
