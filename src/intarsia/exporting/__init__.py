"""ONNX files: float and int8, each checked against the model that it came from."""
