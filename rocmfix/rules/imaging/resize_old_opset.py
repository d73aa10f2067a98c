from rocmfix.graph.operator_classes import RESIZES
from rocmfix.rules import Rule, Site, Symptom, detector
from rocmfix.rules.imaging._resize_axes import is_legacy


def _detect(site: Site, symptom: Symptom) -> str | None:
    if is_legacy(site) and symptom.difference:
        return (
            f"{site.op_type} of opset {site.opset} measures positions from the corner. "
            "MIGraphX measures them from pixel centres, the default since opset 11."
        )
    return None


RULE = Rule(
    code="resize-old-opset",
    title="Upsample or an opset 10 Resize is shifted by part of a pixel",
    what="The node runs, but in linear mode, or in nearest mode with a fractional scale, its numbers are wrong.",
    why="""Before opset 11, coordinates were always `asymmetric`. MIGraphX uses `half_pixel` wherever the attribute is
        absent.""",
    releases="Seen on 7.1.1.",
    at_export="Export with opset 11 or later, where the node names its coordinate mode.",
    with_rocmfix="`fix` gathers and weights along each axis at the old coordinates, and leaves the opset as it is.",
    detect=detector(RESIZES, _detect),
)
