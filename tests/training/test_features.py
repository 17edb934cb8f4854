"""dinov2, and training on the cached features of its frozen backbone."""

import signal

import numpy as np
import pytest
import timm
import torch
from doubles import plan_for
from helpers import TINY_DINOV2, make_dataset, refused, save, scene

import intarsia
from intarsia.models.dinov2 import SIZES
from intarsia.storage.checkpoint import WEIGHTS, Checkpoint, read_network
from intarsia.training.distributed import ProcessGroup
from intarsia.training.features.store import ArrayStore
from intarsia.training.features.views import ViewMaker
from intarsia.training.pipelines import Allowance, CachedPipeline, open_pipeline
from intarsia.training.planning import teacher_plan
from intarsia.training.step import TrainState

CPU = ProcessGroup(torch.device("cpu"))
FIELDS = TINY_DINOV2 | {"epochs": 12, "learning_rate": 0.02, "cache_gb": 1e-4}  # so small a cache goes to disk


@pytest.fixture(scope="module")
def cached_run(data, tmp_path_factory):
    return intarsia.train(data, out=tmp_path_factory.mktemp("runs") / "dinov2", **FIELDS)


def test_the_real_backbone_gives_timms_own_features():
    network = intarsia.create_model("dinov2", classes=2, pretrained=True).eval()
    oracle = timm.create_model(SIZES["small"], pretrained=True, dynamic_img_size=True).eval()
    images = (torch.from_numpy(scene(0, (592, 592))[0]).permute(2, 0, 1)[None] - 120) / 60  # timm's own 37 patches
    with torch.no_grad():
        ours = network.encode(images)[-1]
        resized = torch.nn.functional.interpolate(images, (518, 518), mode="bilinear")
        theirs = oracle.forward_intermediates(resized, indices=[8, 11], norm=True, intermediates_only=True)
    torch.testing.assert_close(ours, torch.cat(theirs, dim=1), atol=1e-3, rtol=1e-3)


def test_a_backbone_that_is_no_plain_transformer_is_refused():
    with refused("resnet18", "small, base or large"):
        intarsia.create_model("dinov2", classes=2, backbone="resnet18")


def test_it_learns_with_its_backbone_unchanged_and_predicts_as_it_was_scored(cached_run, data):
    assert cached_run.miou > 0.85
    assert intarsia.evaluate(cached_run, data).miou == pytest.approx(cached_run.miou, abs=2e-3)
    _, trained = read_network(cached_run.path / "model.onnx")
    fresh = plan_for(data, **FIELDS).module.network
    for name in ("backbone", "detail"):
        torch.testing.assert_close(trained.network.get_submodule(name).state_dict(), getattr(fresh, name).state_dict())
    assert not list(cached_run.path.parent.glob("tmp*"))


def test_a_stopped_run_resumes_exactly(cached_run, data, tmp_path, monkeypatch):
    step = TrainState.step

    def interrupted(state, inputs, masks, number, *arguments):
        if number == 9:
            signal.raise_signal(signal.SIGINT)
        return step(state, inputs, masks, number, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(TrainState, "step", interrupted)
        assert not intarsia.train(data, out=tmp_path / "run", **FIELDS).finished
    resumed = intarsia.train(data, out=tmp_path / "run", resume=True)
    assert (resumed.path / "model.onnx").read_bytes() == (cached_run.path / "model.onnx").read_bytes()
    groups = Checkpoint.read(resumed.path / "checkpoints/last.safetensors").groups
    assert "network.backbone.pos_embed" in groups[WEIGHTS].keys() - groups["live"].keys()


def test_it_tiles_and_survives_int8(cached_run, data, tmp_path):
    image, mask = (np.tile(array, (3, 2, 1)[: array.ndim]) for array in scene(70))
    assert np.mean(intarsia.load(cached_run).predict(image, scale=1, tile=64).mask == mask) > 0.95
    small = intarsia.export(cached_run, out=tmp_path / "small.onnx", int8=True, data=data, max_loss=3)
    assert small.miou_after > cached_run.miou - 0.03
    assert small.path.stat().st_size < 0.6 * (cached_run.path / "model.onnx").stat().st_size


def test_each_crop_of_features_lies_under_its_own_mask(tmp_path):
    """The finest features end with the image's colours, which tell the class."""
    data = make_dataset(tmp_path / "data", {"train": 4, "val": 1})
    plan = plan_for(data, **FIELDS | {"flip": True, "turn": True, "paste": 1, "loss_stride": 4})
    pipeline = open_pipeline(plan, CPU, tmp_path)
    assert pipeline.fill(Allowance(steps=12)) == 12
    features, masks = pipeline.loader(plan.train, None, CPU).batch(0, 64)
    red, _, blue = plan.module.colours(features).unbind(1)
    assert (red > blue)[masks == 1].float().mean() > 0.99
    assert (blue > red)[masks == 2].float().mean() > 0.99


def test_a_backbone_that_learns_is_not_cached(data, tmp_path):
    assert isinstance(open_pipeline(plan_for(data, **FIELDS), CPU, tmp_path), CachedPipeline)
    plan = plan_for(data, **FIELDS | {"backbone_rate": 0.01})
    pipeline = open_pipeline(plan, CPU, tmp_path)
    before = plan.module.network.backbone.pos_embed.clone()
    state = TrainState(plan.module, plan.recipe, plan.class_shares, CPU)
    state.step(*pipeline.loader(plan.train, None, CPU).batch(0, 2), 0, 0.1, frozen=False)
    assert not torch.equal(before, plan.module.network.backbone.pos_embed)


@pytest.mark.parametrize("memory_bytes", [1, 500, 1e9])
def test_the_store_gives_back_any_rows_from_memory_or_disk(memory_bytes, tmp_path):
    random = np.random.default_rng(0)
    arrays = [random.normal(size=(rows, 5, 3)).astype(np.float16) for rows in range(4, 12)]
    store = ArrayStore(memory_bytes, tmp_path / "not/made/yet")
    for array, stored in [(array, store.add(array)) for array in arrays]:
        np.testing.assert_array_equal(store.read(stored), array)
        np.testing.assert_array_equal(store.read(stored, top=1, rows=2), array[1:3])
    store.close()
    assert not list(tmp_path.iterdir())


def test_a_hurried_run_encodes_smaller_views_and_predicts_at_the_full_scale(tmp_path):
    data = tmp_path / "data"
    for seed in range(3):
        image, mask = scene(seed, (600, 900))
        save(data / f"images/{seed}.png", image)
        save(data / f"masks/{seed}.png", mask)
    fields = {name: value for name, value in TINY_DINOV2.items() if name != "scale"}
    leisurely, hurried = (plan_for(data, **fields, minutes=minutes) for minutes in (1, 0.05))
    assert hurried.card.preprocessing.scale == leisurely.card.preprocessing.scale

    def view_pixels(plan):
        maker = ViewMaker(plan.train_data, plan.train, plan.recipe, plan.card.preprocessing, border_reach=0)
        return next(maker.views(1)).image[..., 0].size

    assert view_pixels(leisurely) == pytest.approx(390_000, rel=0.05)
    assert view_pixels(hurried) == pytest.approx(230_000, rel=0.05)
    assert view_pixels(plan_for(data, **fields, minutes=0.05, scale=1)) == pytest.approx(600 * 900, rel=0.05)
    assert view_pixels(plan_for(data, **fields, scale=0.5, view_scale=0.8)) == pytest.approx(300 * 450, rel=0.05)
    assert teacher_plan(plan_for(data, teacher="test_vit", pretrained=False), 1000, CPU).recipe.scale == 0.65
