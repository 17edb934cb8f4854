"""int8 graphs against the float graphs that they come from, on both engines."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from intarsia.exporting.int8_graph import Int8Builder
from intarsia.inference.engines import OnnxRuntimeEngine, OpenVinoEngine
from intarsia.inference.engines.bfloat16 import relative_error
from intarsia.storage.tracing.tracers import recorded_graph

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 16, 16, 3), np.uint8)


class Mixed(nn.Module):
    """Each kind of layer that is quantised in a way of its own."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 1)
        self.widen = nn.Conv2d(16, 32, 1)
        self.depthwise = nn.Conv2d(32, 32, 3, padding=1, groups=32)
        self.grouped = nn.Conv2d(32, 32, 3, padding=1, groups=2, bias=False)
        self.linear = nn.Linear(32, 8)

    def forward(self, images):
        features = nn.functional.relu6(self.widen(self.stem(images / 64 - 2)))
        features = self.grouped(self.depthwise(features).relu())
        return [self.linear(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)]


@pytest.fixture(scope="module")
def graphs(model, tmp_path_factory):
    torch.manual_seed(0)
    network = Mixed().eval()
    graph = recorded_graph(network, torch.zeros(2, 3, 5, 7), torch.rand(1, 3, 6, 4) * 255)
    for tensor in graph.graph.initializer:
        values = onnx.numpy_helper.to_array(tensor).copy()
        if tensor.name.startswith("widen"):  # channels of very different ranges, of which some reach the 6 of ReLU6
            values = (values.T * np.geomspace(0.2, 10, 32, dtype=np.float32)).T
        if tensor.name == "depthwise.weight":
            values = (values.T / np.geomspace(0.2, 10, 32, dtype=np.float32)).T
            values[0] = 0  # a dead channel, which gives only its bias
        if tensor.name == "grouped.weight":
            values[:4] = values.max()  # the largest weights side by side, which would saturate
        tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    content = graph.SerializeToString()
    builder = Int8Builder(model.card, content, list(IMAGES[:-1]), tmp_path_factory.mktemp("int8"))
    return content, builder


@pytest.mark.parametrize("engine", [OnnxRuntimeEngine, OpenVinoEngine])
@pytest.mark.parametrize("first", [0, 1], ids=["gains folded", "gains as a product"])
def test_int8_gives_nearly_the_float_logits_on_an_unseen_image(graphs, engine, first):
    content, builder = graphs
    batch = IMAGES[-1:].transpose(0, 3, 1, 2)
    expected = OnnxRuntimeEngine(content).infer(batch, shared=False)
    found = engine(builder.build(builder.layers[first:])).infer(batch, shared=False)
    assert 0 < relative_error(found, expected) < 0.03


def test_no_pair_of_products_can_saturate_16_bits(graphs):
    _, builder = graphs
    tensors = onnx.load_from_string(builder.build(builder.layers)).graph.initializer
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors if tensor.name.endswith("/int8")}
    paired = [np.abs(values.astype(int)).max() for name, values in weights.items() if "depthwise" not in name]
    assert len(paired) == 3
    assert 2 * 255 * max(paired) < 2**15
