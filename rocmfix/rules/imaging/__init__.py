"""Resizing, padding, convolution, pooling and sampling."""
