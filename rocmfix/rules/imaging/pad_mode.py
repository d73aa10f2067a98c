import numpy as np

from rocmfix.graph.tensors import Array
from rocmfix.rules import Builder, Deployment, Refusal, Rule, Site, Symptom, Value, detector, is_op, repair
from rocmfix.rules.imaging._axes import along, check_table, crop, pad, take
from rocmfix.rules.imaging._pads import fill_of, pads_of


def _survives_float32(fill: Array) -> bool:
    """MIGraphX keeps the value as a float32, and clamps it to the finite range."""
    with np.errstate(over="ignore"):
        narrow = fill.astype(np.float32)
    return bool(np.isfinite(narrow)) and narrow.item() == fill.item()


def _detect(site: Site, symptom: Symptom) -> str | None:
    mode = site.attr("mode")
    if "only supports constant" in symptom.said:
        return f"MIGraphX's Pad has no {mode} mode."
    if "`value` must be constant" in symptom.said:
        return "MIGraphX needs the value to pad with while it parses, and this one is computed at run time."
    begins, ends = pads_of(site)
    if min((*begins, *ends), default=0) < 0:
        return "A negative pad crops, which MIGraphX's Pad cannot do: it fails, or writes outside its buffer."
    if mode != "constant":
        if site.optional(3):
            return f"In {mode} mode, MIGraphX looks for Pad's axes in the wrong input."
        sides = zip(site.input(0).shape, begins, ends, strict=True)
        if mode == "reflect" and any(size == 1 and begin + end for size, begin, end in sides):
            return "MIGraphX reflects an axis of size 1 from outside the tensor."
    elif symptom.difference and (fill := fill_of(site)) is not None and not _survives_float32(fill):
        return f"MIGraphX keeps the value to pad with as a finite float32, which {fill} is not."
    return None


def _predict(site: Site, deployment: Deployment) -> str | None:
    if not is_op(site, "Pad"):
        return None
    mode = site.attr("mode")
    if (mode == "edge" and deployment.is_before("7.0")) or (mode == "wrap" and deployment.release):
        return f"Pad in ROCm {deployment.release} has no {mode} mode."
    return None


def crop_and_extend(site: Site, b: Builder) -> Value:
    begins, ends = pads_of(site)
    if site.attr("mode") == "constant":
        return _with_constant(site, b, begins, ends)
    y = crop(b, site.input(0), begins, ends)
    for axis, (begin, end) in enumerate(zip(begins, ends, strict=True)):
        if max(begin, end) > 0:
            check_table(max(begin, end))
            size = y.dim(axis)
            sides = np.arange(-begin, 0), np.arange(size, size + end)
            before, after = (
                [take(b, y, axis, _folded(site.attr("mode"), each, size))] if each.size else [] for each in sides
            )
            y = b.concat([*before, y, *after], axis)
    return y


def _folded(mode: str, positions: Array, size: int) -> Array:
    """The positions inside an axis that those outside it repeat."""
    if not size:
        raise Refusal(f"an empty axis has nothing to repeat in {mode} mode")
    if mode == "wrap":
        return positions % size
    if mode == "edge" or size == 1:
        return positions.clip(0, size - 1)
    if mode == "reflect":
        return np.asarray(size - 1 - np.abs(positions % (2 * size - 2) - (size - 1)))
    raise Refusal(f"ONNX defines no Pad mode '{mode}'")


def _with_constant(site: Site, b: Builder, begins: list[int], ends: list[int]) -> Value:
    x = site.input(0)
    if x.dtype == object:
        raise Refusal("MIGraphX has no strings")
    fill = fill_of(site)
    if fill is not None and _survives_float32(fill):
        return pad(b, x, begins, ends, fill.item())
    value = b.reshape(site.input(2), [1]) if fill is None else b.const(fill)
    y = pad(b, x, begins, ends)
    for axis, (begin, end) in enumerate(zip(begins, ends, strict=True)):
        if max(begin, end) > 0:
            check_table(y.dim(axis))
            source = np.arange(y.dim(axis)) - begin
            y = b.Where(along((source < 0) | (source >= x.dim(axis)), axis, x.rank), value, y)
    return y


RULE = Rule(
    code="pad-mode",
    title="Pad wraps, crops, or takes its value at run time",
    what="""The parser stops at `wrap` mode, at a value that is not constant, and at `axes` outside constant mode.
        Negative pads fail or corrupt memory. An infinite value, or one that float32 cannot hold, is changed
        silently.""",
    why="MIGraphX's Pad only adds elements, and holds its value as a float32 attribute.",
    releases="""No release from ROCm 5.7 to 7.14 has `wrap`, and `edge` came in 7.0. A run-time value is refused from
        6.0 to 7.2. The rest was seen on 7.1.1.""",
    at_export="Crop by slicing, wrap by concatenating slices, and pad with a constant.",
    with_rocmfix="""`fix` slices for negative pads, gathers the borders for the repeating modes, and fills in a run-time
        value with Where. The pads themselves must be constant.""",
    detect=detector(("Pad",), _detect),
    predict=_predict,
    predicted_severity="error",
    log_pattern=r"only supports constant(?:,| and) reflect|PARSE_PAD: input `value` must be constant",
    repairs=(repair(("Pad",), crop_and_extend, "slice, then gather or fill the borders"),),
)
