"""PyTorch's two ways to ONNX: one records a run in under a second, and one reasons about sizes for ten or more.

Both give a graph from "image" to "scores" for any batch and size, whose weights keep their PyTorch names.
"""

import io
import warnings
from typing import Any
from unittest.mock import patch

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from intarsia.storage.onnx_file import open_session

OPSET = 18
FREE_AXES = {0: "batch", 2: "height", 3: "width"}
TOLERANCE = 0.01  # of the logits' spread over the image


def recorded_graph(module: nn.Module, example: Tensor, other_example: Tensor) -> onnx.ModelProto | None:
    """Record what a network does to an example. None if that might not hold for other sizes, or cannot be done.

    Args:
        module: The network, in evaluation mode. Its weights are changed.
        example: A batch of images.
        other_example: A batch that differs in each of the `FREE_AXES`, on which the graph is checked.
    """
    for tensor in module.state_dict().values():
        if tensor.is_floating_point() and tensor.ndim == 1:
            tensor.uniform_(0.5, 1)  # a branch whose gain starts at zero would escape the check
    try:
        graph = _record(module, example)
        found = open_session(graph.SerializeToString(), 1).run(None, {"image": other_example.numpy()})[0]
    except Exception:  # the recorder and ONNX Runtime fail in many ways, and the other tracer is tried next
        return None
    with torch.no_grad():
        expected = module(other_example)[0].numpy()
    if found.shape != expected.shape:
        return None
    is_same = np.abs(found - expected).max() <= TOLERANCE * expected.std(axis=(2, 3)).mean()
    return graph if is_same else None


def _record(module: nn.Module, example: Tensor) -> onnx.ModelProto:
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), patch("torch._C._jit_onnx_log"):  # which prints a failed graph
        # This warns that the network has branched on a size, or has taken one for a constant.
        warnings.simplefilter("error", torch.jit.TracerWarning)
        torch.onnx.export(
            module,
            (example,),
            file,  # type: ignore[arg-type]
            dynamo=False,
            input_names=["image"],
            output_names=["scores"],
            dynamic_axes={"image": FREE_AXES, "scores": FREE_AXES},
            opset_version=OPSET,
            do_constant_folding=False,
            keep_initializers_as_inputs=True,  # or weights of equal value would be merged
        )
    graph = onnx.load_from_string(file.getvalue())
    del graph.graph.input[1:]
    return graph


def symbolic_graph(module: nn.Module, example: Tensor) -> onnx.ModelProto:
    """Trace a network with symbols for its sizes.

    Args:
        module: The network, in evaluation mode. Its weights are changed.
        example: A batch of images.

    Raises:
        torch.onnx.OnnxExporterError: The network cannot be traced for every size.
    """
    for tensor in module.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.1, 0.9)  # the graph optimiser would drop a bias that is all zeros
    program = torch.onnx.export(
        module,
        (example,),
        input_names=["image"],
        output_names=["scores"],
        dynamic_shapes=(FREE_AXES,),
        opset_version=OPSET,
        optimize=False,
        verbose=False,
    )
    return _optimised(program)


def _optimised(program: Any) -> onnx.ModelProto:
    from onnx_ir.passes import common

    # As inputs, the weights are safe from the optimiser, which would fold their present values into the graph.
    common.AddInitializersToInputsPass()(program.model)
    program.optimize()
    common.RemoveInitializersFromInputsPass()(program.model)
    common.ClearMetadataAndDocStringPass()(program.model)  # it holds stack traces, with this machine's paths
    return program.model_proto
