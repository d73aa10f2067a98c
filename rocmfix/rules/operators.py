"""Which operator a node is. A vendor's operator may share a standard one's name, and not its meaning."""

from collections.abc import Callable

from rocmfix.rules.builder import Builder, Refusal
from rocmfix.rules.rule import Deployment, Repair, Replacement, Symptom
from rocmfix.rules.site import Site


def is_op(site: Site, *ops: str) -> bool:
    return not site.domain and site.op_type in ops


def is_unknown(symptom: Symptom) -> bool:
    return "Unknown operator" in symptom.said


def has_wrong_values(symptom: Symptom) -> bool:
    return symptom.difference is not None and symptom.difference.kind == "values"


def unknown(*ops: str, message: str = "MIGraphX has no {op} operator.") -> Callable[[Symptom], str | None]:
    """Detects standard operators that the parser lacks."""

    def detect(symptom: Symptom) -> str | None:
        return message.format(op=symptom.site.op_type) if is_op(symptom.site, *ops) and is_unknown(symptom) else None

    return detect


def repair(
    ops: tuple[str, ...],
    rewrite: Callable[[Site, Builder], Replacement],
    description: str,
    domains: tuple[str, ...] = ("",),
) -> Repair:
    """A repair that refuses the operators of other domains."""

    def guarded(site: Site, b: Builder) -> Replacement:
        if site.domain not in domains:
            raise Refusal(f"this {site.op_type} is of the domain {site.domain}, not the standard operator")
        return rewrite(site, b)

    return Repair(ops, guarded, description)


def released_before(deployment: Deployment, major: int, minor: int) -> bool:
    """False where the user names no numbered release."""
    parts = (deployment.release or "").split(".")[:2]
    return all(part.isdecimal() for part in parts) and tuple(map(int, parts)) < (major, minor)
