"""A network as ONNX. Tracing is slow, so it is done once for an architecture, and weights are filled in later."""

import copy
import json
import math
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any
from unittest.mock import patch

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from intarsia.errors import IntarsiaError
from intarsia.models.base import Network, NormalisedNetwork
from intarsia.storage.border_logit import fold_borders
from intarsia.storage.card import OWN_MODULE, Card
from intarsia.storage.checkpoint import blank_network
from intarsia.storage.onnx_writing import with_card
from intarsia.storage.tracing.pooling import traceable_pooling
from intarsia.storage.tracing.tracers import fill_weights, gives_same_logits, recorded_graph, symbolic_graph
from intarsia.utils.console import silenced

MOST_GRAPHS_KEPT = 8
SMALLEST_CELL = 16
# timm's backbones branch on whether features fill their attention windows. These sides count the deepest features:
# less than one window, and whole windows of 7 and of 8.
BRANCH_SIDES = ((1, 2), (7, 7), (8, 8))
TRACING_LOGGERS = ("torch.onnx", "torch.fx.experimental.symbolic_shapes", "onnx_ir", "onnxscript")

_graphs: dict[str, bytes] = {}  # by architecture, with the oldest first


def onnx_bytes(card: Card, weights: Mapping[str, Tensor]) -> bytes:
    """The content of a model's ONNX file.

    Args:
        card: The model's description.
        weights: Its state dict.
    """
    graph = traced_graph(card)
    fill_weights(graph, weights)
    return with_card(graph, card)


def traced_graph(card: Card) -> onnx.ModelProto:
    """The graph for any batch and image size. Its weights keep their PyTorch names, and have no values yet.

    Args:
        card: Describes the architecture.
    """
    architecture = [card.model, card.options, card.outputs, card.has_borders, card.preprocessing.bands]
    key = json.dumps(architecture, sort_keys=True)
    if key not in _graphs:
        if len(_graphs) == MOST_GRAPHS_KEPT:
            oldest = next(iter(_graphs))
            del _graphs[oldest]
        _graphs[key] = _trace(card).SerializeToString()
    return onnx.load_from_string(_graphs[key])


def _trace(card: Card) -> onnx.ModelProto:
    pooling = traceable_pooling() if card.model == OWN_MODULE else nullcontext()
    with pooling, torch.random.fork_rng([]):  # tracing must not change a training's random numbers
        module = blank_network(card).eval()
        return _graph_of(module, card)


def _graph_of(module: NormalisedNetwork, card: Card) -> onnx.ModelProto:
    _prepare_layers(module)
    if card.has_borders:
        module.register_forward_hook(lambda _module, _inputs, outputs: [fold_borders(outputs[0])])

    def batch(images: int, rows: int, columns: int) -> Tensor:
        multiple = max(card.preprocessing.multiple, module.network.output_stride)
        if card.model == OWN_MODULE:  # it may take odd sizes, but not tiny ones
            multiple *= math.ceil(SMALLEST_CELL / multiple)
        noise = torch.randn(images, card.preprocessing.bands, rows * multiple, columns * multiple)
        return noise / module.pixel_gain + module.pixel_mean

    # The example has two images and unequal sides, so that the tracer takes no size for a constant or for another.
    example = batch(2, 5, 7)
    branch_examples = []
    if module.network.backbone_name:
        branch_examples = [batch(1, *sides) for sides in BRANCH_SIDES]
        _strengthen_head(module.network)
    with warnings.catch_warnings(action="ignore"), silenced(*TRACING_LOGGERS), _simple_same_padding(module.network):
        graph = recorded_graph(module, example, batch(1, 6, 4), branch_examples)
        graph = graph or _checked_symbolic_graph(module, example, branch_examples)
    if graph is None:
        raise IntarsiaError(
            f"'{module.network.backbone_name or card.model}' cannot be exported to ONNX for images of any size. "
            "Choose another --backbone, such as resnet50 or pvt_v2_b0."
        )
    _tidy(graph.graph, module.state_dict(), len(card.classes))
    return graph


def _strengthen_head(network: Network) -> None:
    """PyTorch's starting weights weaken features at each layer, so a fault in a deep stage would escape the check."""
    for name, parameter in network.named_parameters():
        if parameter.ndim == 4 and not name.startswith("backbone."):
            nn.init.kaiming_uniform_(parameter)


def _checked_symbolic_graph(module: nn.Module, example: Tensor, checks: list[Tensor]) -> onnx.ModelProto | None:
    """None if tracing fails, or if the tracer has kept to the example's side of a branch and so gives wrong logits."""
    try:
        graph = symbolic_graph(copy.deepcopy(module) if checks else module, example)
    except torch.onnx.OnnxExporterError:
        return None
    fill_weights(graph, module.state_dict())
    return graph if not checks or gives_same_logits(graph, module, checks) else None


def _tidy(graph: onnx.GraphProto, weights: Mapping[str, Tensor], classes: int) -> None:
    """Remove the tracer's notes and the placeholder weights, and name the output's free sizes."""
    del graph.value_info[:]
    # PyTorch needs every weight of a backbone back from the file, even one that is unused or has a second name.
    present = {initializer.name for initializer in graph.initializer}
    for name, tensor in weights.items():
        if name.startswith("network.backbone.") and name not in present and tensor.is_floating_point():
            graph.initializer.add(name=name)
    for value in (*graph.input, *graph.output, *graph.initializer):
        del value.metadata_props[:]
    for initializer in graph.initializer:
        if initializer.name in weights:
            initializer.ClearField("raw_data")
    output_axes = graph.output[0].type.tensor_type.shape.dim
    output_axes[1].dim_value = classes
    output_axes[2].dim_param = "rows"
    output_axes[3].dim_param = "columns"


def _simple_same_padding(network: Network) -> AbstractContextManager[Any]:
    """Give timm's TensorFlow-style layers a formula for their padding that the tracer can simplify.

    timm's own has a ceiling and a maximum, which nest deeper at each strided layer until tracing takes many minutes.
    """
    if network.backbone_name is None:  # timm is slow to import
        return nullcontext()
    return patch("timm.layers.padding.get_same_padding", same_padding)


def same_padding(size: int, kernel: int, stride: int, dilation: int) -> int:
    """The padding of one axis, both ends together, that gives `size / stride` outputs, rounded up.

    Args:
        size: The input's length, which is symbolic while tracing.
        kernel: The number of taps.
        stride: The step between outputs.
        dilation: The step between taps.
    """
    reach = (kernel - 1) * dilation + 1
    if reach == 1:
        return 0
    padding = (size - 1) // stride * stride + reach - size
    return padding if reach >= stride else max(padding, 0)


def _prepare_layers(module: nn.Module) -> None:
    """Replace the layers that are slow to trace or to run with equivalent ones."""
    for layer in module.modules():
        if isinstance(layer, nn.PReLU):
            layer.forward = partial(_branchless_prelu, layer)  # type: ignore[method-assign]
        elif getattr(layer, "inplace", False):  # tracing these takes several times as long
            layer.inplace = False  # type: ignore[assignment]


def _branchless_prelu(layer: nn.PReLU, features: Tensor) -> Tensor:
    """PReLU as `slope * x + (1 - slope) * relu(x)`.

    ONNX Runtime's own PRelu is slower than the convolutions around it. The two products are written as BatchNorm,
    which stays in the convolutions' memory layout.
    """
    zeros = torch.zeros_like(layer.weight)
    ones = torch.ones_like(layer.weight)
    scaled = partial(functional.batch_norm, running_mean=zeros, running_var=ones, bias=zeros, eps=1e-12)
    return scaled(features, weight=layer.weight) + scaled(features.relu(), weight=1 - layer.weight)
