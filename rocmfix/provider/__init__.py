"""A model through ONNX Runtime's MIGraphX provider: what happens to it there, and one file that works."""
