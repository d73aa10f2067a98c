"""Which operator a node is. A vendor's operator may share a standard one's name, and not its meaning."""

from collections.abc import Callable, Collection, Mapping
from functools import partial

from rocmfix.rules.builder import Builder, Refusal
from rocmfix.rules.rule import Detector, Repair, Replacement, Rewrite, Symptom
from rocmfix.rules.site import Site


def is_op(site: Site, *ops: str) -> bool:
    return not site.domain and site.op_type in ops


def detector(
    ops: Collection[str], detect: Callable[[Site, Symptom], str | None], domains: tuple[str, ...] = ("",)
) -> Detector:
    """`detect` is asked only about these operators."""
    return lambda seen: detect(seen.site, seen) if seen.site.op_type in ops and seen.site.domain in domains else None


def saying(ops: Collection[str], messages: Mapping[str, str]) -> Detector:
    """Detects a failure of these operators by some of MIGraphX's words."""
    return detector(ops, lambda _site, seen: next((messages[words] for words in messages if words in seen.said), None))


def unknown(*ops: str, message: str = "MIGraphX has no {op} operator.", domains: tuple[str, ...] = ("",)) -> Detector:
    """Detects operators that the parser lacks."""
    return detector(ops, lambda site, symptom: message.format(op=site.op_type) if symptom.is_unknown else None, domains)


def unknown_pattern(*ops: str) -> str:
    """What the log says of them."""
    return rf"Unknown operator: ({'|'.join(ops)})\b"


def repair(
    ops: Collection[str],
    rewrite: Rewrite,
    description: str,
    domains: tuple[str, ...] = ("",),
    *,
    where: Callable[[Site], object] | None = None,
    is_precaution: bool = False,
) -> Repair:
    """A repair that refuses the operators of other domains, and is not meant for a node that fails `where`."""

    def guarded(site: Site, b: Builder) -> Replacement:
        if site.domain not in domains:
            raise Refusal(f"this {site.op_type} is of the domain {site.domain}, not the standard operator")
        if where and not where(site):
            raise Refusal
        return rewrite(site, b)

    return Repair(ops, guarded, description, is_precaution=is_precaution)


precaution = partial(repair, is_precaution=True)
