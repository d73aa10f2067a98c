"""Empty tensors, scalars and sizes that depend on data."""
