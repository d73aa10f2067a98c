from collections.abc import Iterator

import numpy as np

from rocmfix.graph.operator_classes import CASTS, COMPARISONS, ELEMENTWISE, RESHAPES
from rocmfix.rules import Builder, Deployment, Rule, Site, Symptom, Value, detector, is_op, precaution
from rocmfix.rules.fusion._neighbours import only_operand
from rocmfix.rules.integers._formulas import BYTES_ADD_SINCE, cut_to, fenced, from_bool, is_emulated
from rocmfix.rules.integers._stretch import has_moved
from rocmfix.rules.integers._whole import may_have_fraction


def _can_fence(site: Site) -> bool:
    """Other rules take casts to bool, and those of the types that a GPU lacks."""
    source, target = site.input(0).dtype, site.output().dtype
    if source == target or has_moved(site):
        return False
    if source.kind != "b" and (is_emulated(source) or is_emulated(target)):
        return False
    return source.kind in "biuf" and target.kind in "iuf" and {source.kind, target.kind} != {"f"}


def detect(site: Site, symptom: Symptom) -> str | None:
    others = {each.index for each in symptom.group if is_op(each, *CASTS)} - {site.index}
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


def predict(site: Site, deployment: Deployment) -> str | None:
    if not is_op(site, *CASTS) or site.model.constants.issuperset(site.node.output):
        return None
    if site.input(0).spec is None or site.output().spec is None or not _can_fence(site):
        return None
    x, target = site.input(0), site.output().dtype
    if target.kind != "f" and _is_cast_again(site) and (may_have_fraction(site, x) or site.facts.ranges.wraps(site)):
        return f"MIGraphX's optimizer joins two casts into one, so the values never become {target}."
    return None if deployment.gpu_pipeline_seen else _moved_conversion(site)


def _moved_conversion(site: Site) -> str | None:
    x, target, chain = site.input(0), site.output().dtype, list(_chain_before(site))
    compares_floats = any(is_op(each, *COMPARISONS) and each.input(0).dtype.kind == "f" for each in chain)
    divides_integers = any(is_op(each, "Div") and each.input(0).dtype.kind in "iu" for each in chain)
    if (compares_floats and x.dtype.kind == "b" and target == np.int32) or (divides_integers and target == np.float16):
        return "The GPU target moves a conversion across this Cast, so the nodes beside it get the wrong type."
    return None


def _is_cast_again(site: Site) -> bool:
    readers = site.consumers()
    for each in readers:
        if is_op(each, *RESHAPES, "Transpose"):
            readers += each.consumers()
    return any(is_op(each, *CASTS) for each in readers)


def _chain_before(site: Site) -> Iterator[Site]:
    maker = site.producer(site.input(0))
    while maker and maker.op_type in ELEMENTWISE and (operand := only_operand(maker)):
        yield maker
        maker = maker.producer(operand)


def rewrite(site: Site, b: Builder) -> Value:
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
    with_rocmfix="""`fix` puts `x + x - x` on the integer side of the Cast, on every target. That changes no value,
        and MIGraphX carries no conversion across it.""",
    detect=detector(CASTS, detect),
    predict=predict,
    repairs=(precaution(CASTS, rewrite, "keep the optimizer from moving the cast", where=_can_fence),),
    spans_nodes=True,
    is_sure_on_a_gpu=True,
)
