"""Patterns of nodes that MIGraphX's optimizer joins wrongly."""
