"""Slice, Gather, scatter and their kin."""
