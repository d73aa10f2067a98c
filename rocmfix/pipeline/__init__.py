"""The one way through every command: run its passes, diagnose, decide, write and report."""
