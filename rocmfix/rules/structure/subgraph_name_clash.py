from collections import Counter

from onnx import GraphProto

from rocmfix.graph import protos
from rocmfix.graph.operator_classes import CONTROL_FLOW
from rocmfix.rules import Builder, Refusal, Repair, Rule, Site, Symptom, Value, detector
from rocmfix.rules.structure._flatten import renamed_copy


def detect(site: Site, symptom: Symptom) -> str | None:
    if "existing in parent graph" in symptom.said:
        inputs = (value.name for graph in _inner_graphs(site) for value in graph.input)
        clashes = _shared_names(site)
        name = next((f" ('{each}')" for each in inputs if each in clashes), "")
        return (
            f"An input of its body{name} has a name that another graph uses too. ONNX allows that; MIGraphX does not."
        )
    is_inlined = site.op_type == "If" and site.node.input[0] in site.model.constants
    if is_inlined and symptom.difference and (clashes := _shared_names(site)):
        return (
            f"MIGraphX inlines an If whose condition is constant without renaming anything, so '{min(clashes)}' is "
            f"confused with the tensor of that name in another graph."
        )
    return None


def rename_apart(site: Site, b: Builder) -> list[Value]:
    inputs = Counter(value.name for graph in _inner_graphs(site) for value in graph.input)
    if not _shared_names(site) and max(inputs.values(), default=1) == 1:
        raise Refusal("no other graph uses the names in its body")
    return b.emit(renamed_copy(b, site.node, {}), site.inputs)


def _inner_graphs(site: Site) -> list[GraphProto]:
    return [graph for body in protos.subgraphs(site.node) for graph in protos.all_graphs(body)]


def _shared_names(site: Site) -> set[str]:
    """The names that its bodies define, and some graph outside the node does too."""
    inside = Counter(name for graph in _inner_graphs(site) for name in protos.defined_names(graph))
    everywhere = Counter(n for graph in protos.all_graphs(site.model.proto.graph) for n in protos.defined_names(graph))
    return {name for name, count in inside.items() if everywhere[name] > count}


RULE = Rule(
    code="subgraph-name-clash",
    title="Two bodies use the same name",
    what="""Parsing stops with `subgraph … has parameter name … existing in parent graph`, though each Loop parses on
        its own. Two Ifs with constant conditions that reuse a name give wrong numbers with no message.""",
    why="""In ONNX each body is a scope of its own. MIGraphX keeps one set of input names for the whole model, and
        keeps the names of a branch that it has inlined.""",
    releases="""The check against the enclosing graphs is in the source from ROCm 5.2 to 7.2. The clash between
        siblings and the wrong numbers were seen on 7.1.1.""",
    at_export="Give the tensors of each body names of their own.",
    with_rocmfix="`rocmfix fix` renames everything that the body defines.",
    detect=detector(CONTROL_FLOW, detect),
    log_pattern=r"has parameter name .{1,200} existing in parent graph",
    repairs=(Repair(CONTROL_FLOW, rename_apart, "rename the body's tensors apart"),),
)
