"""Slice, Gather, scatter and their kin."""

from rocmfix.rules.rule import Rule

RULES: tuple[Rule, ...] = ()
