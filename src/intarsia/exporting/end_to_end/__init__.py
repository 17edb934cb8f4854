"""A graph from an image to its mask, which does around the network what the predictor does.

Each file restates a part of `inference/` in ONNX Script, which compiles a function marked `@script()` to an ONNX
function and never runs it as Python. In those functions, `/` between integers rounds toward zero, and every value is a
tensor. Nothing here needs torch.
"""
