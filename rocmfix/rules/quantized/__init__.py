"""Quantized operators and narrow types."""

from rocmfix.rules.rule import Rule

RULES: tuple[Rule, ...] = ()
