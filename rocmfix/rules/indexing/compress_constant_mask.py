import numpy as np

from rocmfix.rules import Builder, Refusal, Remedy, Repair, Rule, Site, Symptom, Value
from rocmfix.rules.builder import ON_THE_HOST


def detect(symptom: Symptom) -> str | None:
    site = symptom.site
    if site.op_type == "Compress" and site.input(1).constant is not None:
        return "MIGraphX has no Compress. Its mask is constant, so it always keeps the same positions."
    return None


def gather_kept(site: Site, b: Builder) -> Value:
    x, mask, axis = site.input(0), site.input(1).constant, site.attr("axis")
    if mask is None:
        raise Refusal(
            "its length depends on a mask known only at run time; --pin the input that the mask comes from. "
            f"Otherwise {ON_THE_HOST}",
            Remedy.OTHER_FLAGS,
        )
    if axis is None:
        x, axis = b.Reshape(x, [-1]), 0
    kept = np.flatnonzero(mask).astype(np.int64)
    if not kept.size or kept[-1] - kept[0] == kept.size - 1:
        start = int(kept[0]) if kept.size else 0
        return b.slice(x, axis, start, start + kept.size)
    return b.Gather(x, kept, axis=axis % x.rank)


RULE = Rule(
    code="compress-constant-mask",
    title="Compress is not supported, even with a constant mask",
    what="Parsing stops with `Unknown operator: Compress`.",
    why="In general its length depends on the data, so MIGraphX leaves it out. With a constant mask it is a Gather.",
    releases="No release up to ROCm 7.2 has it.",
    at_export="Index with the list of positions instead of the mask.",
    with_rocmfix="`rocmfix fix` gathers the positions that the mask keeps.",
    detect=detect,
    log_pattern=r"Unknown operator: Compress",
    repairs=(Repair(("Compress",), gather_kept, "gather the positions that the mask keeps"),),
)
