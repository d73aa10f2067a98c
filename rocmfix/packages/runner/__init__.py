"""Runs a package. These modules are joined into its runner.py, so they need only NumPy and Python 3.8."""
