"""Quantized operators and narrow element types."""

from rocmfix.rules.quantized import (
    dynamic_quantize_zeros,
    integer_zero_point,
    packed_weights,
    qlinear_product,
    quantize_form,
    unsupported_element_type,
)
from rocmfix.rules.rule import Rule

RULES: tuple[Rule, ...] = (
    unsupported_element_type.RULE,
    integer_zero_point.RULE,
    qlinear_product.RULE,
    dynamic_quantize_zeros.RULE,
    quantize_form.RULE,
    packed_weights.RULE,
)
