"""timm's hierarchical transformers, shrunk to a few channels, under each network that takes a backbone."""

import numpy as np
import pytest
import timm
import torch
from helpers import refused

import intarsia
from intarsia.models.windows import in_windows
from intarsia.storage.checkpoint import read_network
from intarsia.storage.tracing import graph
from intarsia.tools.info import named_network

SHRUNK = {
    "swin_tiny_patch4_window7_224": {"embed_dim": 8, "depths": (1, 1, 2, 1), "num_heads": (1, 1, 1, 1)},
    "tiny_vit_5m_224": {"embed_dims": (8, 8, 8, 8), "depths": (1, 1, 1, 1), "num_heads": (1, 1, 1, 1)},
    "pvt_v2_b0": {"embed_dims": (8, 8, 8, 8), "depths": (1, 1, 1, 1), "num_heads": (1, 1, 1, 1)},
    "coat_lite_tiny": {"embed_dims": (16, 16, 16, 16), "serial_depths": (1, 1, 1, 1)},
}


@pytest.fixture(autouse=True)
def shrunk_backbones(monkeypatch):
    create_model = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, **named: create_model(name, **named | SHRUNK.get(name, {})))
    monkeypatch.setattr(graph, "_graphs", {})


@pytest.mark.parametrize(
    ("name", "backbone"),
    [
        ("unet", "swin_tiny_patch4_window7_224"),  # channels last, and no stage at 1/2
        ("deeplabv3", "tiny_vit_5m_224"),  # it cannot be dilated, and it branches on its windows
        ("deeplabv3plus", "coat_lite_tiny"),  # it takes one size only, and shares weights between layers
    ],
)
def test_the_onnx_file_gives_the_networks_logits_at_any_size(name, backbone, tmp_path):
    torch.manual_seed(0)
    card, module = named_network(name, 3, {"backbone": backbone, "width": 8})
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    file = tmp_path / "m.onnx"
    file.write_bytes(graph.onnx_bytes(card, module.state_dict()))
    engine = intarsia.load(file, engine="onnxruntime").engine
    _, read_back = read_network(file)
    for height, width in ((32, 64), (96, 288)):
        images = 255 * torch.rand(1, 3, height, width)
        with torch.no_grad():
            expected = module(images)[0]
            torch.testing.assert_close(read_back(images)[0], expected)
        assert expected.shape == (1, 3, height // card.stride, width // card.stride)
        np.testing.assert_allclose(engine.infer(images.numpy(), shared=False), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("unet", {}),
        ("deeplabv3", {"output_stride": 8}),
        ("deeplabv3plus", {"head": "dense"}),
        ("deeplabv3plus-edge", {}),
    ],
)
def test_every_stage_of_a_transformer_learns(name, options):
    network = intarsia.create_model(name, classes=2, backbone="pvt_v2_b0", width=8, **options)
    logits = network(torch.randn(2, 3, 65, 47))
    logits.square().mean().backward()
    assert logits.shape == (2, 2, 65, 47)
    assert [key for key, parameter in network.named_parameters() if parameter.grad is None] == []


def test_windows_are_put_back_where_they_came_from():
    def stages(windows):
        assert windows.shape[2:] == (4, 6)
        return [windows, windows[..., ::2, ::2]]

    images = torch.randn(2, 3, 9, 14)
    whole, halved = in_windows(stages, images, (4, 6))
    assert torch.equal(whole, images)
    assert torch.equal(halved, images[..., ::2, ::2])


def test_a_graph_that_is_wrong_at_some_sizes_is_refused_before_training(data, tmp_path, monkeypatch):
    features = intarsia.models.backbone_network.BackboneNetwork.features

    def branching(self, images):
        return features(self, -images if images.shape[2] == 224 else images)

    monkeypatch.setattr("intarsia.models.backbone_network.BackboneNetwork.features", branching)
    # The slow tracer would also keep to the side of the branch that its example takes.
    monkeypatch.setattr(
        graph, "symbolic_graph", lambda module, example: graph.recorded_graph(module, example, example, [example])
    )
    with refused("test_resnet", "cannot be exported"):
        intarsia.train(data, out=tmp_path / "run", model="unet", backbone="test_resnet", pretrained=False, epochs=1)
    assert not (tmp_path / "run").exists()
