"""Fourier transforms and windows."""

from rocmfix.rules.rule import Rule

RULES: tuple[Rule, ...] = ()
