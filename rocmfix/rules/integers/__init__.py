"""Integer arithmetic, which the GPU pipeline does in floating point."""
