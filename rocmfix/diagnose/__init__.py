"""Finds every failing node by asking MIGraphX about cut-down models."""
