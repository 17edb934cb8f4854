"""`--init` from a model with other bands, another backbone or fewer layers."""

import shutil
from contextlib import ExitStack

import pytest
import timm
import torch
from helpers import save
from PIL import Image

import intarsia
from intarsia.storage.checkpoint import WEIGHTS, Checkpoint
from intarsia.storage.run_folder import RunFolder
from intarsia.training.distributed import ProcessGroup
from intarsia.training.out_folder import start_folder
from intarsia.training.planning import new_plan, read_request
from intarsia.training.resuming import resumed_plan
from intarsia.training.step import TrainState

CPU = ProcessGroup(torch.device("cpu"))
RESNET = {"backbone": "resnet10t", "width": 16}
STEM = "network.backbone.conv1.0.weight"


def plan_for(data, **fields):
    fields = {"scale": 1, "crop": 64, "precision": "fp32"} | fields
    return new_plan(intarsia.open_dataset(data), *read_request(fields), CPU)


def source_for(data, path, **fields):
    """A checkpoint that differs from any new network, and its plan."""
    plan = plan_for(data, pretrained=False, seed=7, **fields)
    path.write_bytes(Checkpoint(plan.card, {WEIGHTS: plan.module.state_dict()}).to_bytes())
    return plan


@pytest.fixture(scope="module")
def grey(data, tmp_path_factory):
    root = shutil.copytree(data, tmp_path_factory.mktemp("grey") / "data")
    for image in root.glob("images/*/*.png"):
        save(image, Image.open(image).convert("L"))
    return root


@pytest.fixture
def downloads(monkeypatch):
    """Pretrained weights that are all 0.5. Gives the list of networks that asked for them."""
    asked = []

    def fill(model, *_, **__):
        asked.append(model)
        for parameter in model.parameters():
            torch.nn.init.constant_(parameter, 0.5)

    monkeypatch.setattr(timm.models._builder, "load_pretrained", fill)
    return asked


def test_a_grey_source_treats_colour_data_as_it_treated_grey(data, grey, tmp_path, downloads):
    source = source_for(grey, tmp_path / "source.safetensors", options=RESNET)
    plan = plan_for(data, init=str(tmp_path / "source.safetensors"))
    images = 255 * torch.rand(1, 1, 64, 64)
    torch.testing.assert_close(plan.module.eval()(images.repeat(1, 3, 1, 1)), source.module.eval()(images))
    assert downloads == []


def test_a_colour_source_gives_grey_data_its_summed_stem_and_mean_normalisation(data, grey, tmp_path):
    source = source_for(data, tmp_path / "source.safetensors", options=RESNET)
    plan = plan_for(grey, init=str(tmp_path / "source.safetensors"), pretrained=False)
    torch.testing.assert_close(plan.module.state_dict()[STEM], source.module.state_dict()[STEM].sum(1, keepdim=True))
    assert plan.card.preprocessing.mean == pytest.approx([sum(source.card.preprocessing.mean) / 3])
    assert plan.card.preprocessing.std == pytest.approx([sum(source.card.preprocessing.std) / 3])
    assert (plan.recipe.frozen_stride, plan.module.network.random_parameters) == (4, frozenset())


@pytest.mark.parametrize("pretrained", [True, False])
def test_another_backbone_starts_as_it_would_without_init(data, tmp_path, downloads, pretrained):
    source_for(data, tmp_path / "source.safetensors")  # the default: a trimmed MobileNet
    fields = {"options": {"backbone": "mobilenetv2_110d"}, "pretrained": pretrained}
    plain = plan_for(data, **fields)
    plan = plan_for(data, init=str(tmp_path / "source.safetensors"), **fields)
    torch.testing.assert_close(plan.module.network.backbone.state_dict(), plain.module.network.backbone.state_dict())
    assert plan.card.preprocessing == plain.card.preprocessing
    assert plan.recipe.frozen_stride == plain.recipe.frozen_stride == (4 if pretrained else 0)
    assert plan.recipe.backbone_rate == plain.recipe.backbone_rate


def test_layers_left_random_are_neither_frozen_nor_slowed_even_after_a_resume(data, tmp_path):
    source_for(data, tmp_path / "source.safetensors")
    fields = {"options": {"trim": False}, "pretrained": False, "frozen_share": 0.5}
    first = plan_for(data, init=str(tmp_path / "source.safetensors"), **fields)
    folder = RunFolder(tmp_path / "run")
    with ExitStack() as lock:
        start_folder(folder, first, [], lock)
    plan = resumed_plan(folder, folder.read_record(), first.dataset, {})
    state = TrainState(plan.module, plan.recipe, (0.5, 0.3, 0.2), CPU)
    backbone = plan.module.network.backbone

    before = {name: tensor.clone() for name, tensor in backbone.state_dict().items()}
    state.step(255 * torch.rand(2, 3, 64, 64), torch.randint(3, (2, 32, 32)), 1, 0.1, frozen=True)
    moved = {name for name, tensor in backbone.state_dict().items() if not torch.equal(tensor, before[name])}
    assert moved == {name for name in before if name.startswith("blocks.6.")}

    groups = [group for optimiser in state.optimisers.values() for group in optimiser.param_groups]
    shares = {parameter: group["share"] for group in groups for parameter in group["params"]}
    assert {shares[parameter] for parameter in backbone.blocks[6].parameters()} == {1}
    assert {shares[parameter] for parameter in backbone.blocks[5].parameters()} == {0.5}


@pytest.mark.parametrize("model", ["deeplabv3plus", "unet"])
def test_a_pruned_backbone_is_taken_whole(data, tmp_path, downloads, model):
    source = source_for(data, tmp_path / "source.safetensors", options={"prune": 0.5, "trim": False})
    plan = plan_for(data, init=str(tmp_path / "source.safetensors"), model=model)
    torch.testing.assert_close(plan.module.network.backbone.state_dict(), source.module.network.backbone.state_dict())
    assert downloads == []


def test_a_backbone_that_is_pruned_otherwise_is_another_backbone(data, tmp_path, downloads, caplog):
    source_for(data, tmp_path / "source.safetensors", options={"prune": 0.5})
    plan = plan_for(data, init=str(tmp_path / "source.safetensors"), options={"prune": 0})
    assert "Only a network with prune=0.5" in caplog.text
    assert all((parameter == 0.5).all() for parameter in plan.module.network.backbone.parameters())
