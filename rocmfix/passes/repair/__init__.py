"""Repairs the nodes that MIGraphX gets wrong, each in a transaction."""
