"""What a model should compute: ONNX Runtime and onnx.reference, in a child process."""
