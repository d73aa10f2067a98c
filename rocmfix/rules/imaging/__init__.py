"""Resizing, padding, convolution, pooling and sampling."""

from rocmfix.rules.rule import Rule

RULES: tuple[Rule, ...] = ()
