"""Empty tensors, scalars and sizes that depend on data."""

from rocmfix.rules.rule import Rule
from rocmfix.rules.shapes import (
    data_dependent_shape,
    empty_concat_input,
    empty_tensor,
    non_constant_argument,
    scalar_rank,
)

RULES: tuple[Rule, ...] = (
    empty_concat_input.RULE,
    data_dependent_shape.RULE,
    non_constant_argument.RULE,
    empty_tensor.RULE,
    scalar_rank.RULE,
)
