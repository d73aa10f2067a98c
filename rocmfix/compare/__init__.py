"""Decides whether two sets of numbers truly differ, and what a run will cost."""
