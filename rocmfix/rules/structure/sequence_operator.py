from rocmfix.graph import protos
from rocmfix.rules import Repair, Rule, Symptom, is_op, unknown_pattern
from rocmfix.rules.structure._flatten import CONTAINER_OPS, flatten

_OPS = tuple(op for op in CONTAINER_OPS if "Sequence" in op)


def detect(symptom: Symptom) -> str | None:
    site = symptom.site
    if is_op(site, *_OPS):
        return f"{site.op_type} works on a sequence of tensors, and MIGraphX has no sequence type."
    if symptom.failure and any(each.op_type in _OPS for each in protos.inner_nodes(site.node)):
        return "Its body works on a sequence of tensors, and MIGraphX has no sequence type."
    return None


RULE = Rule(
    code="sequence-operator",
    title="Sequences of tensors are not supported",
    what="Parsing stops with `Unknown operator` at SplitToSequence, SequenceAt, ConcatFromSequence or their like.",
    why="""MIGraphX has no type for a list of tensors. PyTorch exports one for `split`, `chunk` and `unbind` on open
        sizes, and for a list that a scripted loop appends to.""",
    releases="No release up to ROCm 7.2 has any sequence operator.",
    at_export="Export by tracing and with fixed sizes, and pass or return each tensor of a list on its own.",
    with_rocmfix="""`rocmfix fix` follows each tensor through the sequences and wires it to its readers, also through
        a Loop with a known number of trips. A sequence that is a model input or output cannot be mended.""",
    detect=detect,
    log_pattern=unknown_pattern(*_OPS),
    repairs=(Repair(_OPS, flatten, "wire the tensors of the sequence straight through"),),
)
