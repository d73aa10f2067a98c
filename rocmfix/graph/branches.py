"""The branches of an If."""

from collections.abc import Callable

from onnx import GraphProto, NodeProto, helper

from rocmfix.graph import edit, protos

BRANCHES = ("then_branch", "else_branch")


def branch_name(condition: object) -> str:
    return "then_branch" if condition else "else_branch"


def branch(node: NodeProto, condition: object) -> GraphProto:
    """The one that the If takes."""
    return protos.bodies(node)[branch_name(condition)]


def inlined(node: NodeProto, condition: object, own_name: Callable[[str], str], fresh: edit.Namer) -> GraphProto:
    """The nodes and weights that take the If's place and write its outputs. `own_name` renames what they define."""
    choice = NodeProto(attribute=[each for each in node.attribute if each.name == branch_name(condition)])
    edit.rename_bodies_apart(choice, own_name)
    body = branch(choice, condition)
    made, names, copies = {name for each in body.node for name in each.output}, {}, []
    for inner, outer in zip((value.name for value in body.output), node.output, strict=False):
        if outer and inner in made and inner not in names:
            names[inner] = outer
        elif outer:
            copies.append(helper.make_node("Identity", [names.get(inner, inner)], [outer], fresh(f"{outer}/Identity")))
    edit.rename_in_graph(body, names)
    body.node.extend(copies)
    return body
