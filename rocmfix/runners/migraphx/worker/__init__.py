"""The process that calls MIGraphX. Standard library only, and it must run on Python 3.8."""
