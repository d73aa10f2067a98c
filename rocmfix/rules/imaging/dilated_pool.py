import math

from rocmfix.graph.operator_classes import POOLS
from rocmfix.rules import Rule, Site, Symptom, detector, repair
from rocmfix.rules.hazard import predictor
from rocmfix.rules.imaging.pool_attribute import reduce_gathered

_MOST_GATHERED = 100_000


def _detect(site: Site, symptom: Symptom) -> str | None:
    if not symptom.in_gpu_pipeline or max(site.attr("dilations") or [1]) == 1 or symptom.differs_in("missing"):
        return None
    if "Unsupported dilations" in symptom.said:
        return "MIGraphX hands it to MIOpen, which has no dilated pooling."
    if symptom.failure and symptom.failure.stage == "parse":
        return None
    return _misread(site)


def _misread(site: Site) -> str:
    lost = "ceil_mode" if site.attr("ceil_mode") else "p" if site.attr("p", 2) != 2 else None
    fault = f"loses its {lost}" if lost else "pads it wrongly"
    return f"MIGraphX rewrites a dilated pooling with gathers, and {fault}."


def _predict(site: Site) -> str | None:
    if max(site.attr("dilations") or [1]) == 1:
        return None
    if math.prod(site.input(0).shape) > _MOST_GATHERED:
        return "A GPU hands a dilated pooling of this size to MIOpen, which has none."
    is_padded = any(site.attr("pads", ())) or site.attr("auto_pad").startswith("SAME")
    return _misread(site) if is_padded or site.attr("ceil_mode") or site.attr("p", 2) != 2 else None


RULE = Rule(
    code="dilated-pool",
    title="Dilated pooling fails on the GPU",
    what="""A MaxPool, AveragePool or LpPool with `dilations` stops with `Unsupported dilations for pooling`, or gives
        the wrong shape or wrong numbers.""",
    why="""MIOpen has no dilated pooling, so MIGraphX gathers the windows first. It gives up if the input has more than
        100,000 elements, or if an average is padded. Where it does gather, it forgets `ceil_mode` and `p`, and it
        mishandles the padding.""",
    releases="Seen on 7.1.1, on the simulator (gfx90a). `ref` computes the pooling directly.",
    at_export="Use pooling without dilation, or take the maximum or the mean of shifted slices.",
    with_rocmfix="""`fix` pads first, or gathers the windows and reduces them, as for `pool-attribute`. It does so on
        `ref` too.""",
    detect=detector(POOLS, _detect),
    predict=predictor(POOLS, _predict, in_gpu_pipeline=False),
    only_precautions=(repair(POOLS, reduce_gathered, "gather the windows and reduce them along each axis"),),
    log_pattern=r"Unsupported dilations for pooling",
)
