"""`lanewise.onnx`."""
