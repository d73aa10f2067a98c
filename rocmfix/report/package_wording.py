"""What the formats for people say about a package's parts."""

from rocmfix.findings import HostNode, Part, Profile, ProviderUse
from rocmfix.inputs.phrases import some_of
from rocmfix.report.wording import Row, count, node_name, operator, percent

HEADINGS = ("part", "runs on", "arithmetic", "size")
_NOTABLE_WASTE = 1.05
_CAUSES = {
    "fault": "MIGraphX fails on it",
    "size": "size known only at run time",
    "unbounded": "cannot be bounded",
    "random": "draws random numbers",
    "type": "not a plain tensor",
    "copies": "not worth the copies",
    "rejected": "the provider rejects it",
    "dropped": "the provider drops it with a rejected node",
}


def title(profile: Profile) -> str:
    return f"Parts{f' for {profile.sizes}' if profile.sizes else ''}: {percent(profile.migraphx_share)} on MIGraphX"


def waste_sentence(waste: float, run: str) -> str:
    """Empty where padding costs next to nothing."""
    if waste < _NOTABLE_WASTE:
        return ""
    factor = f"{waste:.1f}" if waste < 10 else f"{waste:,.0f}"
    return f"With its padding, {run} does about {factor} times the arithmetic that the input needs."


def provider_sentence(use: ProviderUse) -> str:
    again = {None: "", True: ", and compiles again at each new size", False: ", and no new size compiles again"}
    return (
        f"It makes {count(use.partitions, 'partition')} in {count(use.compiles, 'compile')}{again[use.compiles_again]}."
    )


def device(part: Part) -> str:
    return "MIGraphX" if part.device == "migraphx" else "host"


def rows(profile: Profile) -> list[Row]:
    return [(part.file, device(part), percent(part.share), count(part.nodes, "node")) for part in profile.parts]


def alike(nodes: tuple[HostNode, ...]) -> list[list[HostNode]]:
    groups: dict[tuple[str, str | None], list[HostNode]] = {}
    for each in nodes:
        groups.setdefault((each.detail, each.code), []).append(each)
    return list(groups.values())


def names(group: list[HostNode], shown: int = 4) -> str:
    return some_of([f"{operator(each.node)} {node_name(each.node)}" for each in group], shown)


def brief(node: HostNode) -> str:
    return node.code or _CAUSES[node.cause]


def remarks(profile: Profile) -> list[str]:
    """What padding costs at worst, and why each node of the host is there."""
    waste = waste_sentence(profile.waste, f"a run at {profile.worst_at}")
    reasons = [
        f"On the host, {names(group)}: {group[0].detail.rstrip('.')}{f' ({group[0].code})' if group[0].code else ''}."
        for group in alike(tuple(each for part in profile.parts for each in part.host_nodes))
    ]
    return [waste, *reasons] if waste else reasons
