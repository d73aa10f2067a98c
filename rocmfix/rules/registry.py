"""Finds every rule. The first that detects a symptom explains it, and repairs of equal weight are tried in order."""

import pkgutil
from importlib import import_module

from rocmfix.rules.rule import Repair, Rule

_MISREADINGS = (
    *("provider-control-flow", "provider-rejects"),
    *("local-function", "operator-domain-ignored", "foreign-opset-version"),
)
"""Before all others: MIGraphX misreads the node or never gets it, so no rule about the operator itself applies."""

_FAMILIES = {
    "structure": (
        *("sparse-constant", "external-data-key-order", "subgraph-name-clash", "nested-control-flow"),
        *("sequence-operator", "optional-operator"),
        *("if-branch-shapes", "loop-trip-count", "loop-state-shape", "scan-form"),
    ),
    "shapes": ("empty-concat-input", "data-dependent-shape", "non-constant-argument"),
    "imaging": ("folded-pad", "resize-too-large", "resize-mode", "resize-spelling", "resize-old-opset"),
    "signal": (),
    "indexing": ("scatter-mean", "strided-indices"),
    "quantized": ("unsupported-element-type", "wide-quantization", "zero-scale", "quantized-concat"),
    "vendor": (),
    "integers": (),
    "fusion": ("tile-too-large",),
    "numeric": ("softmax-not-flattened", "reduction-edge-case"),
    "general": ("unknown-operator",),
}
"""In order, each with the rules that must come first because a later one of the family detects the same symptom."""


def family(name: str) -> list[Rule]:
    """The rules of a package, by file: each file's `RULES`, or else all that it holds at its top level."""
    package = import_module(f"rocmfix.rules.{name}")
    files = (vars(import_module(each.name)) for each in pkgutil.iter_modules(package.__path__, f"{package.__name__}."))
    found = [each for names in files for each in names.get("RULES", names.values()) if isinstance(each, Rule)]
    return _led_by(_FAMILIES[name], found)


def _led_by(codes: tuple[str, ...], rules: list[Rule]) -> list[Rule]:
    return sorted(rules, key=lambda rule: codes.index(rule.code) if rule.code in codes else len(codes))


RULES = tuple(_led_by(_MISREADINGS, [rule for name in _FAMILIES for rule in family(name)]))
BY_CODE = {rule.code: rule for rule in RULES}


def repairs_for(op_type: str) -> list[tuple[Rule, Repair]]:
    return [(rule, each) for rule in RULES for each in rule.repairs if each.ops is None or op_type in each.ops]
