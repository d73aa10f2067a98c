import numpy as np

from rocmfix.graph.protos import bodies
from rocmfix.rules import Builder, Refusal, Repair, Rule, Site, Symptom, Value, detector
from rocmfix.rules.shapes.layout import packed, sizes
from rocmfix.rules.structure._containers import MOST_NODES
from rocmfix.rules.structure._flatten import flatten
from rocmfix.rules.structure._rebuild import BodyBuilder, steady_loop
from rocmfix.rules.structure.loop_trip_count import UNBOUNDED

MOST_STACKED = 65535
"""MIGraphX's own cap on the rows of a stacked output."""


def detect(site: Site, symptom: Symptom) -> str | None:
    carried = site.inputs[2:]
    for position, start in enumerate(carried[: len(site.node.output)]):
        end = site.facts.values.spec(site.node.output[position])
        if start and end and None not in (sizes(start), end.dims) and sizes(start) != end.dims:
            return f"'{start.name}' goes from {start.spec} to {end} as it runs, and MIGraphX gives a body one shape."
    if "Incorrect shape" in symptom.said:
        return "A value that it carries has other sizes or strides than its body declares, and MIGraphX needs both."
    stacked = (site.facts.values.spec(name) for name in site.node.output[len(carried) :])
    if symptom.differs_in("shape") and any(s and len(s.shape or ()) == 1 for s in stacked):
        return "It stacks a scalar from each trip, and MIGraphX gives the result an extra axis of size 1."
    return None


def declare_and_pack(site: Site, b: Builder) -> list[Value | None]:
    body, start = BodyBuilder(site), [site.input(position) for position in range(2, len(site.inputs))]
    count, condition = site.optional(0) or b.const(UNBOUNDED, np.int64), site.optional(1) or b.const(True)
    trip, going = body.input(np.int64, ()), body.input(np.bool_, ())
    state = [body.input(each.dtype, each.shape) for each in start]
    goes_on, *results = body.play(bodies(site.node)["body"], [trip, going, *state])
    trips = None
    runs_through = _is_true(condition) and (goes_on is going or _is_true(goes_on))
    if runs_through and site.optional(0) and count.constant is not None:
        trips = int(count.scalar)
    kept = [position for position in range(len(results)) if position < len(state) or site.wants(position)]
    if trips is not None and len(kept) > len(state) and not 0 < trips <= MOST_STACKED:
        raise Refusal(f"MIGraphX stacks the results of 1 to {MOST_STACKED:,} trips, not of {trips:,}")
    inputs = [packed(b, count, ()), packed(b, condition, ()), *start]
    outputs = steady_loop(b, body, inputs, [body.b.reshape(goes_on, ()), *(results[at] for at in kept)], trips)
    by_position = dict(zip(kept, outputs, strict=True))
    return [by_position.get(position) for position in range(len(results))]


def _is_true(condition: Value) -> bool:
    return condition.constant is not None and bool(condition.scalar)


RULE = Rule(
    code="loop-state-shape",
    title="A Loop's state does not keep one declared shape",
    what="""The model compiles, then fails to run with `Incorrect shape … for parameter`. A scalar stacked from each
        trip comes out as `[trips, 1]`.""",
    why="""MIGraphX compiles a body once, for the shapes that the body declares, with 1 for each open size. Every trip
        must hand on exactly those sizes, with plain strides. State that grows, such as a list built with Concat, does
        not; nor does a transposed result.""",
    releases="Seen on ROCm 7.1.1.",
    at_export="Export by tracing, which unrolls the loop. Or preallocate the state at its final size.",
    with_rocmfix=f"""`rocmfix fix` declares the shapes where they stay the same. Otherwise it unrolls a loop whose
        number of trips is known, up to {MOST_NODES:,} nodes.""",
    detect=detector(("Loop",), detect),
    repairs=(
        Repair(("Loop",), declare_and_pack, "declare the body's shapes and give its results plain strides"),
        Repair(("Loop",), flatten, "unroll the loop"),
    ),
)
