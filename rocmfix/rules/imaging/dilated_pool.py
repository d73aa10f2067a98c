from rocmfix.rules import Rule, Site, Symptom, detector


def _detect(site: Site, symptom: Symptom) -> str | None:
    if not symptom.in_gpu_pipeline or max(site.attr("dilations") or [1]) == 1 or symptom.differs_in("missing"):
        return None
    if "Unsupported dilations" in symptom.said:
        return "MIGraphX hands it to MIOpen, which has no dilated pooling."
    if symptom.failure and symptom.failure.stage == "parse":
        return None
    lost = "ceil_mode" if site.attr("ceil_mode") else "p" if site.attr("p", 2) != 2 else None
    fault = f"loses its {lost}" if lost else "pads it wrongly"
    return f"MIGraphX rewrites a dilated pooling with gathers, and {fault}."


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
    with_rocmfix="`fix` pads first, or gathers the windows and reduces them, as for `pool-attribute`.",
    detect=detector(("MaxPool", "AveragePool", "LpPool"), _detect),
    log_pattern=r"Unsupported dilations for pooling",
)
