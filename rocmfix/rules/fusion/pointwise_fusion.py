import numpy as np

from rocmfix.graph import edit, protos
from rocmfix.graph.operator_classes import CONTROL_FLOW
from rocmfix.rules import Builder, Refusal, Rule, Site, Symptom, Value, precaution
from rocmfix.rules.barriers import gathered


def detect(symptom: Symptom) -> str | None:
    failure = symptom.failure
    if failure and symptom.group and failure.compiler_pass == "fuse_pointwise":
        return "MIGraphX fails while it joins these nodes into one kernel."
    return None


def needs_precaution(site: Site) -> str | None:
    return "Fusing may move a tensor that its body reads, and then never ends." if _movable(site) else None


def _movable(site: Site) -> list[str]:
    """What its bodies read and a fusion may move: a later node shares a tensor with the nodes that compute it."""
    model, fixed = site.model, site.facts.dependence.fixed
    waited_for = model.ancestors(model.producer[name] for name in site.node.input if name in model.producer)
    found = []
    for name in dict.fromkeys(name for body in protos.subgraphs(site.node) for name in protos.captured_names(body)):
        maker = model.producer.get(name)
        if maker is None or name in fixed or (maker in waited_for and model.nodes[maker].op_type == "GatherND"):
            continue
        sources = model.ancestors([maker], through=lambda each: each not in fixed)
        shared = {each for index in sources for each in (*model.reads[index], *model.writes[index])} - fixed
        if any(not shared.isdisjoint(node.input) for node in model.nodes[maker + 1 :] if node.name != site.node.name):
            found.append(name)
    return found


def wait_for_copies(site: Site, b: Builder) -> list[Value]:
    """No fusion moves a copy that comes last. None joins nodes around this one, once an input of it needs the copy."""
    last = site.input(len(site.inputs) - 1)
    is_count_or_condition = site.op_type == "Loop" and len(site.inputs) <= 2
    is_decided = site.op_type == "If" and last.constant is not None
    if is_count_or_condition or is_decided or b.opset < 11:
        raise Refusal
    copies = {name: gathered(b, site.value(name)) for name in _movable(site)}
    last = _after(b, last, list(copies.values()))
    node = b.copy(site.node)
    node.input[-1] = last.name
    for body in protos.subgraphs(node):
        edit.rename_in_graph(body, {name: copy.name for name, copy in copies.items()})
    return b.emit(node, [*site.inputs[:-1], last])


def _after(b: Builder, x: Value, others: list[Value]) -> Value:
    """`x`, taken from a table at an index that is always 0, and that MIGraphX has to compute from the others."""
    firsts = [b.cast(b.slice(b.Reshape(each, [-1]), 0, 0, 1), np.float32) for each in others]
    total = sum(firsts[1:], firsts[0])
    index = b.cast(b.Less(total, total), np.int64)
    return b.reshape(b.GatherND(b.Reshape(x, [1, -1]), index), x.shape)


RULE = Rule(
    code="pointwise-fusion",
    title="Fusing pointwise nodes fails",
    what="The pass `fuse_pointwise` throws, fails an assertion or never ends. Only the simulator names the pass.",
    why="""MIGraphX joins neighbouring pointwise nodes into one kernel, which may have several outputs. It miscounts
        the inputs where two of them become the same broadcast. It moves the nodes in between, and loops for ever if
        the body of an If or a loop reads one of those.""",
    releases="Seen on 7.1.1, on the simulator.",
    at_export="No change at export is known to help.",
    with_rocmfix="""`rocmfix fix` gives such a body copies that cannot be moved. For the rest, it searches for the
        fewest barriers that stop the fusion.""",
    detect=detect,
    needs_precaution=needs_precaution,
    only_precautions=(precaution(CONTROL_FLOW, wait_for_copies, "give its body copies that fusing cannot move"),),
    spans_nodes=True,
    mended_by_barriers=True,
)
