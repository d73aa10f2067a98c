from rocmfix.rules import Builder, Refusal, Repair, Rule, Site, Symptom, Value, detector
from rocmfix.rules.indexing._scatter import OPS, scatter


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


RULE = Rule(
    code="scatter-indices",
    title="ScatterND does not wrap negative indices",
    what="Updates land on the wrong elements with no message, or outside the tensor. A scalar update does not parse.",
    why="MIGraphX uses each index as an unsigned offset, and counts a scalar as rank 1 when it checks the ranks.",
    releases="The CPU code has no wrap from ROCm 5.2 to 7.2. Seen on 7.1.1.",
    at_export="Make the indices non-negative, for example with `index % size`.",
    with_rocmfix="`rocmfix fix` wraps the indices, and lists them and the updates one a row.",
    detect=detector(("ScatterND",), detect),
    log_pattern=r"ScatterND: ranks of inputs don't match",
    repairs=(Repair(OPS, plain_indices, "wrap negative indices first"),),
)
