"""Arithmetic, bit operators, reductions and normalisation."""

from rocmfix.rules.rule import Rule

RULES: tuple[Rule, ...] = ()
