"""Find, explain and repair what stops an ONNX model from running on MIGraphX."""
