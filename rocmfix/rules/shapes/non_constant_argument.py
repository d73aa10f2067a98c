import math

import numpy as np

from rocmfix.rules import Builder, Refusal, Remedy, Repair, Rule, Site, Symptom, Value
from rocmfix.rules.builder import ON_THE_HOST
from rocmfix.rules.shapes import _distance, _sources
from rocmfix.rules.shapes.layout import from_start, packed

_LONGEST_RANGE = 1 << 22


def detect(symptom: Symptom) -> str | None:
    site = symptom.site
    arguments = _sources.run_time_arguments(site)
    if not arguments or not _sources.is_about_size(symptom) or symptom.differs_in("values"):
        return None
    sources = _sources.trace(site, list(arguments))
    named = " and ".join(f"{formal} ('{name}')" for name, formal in arguments.items())
    cause = f"MIGraphX needs {site.op_type}'s {named} while parsing, but"
    if not sources.inputs:
        return f"{cause} that follows from sizes that are left open. Give the sizes with --shape."
    return f"{cause} that comes from {sources.listed} at run time. If it never changes, use {sources.pins}."


def has_fixed_length(site: Site) -> bool:
    """Whether a Range or a Slice only moves with its run-time arguments, and keeps its length."""
    if site.op_type == "Range":
        return site.input(2).constant is not None and _is_fixed(site, site.input(0), site.input(1))
    return site.op_type == "Slice" and len(site.inputs) > 2 and _is_fixed(site, site.input(1), site.input(2))


def offset_range(site: Site, b: Builder) -> Value:
    start = site.input(0)
    if not has_fixed_length(site):
        raise _varying_length(site)
    (distance,), delta = _distance.distances(site, start, site.input(1)), site.input(2).scalar
    if distance is None or not delta or not math.isfinite(delta):
        raise Refusal("its step is not a finite number other than 0")
    count = max(math.ceil(distance / delta), 0)
    if count > _LONGEST_RANGE:
        raise Refusal(f"its {count:,} steps are over the limit of {_LONGEST_RANGE:,}", Remedy.OTHER_FLAGS)
    steps = np.arange(count) * delta
    if not count:
        return b.const(steps, start.dtype)
    working = np.dtype(np.float32) if "float16" in start.dtype.name else start.dtype
    return b.cast(b.cast(start, working) + steps, start.dtype)


def gather_window(site: Site, b: Builder) -> Value:
    if not _sources.run_time_arguments(site):
        raise Refusal("its bounds are constant")
    if not has_fixed_length(site):
        raise _varying_length(site)
    x, starts = site.input(0), site.input(1)
    lengths, known = _distance.distances(site, starts, site.input(2)), _distance.known_elements(site, starts)
    axes, steps = site.listed("axes", 3) or range(len(lengths)), site.listed("steps", 4) or [1] * len(lengths)
    for position, (axis, step, length, start) in enumerate(zip(axes, steps, lengths, known, strict=True)):
        if length is None or not step:
            raise _varying_length(site)
        if start is not None:
            x = b.Slice(x, [int(start)], [int(start + length)], [axis], [step])
            continue
        size, offsets = x.dim(axis), range(0, int(length), step)
        if not offsets or abs(offsets[-1]) >= size:
            raise Refusal(f"its window does not fit axis {axis}, so its length depends on where it starts")
        first = from_start(b, packed(b, b.slice(starts, 0, position, position + 1)), size)
        lowest, highest = max(0, -offsets[-1]), size - 1 - max(0, offsets[-1])
        first = b.Where(b.Less(first, lowest), b.const([lowest], np.int64), first)
        first = b.Where(b.Greater(first, highest), b.const([highest], np.int64), first)
        x = b.Gather(x, packed(b, first + np.array(offsets)), axis=axis % x.rank)
    site.approximate("a window that reaches past the edge is moved inside, where Slice would cut it short")
    return x


def _is_fixed(site: Site, start: Value, end: Value) -> bool:
    found = _distance.distances(site, start, end)
    return bool(found) and None not in found


def _varying_length(site: Site) -> Refusal:
    sources = _sources.trace(site, list(_sources.run_time_arguments(site)))
    if sources.is_data:
        return Refusal(f"its length depends on the data; {ON_THE_HOST}", Remedy.OTHER_FLAGS)
    return Refusal(f"its length depends on {sources.listed}; if that never changes, use {sources.pins}")


RULE = Rule(
    code="non-constant-argument",
    title="An argument that sets a size is known only at run time",
    what="""Range, TopK, Pad, Tile, Split and others do not parse. Reshape, Slice, Expand, Resize and ConstantOfShape
        may parse, but their result is dynamic, and a later node fails on it. The GPU target fails even with no later
        node: for ConstantOfShape it says `Gpu allocation failed`.""",
    why="""MIGraphX fixes every shape while parsing. It evaluates whatever follows from constants and input shapes,
        but this argument follows from the value of a model input.""",
    releases="""Range needs constants from ROCm 5.2 to 7.2, and then gets a dynamic shape.
        Reshape accepts a run-time shape from 6.0, with a dynamic
        result. The other operators were seen on 7.1.1, on `ref`; ConstantOfShape also on the simulator.""",
    at_export="""Pass the value as a Python number instead of a tensor, so that it is exported as a constant. For a
        window of fixed length, index with `start + torch.arange(length)`.""",
    with_rocmfix="""`--pin NAME=VALUE` turns the input into a constant. `rocmfix fix` rewrites a Range whose length is
        provably fixed. With `--allow-approximate` it also gathers a Slice window of fixed length, which differs only
        where the window reaches past the edge.""",
    detect=detect,
    log_pattern=(
        r"PARSE_(?:RANGE|TILE): .{0,12}dynamic shape is not supported|(?:k|`?pads`?) input must be constant"
        r"|not supported for non-constant inputs|non-constant `split`|cannot handle variable (?:axes|steps)"
        r"|lens\(\) called on a dynamic shape|Cannot mix static and dynamic input shapes"
    ),
    repairs=(
        Repair(("Range",), offset_range, "add the start to a constant range"),
        Repair(("Slice",), gather_window, "gather a window of fixed length"),
    ),
)
