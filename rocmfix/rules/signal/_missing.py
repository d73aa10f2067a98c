"""MIGraphX has none of the signal operators, so their rules all detect the same way."""

from collections.abc import Callable

from rocmfix.rules.builder import Refusal
from rocmfix.rules.rule import Symptom
from rocmfix.rules.site import Site


def unknown(*ops: str) -> Callable[[Symptom], str | None]:
    def detect(symptom: Symptom) -> str | None:
        site = symptom.site
        if not site.domain and site.op_type in ops and f"Unknown operator: {site.op_type}" in symptom.said:
            return f"MIGraphX has no {site.op_type}, nor any other of ONNX's signal operators."
        return None

    return detect


def require_standard(site: Site) -> None:
    if site.domain:
        raise Refusal(f"this {site.op_type} is of the domain {site.domain}, not the standard operator")


def number(site: Site, position: int) -> float:
    """A constant scalar input."""
    array = site.input(position).array
    if array.size != 1:
        raise Refusal(f"its input {position} must be a single number")
    return float(array.item())
