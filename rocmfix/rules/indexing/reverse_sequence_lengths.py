import math

from rocmfix.rules import Builder, Repair, Rule, Site, Symptom, Value, detector
from rocmfix.rules.shapes.layout import numbered


def detect(site: Site, symptom: Symptom) -> str | None:
    if site.input(1).constant is None:
        return f"Its lengths '{site.input(1).name}' are known only at run time, and MIGraphX needs them while parsing."
    return None


def gather_reversed(site: Site, b: Builder) -> Value:
    x, time = site.input(0), site.attr("time_axis")
    batch, shape = 1 - time, x.shape
    steps, entries = b.const(numbered(time, shape[time], 2)), numbered(batch, shape[batch], 2)
    lengths = b.Reshape(site.input(1), entries.shape)
    # Lengths past the end are invalid, but a GPU's Gather would read out of bounds and say nothing.
    lengths = b.Where(b.Greater(lengths, shape[time]), shape[time], lengths)
    source = b.Where(b.Less(steps, lengths), lengths - 1 - steps, steps)
    rows = source + entries * shape[1] if time else source * shape[1] + entries
    return b.reshape(b.Gather(b.Reshape(x, [-1, math.prod(shape[2:])]), b.Reshape(rows, [-1])), shape)


RULE = Rule(
    code="reverse-sequence-lengths",
    title="ReverseSequence needs constant lengths",
    what="Parsing stops with `REVERSESEQUENCE: cannot handle variable sequence_lens`.",
    why="MIGraphX slices and reverses each batch entry while parsing, though the result's shape is always the same.",
    releases="From ROCm 5.2 to 7.2.",
    at_export="Gather with indices computed from the lengths, or use `flip` where no entry is padded.",
    with_rocmfix="`rocmfix fix` computes each step's source from the lengths, and gathers.",
    detect=detector(("ReverseSequence",), detect),
    log_pattern=r"cannot handle variable sequence_lens",
    repairs=(Repair(("ReverseSequence",), gather_reversed, "gather with indices computed from the lengths"),),
)
