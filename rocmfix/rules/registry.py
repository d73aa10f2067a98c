"""Every rule. The first that detects a symptom explains it, so the general ones come last."""

from rocmfix.rules import general, imaging, indexing, numeric, quantized, shapes, signal, structure, vendor
from rocmfix.rules.rule import Repair, Rule

_FAMILIES = (structure, shapes, imaging, signal, indexing, quantized, vendor, numeric, general)

RULES: tuple[Rule, ...] = (*general.MISREADINGS, *(rule for family in _FAMILIES for rule in family.RULES))
BY_CODE = {code: rule for rule in RULES for code in (rule.code, *rule.aliases)}


def repairs_for(op_type: str) -> list[tuple[Rule, Repair]]:
    return [(rule, each) for rule in RULES for each in rule.repairs if each.ops is None or op_type in each.ops]
