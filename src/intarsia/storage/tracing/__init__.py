"""A network as an ONNX graph that takes images of any size. Start reading at `graph.py`."""
