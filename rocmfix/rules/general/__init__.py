"""Rules that hold for any operator."""

from rocmfix.rules.general import (
    foreign_opset_version,
    gpu_precision,
    input_sizes,
    local_function,
    old_opset,
    operator_domain_ignored,
    unexplained,
    unknown_operator,
)
from rocmfix.rules.rule import Rule

MISREADINGS: tuple[Rule, ...] = (local_function.RULE, operator_domain_ignored.RULE, foreign_opset_version.RULE)
"""MIGraphX takes the node for something else, so no rule about the operator itself applies."""

RULES: tuple[Rule, ...] = (
    unknown_operator.RULE,
    input_sizes.OPEN_DIMENSION,
    input_sizes.OPEN_BATCH,
    input_sizes.SHARED_NAME,
    input_sizes.ZERO_SIZE,
    input_sizes.IMPOSSIBLE_SIZE,
    gpu_precision.INTEGERS,
    gpu_precision.DOUBLES,
    old_opset.RULE,
    *unexplained.RULES,
)
