"""Keeps rules off vendors' operators that share a standard operator's name but not its meaning."""

from collections.abc import Callable

from rocmfix.rules.builder import Builder, Refusal
from rocmfix.rules.rule import Deployment, Repair, Replacement, Symptom
from rocmfix.rules.site import Site


def is_op(site: Site, *ops: str) -> bool:
    return not site.domain and site.op_type in ops


def repair(ops: tuple[str, ...], rewrite: Callable[[Site, Builder], Replacement], description: str) -> Repair:
    def guarded(site: Site, b: Builder) -> Replacement:
        if site.domain:
            raise Refusal(f"this {site.op_type} is of the domain {site.domain}, not the standard operator")
        return rewrite(site, b)

    return Repair(ops, guarded, description)


def unknown(*ops: str) -> Callable[[Symptom], str | None]:
    """Detects operators that the parser lacks."""

    def detect(symptom: Symptom) -> str | None:
        if is_op(symptom.site, *ops) and f"Unknown operator: {symptom.site.op_type}" in symptom.said:
            return f"MIGraphX has no {symptom.site.op_type} operator."
        return None

    return detect


def released_before(deployment: Deployment, major: int, minor: int) -> bool:
    """False where the user names no numbered release."""
    parts = (deployment.release or "").split(".")[:2]
    return all(part.isdecimal() for part in parts) and tuple(map(int, parts)) < (major, minor)
