"""Arithmetic, bit operators, reductions and normalisation."""
