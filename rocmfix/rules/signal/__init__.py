"""Fourier transforms and windows."""

from rocmfix.rules.rule import Rule
from rocmfix.rules.signal import dft, signal_table, stft

RULES: tuple[Rule, ...] = (dft.RULE, stft.RULE, signal_table.RULE)
