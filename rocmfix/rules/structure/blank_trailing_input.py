import re

from rocmfix.rules import Builder, Refusal, Repair, Rule, Site, Symptom, Value
from rocmfix.rules.structure._flatten import renamed_copy

# MIGraphX looks for blanks in these, so their faults have other causes.
_TOLERANT = ("Clip", "GRU", "LSTM", "Loop", "Pad", "RNN", "Resize", "Slice")
_OTHER_CAUSE = re.compile(r"Unknown operator|not supported|unsupported|attribute required", re.IGNORECASE)


def detect(symptom: Symptom) -> str | None:
    site = symptom.site
    if not _ends_blank(site) or site.op_type in _TOLERANT or _OTHER_CAUSE.search(symptom.said):
        return None
    return (
        f"Input {len(site.inputs) - 1} is a blank name, which in ONNX leaves it out. MIGraphX counts it as given, and "
        f"reads a tensor that does not exist."
    )


def drop_blanks(site: Site, b: Builder) -> list[Value]:
    if not _ends_blank(site):
        raise Refusal("its last input is not blank")
    node = renamed_copy(b, site.node, {})
    while node.input and not node.input[-1]:
        del node.input[-1]
    return b.emit(node, site.inputs[: len(node.input)])


def _ends_blank(site: Site) -> bool:
    return bool(site.node.input) and not site.node.input[-1]


RULE = Rule(
    code="blank-trailing-input",
    title="An optional input is left blank instead of left out",
    what="""A node such as `Conv(x, w, "")`, `Gemm(a, b, "")` or `Trilu(x, "")` fails to parse or crashes.""",
    why="""MIGraphX replaces a blank name with a placeholder that has no shape. Many of its parsers only count the
        inputs, so they think that the optional input is there.""",
    releases="The placeholder is in the source from ROCm 5.2 to 7.2. The failures were seen on 7.1.1.",
    at_export="Remove the blank names at the end of the node's inputs.",
    with_rocmfix="`rocmfix fix` removes them.",
    detect=detect,
    repairs=(Repair(None, drop_blanks, "drop the blank inputs at the end"),),
)
