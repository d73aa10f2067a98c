"""Rules that hold for any operator."""

from rocmfix.rules.rule import Rule

RULES: tuple[Rule, ...] = ()
