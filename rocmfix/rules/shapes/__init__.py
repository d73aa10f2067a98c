"""Empty tensors, scalars and sizes that depend on data."""

from rocmfix.rules.rule import Rule

RULES: tuple[Rule, ...] = ()
