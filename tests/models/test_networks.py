import itertools

import numpy as np
import pytest
import timm
import torch
import torchvision
from helpers import refused

import intarsia
from intarsia.classes import Classes, voc_colour
from intarsia.models import NETWORKS, resolve_options
from intarsia.models.base import NormalisedNetwork
from intarsia.models.imported.base import ImportedNetwork
from intarsia.models.segnet import unpool
from intarsia.storage.card import Card, Preprocessing
from intarsia.storage.checkpoint import WEIGHTS, Checkpoint
from intarsia.storage.tracing.graph import onnx_bytes, same_padding
from intarsia.training.finetune import read_source_checkpoint

SMALL = {"backbone": "resnet10t", "width": 16}
NETS = {
    "deeplabv3": SMALL,
    "deeplabv3plus": SMALL | {"deep_supervision": True},
    "deeplabv3plus-edge": SMALL,
    "unet": SMALL | {"width": 4},
    "segnet": {"width": 4},
    "segnet-residual": {"width": 4},
    "cgpanet": {"dilations": (4, 16)},
    "dinov2": {"backbone": "test_vit", "width": 16},
}
VARIANTS = [
    ("deeplabv3", SMALL | {"backbone": "resnet18", "cascade": 2, "output_stride": 8}),
    ("deeplabv3plus", {"head": "separable", "output_stride": 8, "backbone": "mobilenetv2_050"}),
    ("deeplabv3plus", SMALL | {"head": "dense", "output_stride": 16}),
    ("deeplabv3plus", {"head": "compact", "trim": True, "backbone": "mobilenetv2_050"}),
    ("deeplabv3plus-edge", SMALL | {"dual_branch": False, "head": "separable"}),
    ("deeplabv3plus-edge", SMALL | {"edge_interpolation": False, "output_stride": 8}),
    ("segnet-residual", {"width": 4, "depth": 5}),
    ("cgpanet", {"decoder": True, "global_guidance": False, "channel_attention": False, "dilations": (2,)}),
]
WITH_ZERO_BIASES = ("deeplabv3plus", {"backbone": "mobilenetv3_small_050", "width": 16})
WITH_SAME_PADDING = ("deeplabv3plus", {"backbone": "tf_mobilenetv3_small_minimal_100", "width": 16})
CLASSES = Classes(tuple("abcde"), tuple(map(voc_colour, range(5))))


def test_the_contract_covers_every_network():
    """Those of other projects are tested against the originals, with their checkpoints."""
    assert NETS.keys() == {name for name, network in NETWORKS.items() if not issubclass(network, ImportedNetwork)}


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(("name", "options"), [*NETS.items(), *VARIANTS])
def test_any_size_and_a_gradient_in_every_parameter_from_a_batch_of_one(name, options, channels):
    torch.manual_seed(0)
    network = intarsia.create_model(name, classes=5, channels=channels, **options)
    sum(logits.square().mean() for logits in network.logits(torch.randn(1, channels, 65, 47))).backward()
    assert [key for key, p in network.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []
    with torch.no_grad():
        for size in ((1, 1), (3, 2), (33, 50)):
            assert network.eval()(torch.randn(2, channels, *size)).shape == (2, 5, *size)


@pytest.mark.parametrize(("name", "options"), [*NETS.items(), VARIANTS[-1], WITH_ZERO_BIASES, WITH_SAME_PADDING])
def test_checkpoints_and_onnx_give_the_networks_own_masks(name, options, tmp_path):
    torch.manual_seed(0)
    network = intarsia.create_model(name, classes=5, **options)
    preprocessing = Preprocessing(3, "uint8", (120, 110, 100), (50, 60, 70), 1, network.output_stride)
    module = NormalisedNetwork(network, preprocessing.mean, preprocessing.std)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
        for _ in range(8):
            module(255 * torch.rand(4, 3, 64, 64))
    card = Card(name, resolve_options(name, options), network.stride, CLASSES, preprocessing)
    (tmp_path / "m.safetensors").write_bytes(Checkpoint(card, {WEIGHTS: module.eval().state_dict()}).to_bytes())
    (tmp_path / "m.onnx").write_bytes(onnx_bytes(card, module.state_dict()))

    files = [("m.safetensors", "torch"), ("m.onnx", "onnxruntime"), ("m.onnx", "torch")]
    models = [intarsia.load(tmp_path / file, engine=engine, device="cpu") for file, engine in files]
    for shape in ((1, 3, 1, 1), (2, 3, 37, 91), (1, 3, 128, 96)):
        batch = np.random.default_rng(0).uniform(0, 255, shape).astype(np.float32)
        expected = module(torch.from_numpy(batch))[0].detach().numpy()
        for model in models:
            logits = model.engine.infer(batch, shared=False)
            assert np.mean(logits.argmax(1) == expected.argmax(1)) > 0.998
            assert np.mean(np.isclose(logits, expected, atol=1e-3, rtol=1e-3)) > 0.98  # a tie may move a pooling index


def test_torchvisions_weights_give_torchvisions_logits(tmp_path):
    torch.manual_seed(0)
    theirs = torchvision.models.segmentation.deeplabv3_resnet50(weights_backbone=None, num_classes=5, aux_loss=True)
    with torch.no_grad():
        theirs(torch.randn(2, 3, 48, 48))
    torch.save(theirs.state_dict(), tmp_path / "theirs.pth")
    source = read_source_checkpoint(tmp_path / "theirs.pth", {})
    ours = intarsia.create_model(source.model, classes=5, **source.options)
    assert source.load_into(ours, CLASSES) == []
    images = torch.randn(1, 3, 65, 97)
    with torch.no_grad():
        torch.testing.assert_close(ours.eval()(images), theirs.eval()(images)["out"], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "options", "millions", "tolerance"),
    [
        ("deeplabv3plus", {"classes": 21, "head": "dense", "backbone": "mobilenetv2_100"}, 5.82, 0.001),
        ("deeplabv3plus", {"classes": 21, "head": "dense", "backbone": "xception65"}, 54.7, 0.001),
        ("cgpanet", {"classes": 19}, 0.91, 0.1),
    ],
)
def test_parameter_counts_agree_with_the_papers(name, options, millions, tolerance):
    assert intarsia.info(name, **options)["parameters"] == pytest.approx(millions * 1e6, rel=tolerance)


def test_the_dense_heads_cost():
    assert intarsia.info("deeplabv3plus", head="dense", backbone="mobilenetv2_100")["macs"] == pytest.approx(
        26.3e9, rel=0.01
    )


def test_the_traceable_same_padding_is_timms():
    for case in itertools.product(range(1, 14), (1, 2, 3, 5), (1, 2, 3, 4), (1, 2)):
        assert same_padding(*case) == timm.layers.get_same_padding(*case)


def test_a_backbone_that_puts_channels_last_works():
    network = intarsia.create_model("deeplabv3plus", classes=5, backbone="test_mambaout", width=16)
    assert network(torch.randn(2, 3, 64, 96)).shape == (2, 5, 64, 96)


def test_multi_grid_and_cascade_dilations():
    with torch.device("meta"):
        network = intarsia.create_model("deeplabv3", classes=2, cascade=2)
    stages = (network.backbone.layer4, *network.context[:2])
    assert [[block.conv2.dilation[0] for block in stage] for stage in stages] == [[2, 4, 8], [4, 8, 16], [8, 16, 32]]


def test_unpooling_agrees_with_torch():
    features = torch.randn(2, 3, 7, 9).relu().contiguous(memory_format=torch.channels_last)
    pooled, indices = torch.nn.functional.max_pool2d(features, 2, ceil_mode=True, return_indices=True)
    expected = torch.nn.functional.max_unpool2d(pooled, indices, 2, output_size=(7, 9))
    assert torch.equal(unpool(pooled, indices, features), expected)


def test_segnet_takes_vggs_weights(monkeypatch):
    vgg = timm.create_model("vgg16_bn", features_only=True).eval()
    for layer in vgg.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.normal_(layer.bias)
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: vgg)
    first, second = intarsia.create_model("segnet", classes=2, pretrained=True, depth=2).eval().encoder
    images = torch.randn(1, 3, 32, 32)
    torch.testing.assert_close(second(torch.max_pool2d(first(images), 2)), vgg(images)[1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("deeplabv3plsu", {}, ["Did you mean 'deeplabv3plus'"]),
        ("deeplabv3plus", {"backbone": "resnte50"}, ["Did you mean 'resnet50'"]),
        ("deeplabv3plus", {"backbone": "efficientvit_m0"}, ["efficientvit_m0", "16, 32, 64", "unet"]),
        ("unet", {"backbone": "test_vit"}, ["test_vit", "no stages", "dinov2"]),
        ("deeplabv3plus", {"head": "wide"}, ["head", "separable"]),
        ("deeplabv3plus", {"backbone": "resnet18", "trim": True}, ["trim", "MobileNet"]),
        ("deeplabv3plus", {"multi_grid": (1, 2)}, ["multi_grid", "ResNet"]),
        ("cgpanet", {"backbone": "resnet50"}, ["backbone", "dilations"]),
    ],
)
def test_bad_choices_are_refused_by_name(name, options, words):
    with refused(*words):
        intarsia.create_model(name, classes=2, **options)
