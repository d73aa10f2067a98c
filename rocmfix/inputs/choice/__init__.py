"""Chooses the sizes that the user left open."""
