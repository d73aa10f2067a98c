from rocmfix.rules import Builder, Mend, Refusal, Repair, Rule, Site, Symptom, Value, detector
from rocmfix.rules.shapes.layout import packed


def detect(site: Site, symptom: Symptom) -> str | None:
    if not symptom.failure or symptom.failure.kind not in ("hang", "memory"):
        return None
    copies = sum(count - 1 for count in site.input(1).array.tolist())
    return f"MIGraphX makes a Concat for each repeat, {copies:,} here, and its time and memory grow with their square."


def broadcast(site: Site, b: Builder) -> Value:
    x, repeats = site.input(0), site.input(1).array.tolist()
    if len(repeats) != x.rank or 0 in (*repeats, *x.shape):
        raise Refusal("its result is empty, or its repeats do not match its input's rank")
    if set(repeats) <= {1}:
        return x
    pairs = list(zip(repeats, x.shape, strict=True))
    # Axes of size 1 are left out, to keep the rank low.
    axes = [each for count, size in pairs for each in ((1, count), (size, size)) if each[1] > 1]
    before, after = zip(*axes, strict=True)
    return packed(b, b.Expand(packed(b, x, before), after), [count * size for count, size in pairs])


RULE = Rule(
    code="tile-many-repeats",
    title="Tile with many repeats does not finish compiling",
    what="Compiling takes minutes or runs out of memory, with no message.",
    why="MIGraphX expands Tile into a chain of one Concat for each repeat, and each copies all that came before.",
    releases="The chain is in the source from ROCm 5.2 to 7.2. Seen on 7.1.1.",
    mend=Mend("7.14"),
    at_export="Use `expand` instead of `repeat`, with a `reshape` where the axis is longer than 1.",
    with_rocmfix="`rocmfix fix` broadcasts with Expand and reshapes.",
    detect=detector(("Tile",), detect),
    repairs=(Repair(("Tile",), broadcast, "broadcast with Expand and reshape"),),
)
