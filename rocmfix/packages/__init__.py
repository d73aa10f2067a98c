"""Deployment packages: a model in parts, with the most on MIGraphX and the rest on the host."""
