"""Quantized operators and narrow element types."""
