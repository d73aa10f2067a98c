"""Divides a model between MIGraphX and the host, for a package."""
