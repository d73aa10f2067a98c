"""ONNX Runtime with its MIGraphX provider, in the Python that an application uses."""
