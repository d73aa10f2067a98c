import numpy as np

from rocmfix.rules import Builder, Refusal, Rule, Site, Symptom, Value, detector, is_op, repair
from rocmfix.rules.integers._formulas import BYTES_ADD_SINCE, cut_to, fenced, from_bool, is_emulated
from rocmfix.rules.integers._stretch import MARK

_CASTS = ("Cast", "CastLike")


def _can_fence(site: Site) -> bool:
    """Other rules take casts to bool, and those of the types that a GPU lacks."""
    source, target = site.input(0).dtype, site.output().dtype
    if source == target or site.node.doc_string == MARK:
        return False
    if source.kind != "b" and (is_emulated(source) or is_emulated(target)):
        return False
    return source.kind in "biuf" and target.kind in "iuf" and {source.kind, target.kind} != {"f"}


def detect(site: Site, symptom: Symptom) -> str | None:
    others = {each.index for each in symptom.group if is_op(each, *_CASTS)} - {site.index}
    if not symptom.differs_in("values") or not symptom.group or not _can_fence(site):
        return None
    source, target = site.input(0).dtype, site.output().dtype
    if any(each.index in others for each in site.consumers()) and not np.can_cast(source, target):
        return f"MIGraphX's optimizer joins two casts into one, so the values never become {target}."
    maker = site.producer(site.input(0))
    # A Cast before this one is the one that is lost.
    if symptom.in_gpu_pipeline and (others or source.kind == "b") and not (maker and maker.index in others):
        return "The GPU target moves a conversion across this Cast, so the nodes beside it get the wrong type."
    return None


def rewrite(site: Site, b: Builder) -> Value:
    if not _can_fence(site):
        raise Refusal
    x, target = site.input(0), site.output().dtype
    if x.dtype.kind == "b":
        x = from_bool(b, x)
    if target.kind == "f" or np.can_cast(x.dtype, target):
        return b.cast(x if site.input(0).dtype.kind == "b" else fenced(x), target)
    if target.itemsize == 1 and b.opset < BYTES_ADD_SINCE:
        return b.cast(fenced(cut_to(b, b.cast(x, np.int32), target)), target)
    return fenced(b.cast(x, target))


RULE = Rule(
    code="cast-optimized-away",
    title="The optimizer drops or moves a Cast",
    what="""A float that is cast to int32 and back keeps its fraction. An int32 Div before a cast to float16 is not
        rounded. A comparison of floats before a cast to an integer is done on integers. There is no message.""",
    why="""MIGraphX joins casts in a row into one. Near a cast between a narrow and a wide type, the GPU target also
        gives the wide type to a whole chain of elementwise nodes, even one that mixes integers and floats.""",
    releases="Seen on ROCm 7.1.1, on a simulated gfx90a.",
    at_export="Round with `torch.trunc` in place of casting to an integer and back. Cast integers straight to float32.",
    with_rocmfix="""`fix` puts `x + x - x` on the integer side of the Cast. That changes no value, and MIGraphX carries
        no conversion across it.""",
    detect=detector(_CASTS, detect),
    repairs=(repair(_CASTS, rewrite, "keep the optimizer from moving the cast"),),
    spans_nodes=True,
)
