from rocmfix.graph.operator_classes import RESIZES
from rocmfix.graph.tensors import is_float
from rocmfix.rules import Deployment, Mend, Rule, Site, Symptom, detector, is_op, repair
from rocmfix.rules.imaging import _resize_axes as axes
from rocmfix.rules.imaging._resize_gather import gather_and_weight

_REFUSED = (
    r"only nearest(?: and linear|, linear, and cubic) modes are supported|tf_crop_and_resize\W+ mode is not supported"
    r"|exclude_outside 1 is not supported|coordinate_transformation_mode \w+ not supported"
)


def _refused_setting(site: Site) -> str | None:
    return _refused_beside_the_mode(site) or ("cubic mode" if site.attr("mode") == "cubic" else None)


def _is_plain_cubic(site: Site) -> bool:
    has_other_faults = site.attr("antialias") or site.given.keys() & {"axes", "keep_aspect_ratio_policy"}
    return site.attr("mode") == "cubic" and not (has_other_faults or _refused_beside_the_mode(site))


def _refused_beside_the_mode(site: Site) -> str | None:
    if axes.coordinate_mode(site) in (axes.CROP, "half_pixel_symmetric"):
        return f"{axes.coordinate_mode(site)} coordinates"
    return "exclude_outside" if site.attr("exclude_outside") else None


def _detect(site: Site, symptom: Symptom) -> str | None:
    if symptom.failure:
        setting = _refused_setting(site)
        return f"MIGraphX's Resize does not support {setting}." if setting and "supported" in symptom.said else None
    if site.attr("mode") == "nearest":
        return None
    if site.attr("antialias"):
        return "MIGraphX ignores antialias, so it skips the filter that a shrinking Resize asks for."
    if not is_float(site.input(0).dtype):
        return "MIGraphX holds a linear Resize's weights in the input's integer type, where they become 0."
    return None


def _predict(site: Site, deployment: Deployment) -> str | None:
    if is_op(site, "Resize") and deployment.release and (setting := _refused_setting(site)):
        return f"Resize in ROCm {deployment.release} does not support {setting}."
    return None


RULE = Rule(
    code="resize-mode",
    title="Resize uses a mode that MIGraphX lacks",
    what="""The parser stops at a Resize in cubic mode, with `exclude_outside`, or with `tf_crop_and_resize` or
        `half_pixel_symmetric` coordinates. With `antialias`, or in linear mode on integers, it runs and gives wrong
        numbers.""",
    why="The parser builds nearest and linear interpolation only, from at most two neighbours on each axis.",
    releases="""Cubic mode, `exclude_outside` and `tf_crop_and_resize` are refused from ROCm 5.7 to 7.2.
        The rest was seen on 7.1.1.""",
    mend=Mend("7.14", "cubic mode", _is_plain_cubic),
    at_export="Interpolate floats in nearest or bilinear mode with `antialias=False`, if the model tolerates it.",
    with_rocmfix="""`fix` gathers and weights along each axis, with constants that grow only with the image's sides. The
        sizes or scales must be constant. ONNX does not say how interpolated integers round, so most of those need
        `--allow-approximate`.""",
    detect=detector(RESIZES, _detect),
    predict=_predict,
    predicted_severity="error",
    log_pattern=_REFUSED,
    repairs=(repair(RESIZES, gather_and_weight, "gather and weight along each axis"),),
)
