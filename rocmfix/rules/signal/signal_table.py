"""Windows and the mel matrix: tables that follow from a few numbers."""

from rocmfix.rules import Builder, Rule, Site, Value, repair, unknown
from rocmfix.rules.general.unknown_operator import fold
from rocmfix.rules.signal._fourier import MISSING

_OPS = ("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix")


def store_table(site: Site, b: Builder) -> list[Value | None]:
    for position in range(len(site.inputs)):
        _ = site.input(position).scalar  # its refusal names the input to pin
    return fold(site, b)


RULE = Rule(
    code="signal-table",
    title="MIGraphX has no window or mel-matrix operators",
    what="The parser stops at HannWindow, HammingWindow, BlackmanWindow or MelWeightMatrix as an unknown operator.",
    why="The operators are not implemented, although their results are constant in nearly every model.",
    releases="Every release up to ROCm 7.2.",
    at_export="Compute the table once and store it as a buffer of the module.",
    with_rocmfix="`freeze` and `fix` store the table as a constant. Its size must not depend on the input's values.",
    detect=unknown(*_OPS, message=MISSING),
    log_pattern=r"Unknown operator: (?:(?:Hann|Hamming|Blackman)Window|MelWeightMatrix)\b",
    repairs=(repair(_OPS, store_table, "store the table as a constant"),),
)
