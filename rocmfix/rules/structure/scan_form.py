import numpy as np

from rocmfix.rules import Builder, Refusal, Remedy, Repair, Rule, Site, Symptom, Value, detector
from rocmfix.rules.shapes.layout import packed
from rocmfix.rules.structure._containers import MOST_NODES
from rocmfix.rules.structure._flatten import flatten
from rocmfix.rules.structure._rebuild import BodyBuilder, steady_loop
from rocmfix.rules.structure._scan import ScanLayout
from rocmfix.rules.structure.loop_state_shape import MOST_STACKED


def detect(site: Site, symptom: Symptom) -> str | None:
    if "Unknown operator: Scan" in symptom.said:
        return "This MIGraphX has no Scan, which came with ROCm 6.3."
    if site.opset == 8:
        return "Opset 8's Scan has a batch axis and sequence lengths, and MIGraphX reads only the later form."
    if "does not match" in symptom.said or "Incorrect shape" in symptom.said:
        return "MIGraphX needs its body to declare every size in full, and cannot scan a vector into scalars."
    return None


def as_loop(site: Site, b: Builder) -> list[Value]:
    if site.opset <= 8:
        raise Refusal("opset 8's Scan can only be unrolled", Remedy.NEWER_OPSET)
    body, layout = BodyBuilder(site), ScanLayout(site.node, site.opset)
    inputs = [site.input(position) for position in range(len(site.inputs))]
    start, scanned = inputs[: layout.states], inputs[layout.states :]
    length = layout.length(scanned)
    if length > MOST_STACKED:
        raise Refusal(f"its {length:,} steps are over MIGraphX's limit of {MOST_STACKED:,}", Remedy.OTHER_FLAGS)
    trip, going = body.input(np.int64, ()), body.input(np.bool_, ())
    arguments = [body.input(each.dtype, each.shape) for each in start]
    for each, (axis, backward) in zip(scanned, layout.reads, strict=True):
        axis %= each.rank
        index = packed(body.b, length - 1 - trip if backward else trip, [1])
        item = body.b.Gather(each, index, axis=axis)
        arguments.append(packed(body.b, item, each.shape[:axis] + each.shape[axis + 1 :]))
    results = [going, *body.play(layout.body, arguments)]
    outputs = steady_loop(b, body, [b.const(length, np.int64), b.const(True), *start], results, length)
    for position, (axis, backward) in enumerate(layout.writes, layout.states):
        stacked = b.Gather(outputs[position], np.arange(length)[::-1]) if backward else outputs[position]
        order = list(range(1, stacked.rank))
        order.insert(axis % stacked.rank, 0)
        outputs[position] = b.transpose(stacked, order)
    return outputs


RULE = Rule(
    code="scan-form",
    title="A form of Scan that MIGraphX does not read",
    what="Parsing stops at a Scan of opset 8, one that hands its body scalars, or one whose body leaves sizes open.",
    why="MIGraphX turns Scan into a loop, and checks each slice against the shape that the body declares.",
    releases="Scan came with ROCm 6.3, and refuses opset 8 up to 7.2. The other forms were seen on 7.1.1.",
    at_export="Export with opset 9 or later and fixed sizes, and give each scanned item at least one axis.",
    with_rocmfix=f"`rocmfix fix` turns it into a Loop, or unrolls it, up to {MOST_NODES:,} nodes.",
    detect=detector(("Scan",), detect),
    log_pattern=r"Opset 8 version not supported|Sliced scan input \d+ shape|Unknown operator: Scan\b",
    repairs=(
        Repair(("Scan",), as_loop, "a Loop that gathers each step's inputs"),
        Repair(("Scan",), flatten, "unroll the scan"),
    ),
)
