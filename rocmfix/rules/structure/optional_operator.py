from rocmfix.rules import Repair, Rule, Site, Symptom, detector
from rocmfix.rules.structure._flatten import flatten

_OPS = ("Optional", "OptionalGetElement", "OptionalHasElement")


def detect(site: Site, symptom: Symptom) -> str | None:
    return f"{site.op_type} works on a value that may be absent, and MIGraphX has no optional type."


RULE = Rule(
    code="optional-operator",
    title="Optional values are not supported",
    what="Parsing stops with `Unknown operator` at Optional, OptionalGetElement or OptionalHasElement.",
    why="MIGraphX has no type for a value that may be absent. TorchScript exports one for `Optional[Tensor]`.",
    releases="No release up to ROCm 7.2 has these operators.",
    at_export="Export by tracing, with each optional argument either given or left out.",
    with_rocmfix="""`rocmfix fix` wires the wrapped tensor through, and decides the tests for its presence. An
        optional that is a model input or output cannot be mended.""",
    detect=detector(_OPS, detect),
    log_pattern=r"Unknown operator: Optional",
    repairs=(Repair(_OPS, flatten, "wire the wrapped value straight through"),),
)
