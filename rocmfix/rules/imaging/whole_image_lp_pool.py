from rocmfix.rules import Builder, Rule, Site, Symptom, Value, detector, maths, precaution
from rocmfix.rules.hazard import predictor
from rocmfix.rules.imaging._pooling import pooled_axes

_OPS = ("GlobalLpPool", "LpPool")
_MESSAGE = "Its window is the whole image, so MIGraphX turns it into a reduction, and takes the maximum."


def _covers_the_image(site: Site) -> bool:
    if site.op_type == "GlobalLpPool":
        return True
    return all(
        each.window.kernel == each.window.span == each.size and each.count == 1 and not each.window.begin
        for each in pooled_axes(site)
    )


def _detect(site: Site, symptom: Symptom) -> str | None:
    if symptom.in_gpu_pipeline and symptom.differs_in("values") and _covers_the_image(site):
        return _MESSAGE
    return None


def reduce_to_norm(site: Site, b: Builder) -> Value:
    x, p = site.input(0), site.attr("p")
    wide, axes = maths.widened(b, x), list(range(2, x.rank))
    if p in (1, 2):
        norm = b.op(f"ReduceL{p:.0f}", wide, axes=axes)
    else:
        total = b.ReduceSum(b.Pow(b.Abs(wide), b.const(p, wide.dtype)), axes=axes)
        norm = b.Pow(total, b.const(1 / p, wide.dtype))
    return maths.narrowed(b, norm, x.dtype)


def _predict(site: Site) -> str | None:
    return _MESSAGE if _covers_the_image(site) and max(site.attr("strides", [1])) == 1 else None


RULE = Rule(
    code="whole-image-lp-pool",
    title="GlobalLpPool gives the maximum",
    what="GlobalLpPool returns the largest value of each channel. So does an LpPool whose window is the whole image.",
    why="""MIGraphX's `rewrite_pooling` pass turns a pooling over the whole image into a reduction. It knows the mean,
        and takes every other kind for a maximum.""",
    releases="Seen on 7.1.1, on the simulator (gfx90a). `ref` does not run that pass.",
    at_export="Write the norm out, for example with `torch.linalg.vector_norm(x, p, dim=(2, 3), keepdim=True)`.",
    with_rocmfix="""`fix` computes the norm with a reduction. It does so on `ref` too.""",
    detect=detector(_OPS, _detect),
    predict=predictor(_OPS, _predict),
    repairs=(precaution(_OPS, reduce_to_norm, "compute the norm with a reduction", where=_covers_the_image),),
)
