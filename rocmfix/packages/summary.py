"""What a report says of a package's parts."""

from rocmfix.findings import HostNode, NodeRef, Part, Profile
from rocmfix.graph.describe import model_info
from rocmfix.packages.contents import program_file
from rocmfix.plan.parts.placed import Placed
from rocmfix.plan.result import Plan

_TELLING_FIRST = ("fault", "unbounded", "random", "type", "size", "copies")


def profile_summary(number: int, plan: Plan) -> Profile:
    total = sum(part.operations for part in plan.parts) or 1
    parts = []
    for position, part in enumerate(plan.parts):
        info = model_info(part.model, "", 0)
        parts.append(
            Part(
                file=program_file(number, position, part),
                device="migraphx" if part.reasons is None else "host",
                nodes=info.nodes,
                share=part.operations / total,
                inputs=info.inputs,
                outputs=info.outputs,
                host_nodes=_host_nodes(part),
            )
        )
    share = sum(part.operations for part in plan.parts if part.reasons is None) / total
    return Profile(sizes=_sizes(plan), migraphx_share=share, parts=tuple(parts))


def _sizes(plan: Plan) -> str:
    stated = plan.request.sizes
    named = [f"{name}={size}" for name, size in stated.named.items()]
    shapes = [f"{name}={','.join(map(str, shape))}" for name, shape in stated.extents.items() if shape]
    return ", ".join(named) if named else " ".join(shapes)


def _host_nodes(part: Placed) -> tuple[HostNode, ...]:
    """One entry for each of the user's nodes, however many stand for it now."""
    found: dict[NodeRef, HostNode] = {}
    listed = [
        HostNode(node=part.model.origin(index), cause=reason.cause, detail=reason.detail, code=reason.code)
        for index, node in enumerate(part.model.nodes)
        if (reason := (part.reasons or {}).get(node.name))
    ]
    for each in sorted(listed, key=lambda each: _TELLING_FIRST.index(each.cause)):
        found.setdefault(each.node, each)
    return tuple(found.values())
