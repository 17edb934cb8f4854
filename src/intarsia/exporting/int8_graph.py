"""Rewriting a float graph's convolutions and linear layers in int8, in ONNX's standard QuantizeLinear form."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from intarsia.classes import Array
from intarsia.exporting.int8_layers import InputStatistics, Int8Layer, quantise_layer
from intarsia.inference.engines import float_feed
from intarsia.inference.preprocess import as_batch
from intarsia.storage.card import Card
from intarsia.storage.onnx_file import open_session
from intarsia.storage.onnx_writing import with_card
from intarsia.utils.resources import cores

CHANNEL_AXES = {"Conv": 1, "MatMul": -1}  # of the input, by the types of layer that are quantised
PLACES_SAMPLED = 4096  # of each layer's input, over all the images


class Int8Builder:
    """Builds int8 forms of one model, calibrating only once.

    Args:
        card: The description that the int8 models get.
        content: The bytes of the float model's ONNX file.
        images: What `calibration_images` gives.
        folder: An empty folder for working files.

    Attributes:
        layers: The names of the convolutions and linear layers, in the graph's order.
    """

    def __init__(self, card: Card, content: bytes, images: Sequence[Array], folder: Path) -> None:
        self._card = card
        self._float_file = folder / "float.onnx"
        # Opening a session folds BatchNorm into the convolutions, which must be done before weights are rounded.
        open_session(content, 1, save_to=self._float_file)
        model = onnx.load(self._float_file)
        tensors = {tensor.name: tensor for tensor in model.graph.initializer}
        # The first layer stays in float. With so few channels int8 is no faster, and its error would double the total.
        _, *nodes = [node for node in model.graph.node if _has_weights(node, tensors)]
        self.layers = [node.name for node in nodes]
        self._quantised = {}
        for node, inputs in zip(nodes, _observe_inputs(model, nodes, images), strict=True):
            is_linear = node.op_type == "MatMul"
            weights, *biases = (numpy_helper.to_array(tensors[name]) for name in node.input[1:] if name)
            by_output = weights.T[..., None] if is_linear else weights.reshape(*weights.shape[:2], -1)
            bias = biases[0] if biases else np.zeros(len(by_output), np.float32)
            self._quantised[node.name] = quantise_layer(by_output, bias, inputs, is_linear=is_linear)

    def build(self, layers: Sequence[str]) -> bytes:
        """The bytes of an ONNX file in which some layers are int8.

        Args:
            layers: The layers to quantise.
        """
        model = onnx.load(self._float_file)
        graph = model.graph
        tensors = {tensor.name: tensor for tensor in graph.initializer}
        chosen = {name: self._quantised[name] for name in layers}
        _fold_gains(chosen, graph, tensors)
        nodes: list[onnx.NodeProto] = []
        for node in graph.node:
            nodes += _int8_nodes(node, chosen[node.name], tensors) if node.name in chosen else [node]
        used = {name for node in nodes for name in node.input}
        initializers = [tensor for name, tensor in tensors.items() if name in used]
        rewritten = helper.make_graph(nodes, graph.name, graph.input, graph.output, initializers)
        standard_opsets = [opset for opset in model.opset_import if not opset.domain]
        return with_card(
            helper.make_model(rewritten, opset_imports=standard_opsets, ir_version=model.ir_version), self._card
        )


def _has_weights(node: onnx.NodeProto, tensors: Mapping[str, onnx.TensorProto]) -> bool:
    """Whether a node is a 2-D convolution or a linear layer. The products inside attention have no weights."""
    if node.op_type not in CHANNEL_AXES or any(name not in tensors for name in node.input[1:] if name):
        return False
    return len(tensors[node.input[1]].dims) == (4 if node.op_type == "Conv" else 2)


def _observe_inputs(
    model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], images: Sequence[Array]
) -> list[InputStatistics]:
    """Run the images, and describe what each node was given. The model gains those inputs as outputs."""
    names = list(dict.fromkeys(node.input[0] for node in nodes))
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = open_session(model.SerializeToString(), cores())
    random = np.random.default_rng(0)
    seen: list[list[InputStatistics]] = [[] for _ in nodes]
    for image in images:
        values = dict(zip(names, session.run(names, float_feed(as_batch(image))), strict=True))
        for node, of_node in zip(nodes, seen, strict=True):
            channels_last = np.moveaxis(values[node.input[0]], CHANNEL_AXES[node.op_type], -1)
            places = channels_last.reshape(-1, channels_last.shape[-1])
            chosen = random.integers(len(places), size=PLACES_SAMPLED // len(images))
            of_node.append(InputStatistics(places.min(axis=0), places.max(axis=0), places[chosen]))
    return [_joined(parts) for parts in seen]


def _joined(parts: list[InputStatistics]) -> InputStatistics:
    joined = InputStatistics(
        low=np.min([part.low for part in parts], axis=0),
        high=np.max([part.high for part in parts], axis=0),
        samples=np.concatenate([part.samples for part in parts]),
    )
    parts.clear()  # or a transformer's samples would be held twice
    return joined


def _fold_gains(layers: dict[str, Int8Layer], graph: onnx.GraphProto, tensors: Mapping[str, onnx.TensorProto]) -> None:
    """Where a convolution's input comes from another through a ReLU, have that one apply the gains at no cost.

    A ReLU6 may stay as it is: the gains bring no channel above the widest, so the uint8 ends at 6 or below.
    """
    writers = {name: node for node in graph.node for name in node.output}
    readers = Counter(name for node in graph.node for name in node.input)

    def sole_source(node: onnx.NodeProto) -> onnx.NodeProto | None:
        return writers.get(node.input[0]) if readers[node.input[0]] == 1 else None

    for node in graph.node:
        gains = layers[node.name].gains if node.name in layers and node.op_type == "Conv" else None
        activation = sole_source(node) if gains is not None else None
        source = sole_source(activation) if activation and _is_relu(activation, tensors) else None
        if source and source.op_type == "Conv" and source.name in layers:
            earlier = layers[source.name]
            layers[source.name] = replace(
                earlier, weight_scales=earlier.weight_scales * gains, bias=earlier.bias * gains
            )
            layers[node.name] = replace(layers[node.name], gains=None)


def _is_relu(node: onnx.NodeProto, tensors: Mapping[str, onnx.TensorProto]) -> bool:
    if node.op_type == "Clip" and len(node.input) > 1 and node.input[1] in tensors:
        return bool(numpy_helper.to_array(tensors[node.input[1]]) == 0)
    return node.op_type == "Relu"


def _int8_nodes(node: onnx.NodeProto, layer: Int8Layer, tensors: dict[str, onnx.TensorProto]) -> list[onnx.NodeProto]:
    """The nodes that take a float layer's place. Their constants are added to `tensors`."""
    nodes = []

    def constant(role: str, values: Array | float, dtype: type = np.float32) -> str:
        name = f"{node.name}/{role}"
        tensors[name] = numpy_helper.from_array(np.asarray(values, dtype), name)
        return name

    def add(operation: str, role: str, *inputs: str, **attributes: int) -> str:
        name = f"{node.name}/{role}"
        nodes.append(helper.make_node(operation, inputs, [name], name, **attributes))  # type: ignore[arg-type]
        return name

    is_convolution = node.op_type == "Conv"
    scaled = node.input[0]
    if layer.gains is not None:
        gains = layer.gains[:, None, None] if is_convolution else layer.gains
        scaled = add("Mul", "scaled", scaled, constant("gains", gains))
    step = (constant("step", layer.step), constant("zero_point", layer.zero_point, np.uint8))
    rounded = add("DequantizeLinear", "rounded", add("QuantizeLinear", "bytes", scaled, *step), *step)

    whole_numbers = layer.weights if is_convolution else layer.weights[..., 0].T
    weights = add(
        "DequantizeLinear",
        "weights",
        constant("int8", whole_numbers.reshape(tensors[node.input[1]].dims), np.int8),
        constant("scales", layer.weight_scales),
        constant("zeros", np.zeros_like(layer.weight_scales), np.int8),
        axis=0 if is_convolution else 1,
    )

    bias = constant("bias", layer.bias)
    if is_convolution:
        node.input[:] = [rounded, weights, bias]
        return [*nodes, node]
    product = add("MatMul", "product", rounded, weights)
    return [*nodes, helper.make_node("Add", [product, bias], node.output, node.name)]
