"""Finds MIGraphX and drives it from a worker process."""
