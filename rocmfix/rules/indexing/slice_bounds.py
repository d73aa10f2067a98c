import numpy as np

from rocmfix.rules import Builder, Refusal, Repair, Rule, Site, Symptom, Value, detector

_MOST_INDICES = 1 << 17


def detect(site: Site, symptom: Symptom) -> str | None:
    if any(each and each.constant is None for each in site.inputs[1:]):
        return None
    cuts = _cuts(site)
    if _lacks_axes(site) and (len(cuts) < site.input(0).rank or len(site.inputs) > 3):
        return (
            f"It leaves its axes out, which in ONNX means the first {len(cuts)}. MIGraphX then slices every axis, or "
            f"reads the bounds wrongly."
        )
    if any(step < 0 for *_, step in cuts):
        return "It steps backward. MIGraphX shifts such bounds by 1 before clamping, which fails at the ends."
    if site.node.input[-1] == "":
        return "Its last input is a blank name, which MIGraphX takes for a tensor."
    return None


def spell_axes_out(site: Site, b: Builder) -> Value:
    if not _lacks_axes(site):
        raise Refusal("it names its axes")
    axes, starts, ends, steps = zip(*_cuts(site), strict=True)
    return b.Slice(site.input(0), starts=starts, ends=ends, axes=axes, steps=_unless_ones(steps))


def slice_forward(site: Site, b: Builder) -> Value:
    x, picks = site.input(0), _picks(site)
    if not picks:
        return x
    forward = [each if each.step > 0 else each[::-1] for each in picks.values()]
    starts, ends = [each[0] for each in forward], [each[-1] + 1 for each in forward]
    steps = _unless_ones(tuple(each.step if len(each) > 1 else 1 for each in forward))
    x = b.Slice(x, starts=starts, ends=ends, axes=list(picks), steps=steps)
    if backward := [axis for axis, each in picks.items() if each.step < 0 and len(each) > 1]:
        last = [-1] * len(backward)
        x = b.Slice(x, starts=last, ends=[-len(picks[axis]) - 1 for axis in backward], axes=backward, steps=last)
    return x


def gather_positions(site: Site, b: Builder) -> Value:
    x, picks = site.input(0), _picks(site)
    if sum(map(len, picks.values())) > _MOST_INDICES:
        raise Refusal(f"it would need over {_MOST_INDICES:,} stored indices")
    for axis, each in picks.items():
        x = b.Gather(x, np.array(each, np.int64), axis=axis)
    return x


def _lacks_axes(site: Site) -> bool:
    return site.optional(3) is None and "axes" not in site.given


def _unless_ones(steps: tuple[int, ...]) -> tuple[int, ...] | None:
    return None if set(steps) == {1} else steps


def _cuts(site: Site) -> list[tuple[int, int, int, int]]:
    """Axis, start, end and step, from the inputs or, before opset 10, the attributes."""
    starts, ends, axes, steps = map(site.listed, ("starts", "ends", "axes", "steps"), range(1, 5))
    if not starts or not ends or 0 in steps:
        raise Refusal("it has no bounds, or a step of 0")
    return list(zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=False))


def _picks(site: Site) -> dict[int, range]:
    """The positions kept on each axis that it changes."""
    x, picks = site.input(0), {}
    for axis, start, end, step in _cuts(site):
        size = x.dim(axis)
        start, end = (bound + size if bound < 0 else bound for bound in (start, end))
        last, before = (size, 0) if step > 0 else (size - 1, -1)
        kept = range(max(min(start, last), 0), max(min(end, last), before), step)
        if not kept or not size:
            raise Refusal("its result is empty")
        if kept != range(size):
            picks[axis % x.rank] = kept
    return picks


RULE = Rule(
    code="slice-bounds",
    title="Slice misreads default axes and backward bounds",
    what="""A Slice returns the wrong shape with no message, or aborts. This happens without `axes`, or with a negative
        step and a bound at the very end of the axis or beyond it.""",
    why="""Without `axes`, MIGraphX slices all axes, even if there are fewer bounds than axes. For a negative step, it
        adds 1 to both bounds before it limits them to the axis. So the largest int64 overflows, and an end of -1
        becomes 0.""",
    releases="Both are in the source from ROCm 5.2 to 7.2. Seen on 7.1.1.",
    at_export="Name the axes, and give bounds that lie within the tensor.",
    with_rocmfix="""`rocmfix fix` adds the `axes`. For a negative step, it computes the real bounds, slices forward, and
        reverses the result.""",
    detect=detector(("Slice",), detect),
    repairs=(
        Repair(("Slice",), spell_axes_out, "spell the axes out"),
        Repair(("Slice",), slice_forward, "slice forward within explicit bounds"),
        Repair(("Slice",), gather_positions, "gather the positions that it keeps"),
    ),
)
