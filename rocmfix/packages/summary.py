"""What a report says of a package's parts."""

import itertools
from collections.abc import Sequence

from rocmfix.findings import HostNode, NodeRef, Part, Profile
from rocmfix.graph.describe import model_info
from rocmfix.packages.contents import program_file, size_ranges
from rocmfix.packages.runner.manifest import waste_at
from rocmfix.plan.parts.placed import Placed
from rocmfix.plan.result import Plan

_TELLING_FIRST = ("fault", "unbounded", "random", "type", "size", "copies")


def profile_summary(number: int, plans: Sequence[Plan]) -> Profile:
    plan = plans[number]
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
    waste, worst_at = _worst_waste(plan, plans[:number])
    return Profile(sizes=_sizes(plan), migraphx_share=share, parts=tuple(parts), waste=waste, worst_at=worst_at)


def _worst_waste(plan: Plan, smaller: Sequence[Plan]) -> tuple[float, str | None]:
    """It is at the least sizes that no smaller profile takes."""
    ranges, stored = plan.request.ranges, size_ranges(plan)
    rivals = [each.request.sizes.known for each in smaller if str(each.pinned) == str(plan.pinned)]
    ends = [[shapes[each.places[0][0]][each.places[0][1]] for each in ranges] for shapes in rivals]
    choices = [
        {each.low, *(min(end[at] + each.step, each.high) for end in ends if not each.sum_of)}
        for at, each in enumerate(ranges)
    ]
    served = [sizes for sizes in itertools.product(*choices) if not any(_fits(sizes, end) for end in ends)]
    worst = max(served, key=lambda sizes: waste_at(stored, sizes), default=None)
    if not worst:
        return 1, None
    words = (f"{each.name}={size}" for each, size in zip(ranges, worst, strict=True) if not each.sum_of)
    return waste_at(stored, worst), ", ".join(words)


def _fits(sizes: Sequence[int], uppers: Sequence[int]) -> bool:
    return all(size <= upper for size, upper in zip(sizes, uppers, strict=True))


def _sizes(plan: Plan) -> str:
    stated = plan.request.sizes
    named = [f"{name}={size}" for name, size in stated.named.items()]
    shapes = [f"{name}={','.join(map(str, shape))}" for name, shape in stated.extents.items() if shape]
    pins = [f"{name}={str(value.item()).lower()}" for name, value in plan.pinned.items()]
    return ", ".join([*pins, *named]) if named else " ".join([*pins, *shapes])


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
