"""Control flow, sequences and how a file is stored."""

from rocmfix.rules.rule import Rule

RULES: tuple[Rule, ...] = ()
