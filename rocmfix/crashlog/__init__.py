"""Reads a crash log from another machine."""
