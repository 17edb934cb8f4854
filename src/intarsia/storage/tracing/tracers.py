"""PyTorch's two ways to ONNX: one records a run in under a second, and one reasons about sizes for ten or more.

Both give a graph from "image" to "scores" for any batch and size, whose weights keep their PyTorch names.
"""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any
from unittest.mock import patch

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from intarsia.storage.onnx_file import open_session

OPSET = 18
FREE_AXES = {0: "batch", 2: "height", 3: "width"}
TOLERANCE = 0.001  # of the logits' spread over the image
ROUNDING = 1e-5  # of their size, which matters where they hardly vary


def recorded_graph(
    module: nn.Module, example: Tensor, other_example: Tensor, branch_examples: Sequence[Tensor] = ()
) -> onnx.ModelProto | None:
    """Record what a network does to an example. None if that might not hold for other sizes, or cannot be done.

    Args:
        module: The network, in evaluation mode. Its weights are changed.
        example: A batch of images.
        other_example: A batch that differs in each of the `FREE_AXES`, on which the graph is checked.
        branch_examples: Batches that take the network's other branches, on which the graph is checked if there are
            branches. Without these, a network that branches is not recorded.
    """
    try:
        with warnings.catch_warnings(record=True, action="ignore") as branches:
            # This warns that the network has branched on a size, or has taken one for a constant.
            warnings.simplefilter("always" if branch_examples else "error", torch.jit.TracerWarning)
            graph = _record(module, example)
    except Exception:  # the recorder fails in many ways, and the other tracer is tried next
        return None

    # The graph will be given other weights than it was recorded with, so it is checked with others too.
    _change_weights(module)
    fill_weights(graph, module.state_dict())
    examples = [other_example, *branch_examples] if branches else [other_example]
    return graph if gives_same_logits(graph, module, examples) else None


def _change_weights(module: nn.Module) -> None:
    for tensor in module.state_dict().values():
        if not tensor.is_floating_point():
            continue
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1)  # a branch whose gain starts at zero would escape the check
        elif tensor.ndim == 2:
            nn.init.kaiming_uniform_(tensor, nonlinearity="linear")  # and so would attention that starts out even
        else:
            tensor.mul_(torch.empty_like(tensor).uniform_(0.9, 1.1))


def fill_weights(graph: onnx.ModelProto, weights: Mapping[str, Tensor]) -> None:
    """Put a state dict's values into a graph.

    Args:
        graph: A graph whose weights have their PyTorch names.
        weights: The state dict.
    """
    for initializer in graph.graph.initializer:
        if initializer.name in weights:
            values = weights[initializer.name].detach().cpu().numpy()
            initializer.CopyFrom(onnx.numpy_helper.from_array(values, initializer.name))


def gives_same_logits(graph: onnx.ModelProto, module: nn.Module, examples: Sequence[Tensor]) -> bool:
    """Whether a graph runs, and computes what a network does.

    Args:
        graph: A graph that holds the network's weights.
        module: The network, in evaluation mode.
        examples: The batches on which to compare them.
    """
    try:
        session = open_session(graph.SerializeToString(), 1)
        results = [session.run(None, {"image": example.numpy()})[0] for example in examples]
    except Exception:  # ONNX Runtime's errors share no base class
        return False
    for example, found in zip(examples, results, strict=True):
        with torch.no_grad():
            expected = module(example)[0].numpy()
        tolerance = TOLERANCE * expected.std(axis=(2, 3)).mean() + ROUNDING * np.abs(expected).max()
        if found.shape != expected.shape or not np.abs(found - expected).max() <= tolerance:
            return False
    return True


def _record(module: nn.Module, example: Tensor) -> onnx.ModelProto:
    file = io.BytesIO()
    # The exporter turns on a log that would print any graph that fails.
    with patch("torch._C._jit_set_onnx_log_enabled"), patch("torch.roll", _roll):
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


def _roll(tensor: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int]) -> Tensor:
    """`torch.roll`, whose own recording is wrong where a shift is longer than its axis, as in Swin on a small image."""
    for shift, axis in zip(np.ravel(shifts).tolist(), np.ravel(dims).tolist(), strict=True):
        length = tensor.shape[axis]
        tensor = tensor.index_select(axis, (torch.arange(length) - shift) % length)
    return tensor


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
