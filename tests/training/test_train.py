import csv
import math
import tomllib

import numpy as np
import pytest
import tifffile
import timm
import torch
from doubles import plan_for
from helpers import SAMPLES, SHARED, TINY, cli, make_dataset, needs_shared, refused, save, scene, write
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import intarsia
from intarsia.storage.checkpoint import WEIGHTS, Checkpoint
from intarsia.training.distributed import ProcessGroup
from intarsia.training.recipe import Recipe, make_recipe
from intarsia.training.recipe_fields import given_fields, recipe_names

SMALL_DEEPLAB = {"options": {"backbone": "resnet10t", "width": 16}, "pretrained": False, "scale": 1, "crop": 64}


def weights(run, group=WEIGHTS):
    return Checkpoint.read(run.path / "checkpoints/last.safetensors").groups[group]


def test_a_tiny_model_learns_and_leaves_a_whole_run(run, data):
    assert intarsia.evaluate(run, data, split="test").miou > 0.9
    for model in (run.path / "model.onnx", run.path / "checkpoints/best.safetensors"):
        assert intarsia.evaluate(model, data).miou == pytest.approx(run.miou, abs=1e-3)
    rows = list(csv.DictReader((run.path / "history.csv").read_text().splitlines()))
    assert max(float(row["val_miou"] or 0) for row in rows) == run.miou
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("train/loss")] == pytest.approx([float(r["loss"]) for r in rows])
    assert all(words in (run.path / "report/report.html").read_text() for words in ("Training loss", "Augmented"))
    stored = make_recipe(tomllib.loads((run.path / "recipe.toml").read_text()))
    assert (stored.epochs, stored.batch, stored.options["depth"]) == (60, 8, 2)


def test_muon_takes_the_layers_that_mix_channels_and_resumes_exactly(data):
    from intarsia.training.step import TrainState

    def fresh():
        plan = plan_for(data, backbone_rate=0.5, **SMALL_DEEPLAB | {"options": {"backbone": "mobilenetv2_050"}})
        return TrainState(plan.module, plan.recipe, (0.5, 0.3, 0.2), ProcessGroup(torch.device("cpu")))

    first, second, batch = fresh(), fresh(), (255 * torch.rand(2, 3, 64, 64), torch.randint(3, (2, 32, 32)))
    first.step(*batch, 0, 0.1, frozen=False)
    stored = {
        name: {key: tensor.clone(memory_format=torch.contiguous_format) for key, tensor in group.items()}
        for name, group in first.state_dict().items()
    }
    assert min(min(moment.shape[:2]) for moment in stored["muon"].values()) >= 16
    second.load_state_dict(stored)
    for state in (first, second):
        state.step(*batch, 1, 0.2, frozen=False)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)


def test_the_seed_decides_the_model_and_the_callers_random_state_is_kept(data, tmp_path):
    state = torch.get_rng_state()
    runs = [
        intarsia.train(data, out=tmp_path / str(n), epochs=2, seed=seed, **TINY) for n, seed in enumerate((1, 1, 2))
    ]
    first, again, other = ((run.path / "model.onnx").read_bytes() for run in runs)
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())


def test_without_a_validation_split_one_is_made_and_recorded(tmp_path):
    data = make_dataset(tmp_path / "data", {"": 20})
    run = intarsia.train(data, out=tmp_path / "run", epochs=1, batch=1, folds=0, **TINY)
    train, val = ((run.path / f"splits/{split}.txt").read_text().split() for split in ("train", "val"))
    assert (len(val), len({*train, *val})) == (2, 20)
    assert intarsia.evaluate(run, data).images == val
    assert not (data / "splits").exists()


def test_deep_bands_are_scaled_as_in_training(tmp_path):
    def deep(seed):
        image, mask = scene(seed)
        return np.dstack([image, image[..., :2]]).astype(np.uint16) * 12 + 9000, mask

    (tmp_path / "data/images").mkdir(parents=True)
    for seed in range(12):
        tifffile.imwrite(
            tmp_path / f"data/images/{seed}.tif", deep(seed)[0], photometric="minisblack", planarconfig="contig"
        )
        save(tmp_path / f"data/masks/{seed}.png", deep(seed)[1])
    settings = TINY | {"epochs": 60, "learning_rate": 0.01, "scale": 1.5, "accumulate": 2, "batch": 8}
    model = intarsia.load(intarsia.train(tmp_path / "data", out=tmp_path / "run", **settings))
    assert (model.card.preprocessing.bands, model.card.preprocessing.scale) == (5, 1.5)
    assert np.mean(model.predict(deep(99)[0]).mask == deep(99)[1]) > 0.95


def test_a_frozen_backbone_keeps_its_weights_and_statistics(data):
    from intarsia.training.step import TrainState

    plan = plan_for(data, frozen_share=0.5, frozen_stride=4, **SMALL_DEEPLAB)
    state = TrainState(plan.module, plan.recipe, (0.5, 0.3, 0.2), ProcessGroup(torch.device("cpu")))

    def changed(frozen):
        before = {name: tensor.clone() for name, tensor in plan.module.state_dict().items()}
        state.step(255 * torch.rand(2, 3, 64, 64), torch.randint(3, (2, 32, 32)), 1, 0.5, frozen)
        moved = (name for name, tensor in plan.module.state_dict().items() if not torch.equal(tensor, before[name]))
        return {name.split(".")[2] for name in moved if ".backbone." in name}

    assert changed(frozen=True) == set()
    assert changed(frozen=False) == {"layer2", "layer3", "layer4"}


@pytest.mark.parametrize("name", recipe_names())
def test_each_named_recipe_trains(name, data):
    from intarsia.training.loader import Loader
    from intarsia.training.step import TrainState

    small = {"backbone": "resnet10t"} if "deeplab" in name else {}
    plan = plan_for(data, **given_fields(name, {"crop": 64, "pretrained": False, **small}))
    state = TrainState(plan.module, plan.recipe, (0.5, 0.3, 0.2), ProcessGroup(torch.device("cpu")))
    batch = Loader(plan.dataset, plan.train, plan.recipe, plan.card.preprocessing, None).batch(0, 2)
    losses = [state.step(*batch, step, 0.1, frozen=False) for step in range(4)]
    assert plan.card.model == name
    assert min(losses[1:]) < losses[0]


def test_a_timed_run_with_letterboxing_and_a_frozen_phase(data, tmp_path):
    recipe = Recipe(letterbox=True, crop=64, frozen_share=0.5, frozen_batch=2, warmup=0)
    run = intarsia.train(
        data, out=tmp_path, recipe=recipe, model="segnet", options={"depth": 1, "width": 8}, minutes=0.1
    )
    assert run.finished
    assert intarsia.load(run).card.preprocessing.letterbox == (64, 64)


def test_init_keeps_what_it_can_and_says_what_it_cannot(run, tmp_path, caplog):
    other = make_dataset(tmp_path, names=("blue", "green", "background"))
    ours = plan_for(other, init=str(run.path)).module.state_dict()
    theirs = Checkpoint.read(run.path / "checkpoints/best.safetensors").groups[WEIGHTS]
    assert all(torch.equal(ours[name], theirs[name]) for name in ours if "encoder" in name and "tracked" not in name)
    assert torch.equal(ours["network.classifier.weight"][[0, 2]], theirs["network.classifier.weight"][[2, 0]])
    assert "classifier.weight (for green)" in caplog.text


def test_init_never_runs_a_pickle(data, tmp_path):
    class Surprise:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"model": Surprise()}, tmp_path / "weights.pth")
    with refused("weights.pth", "no weights"):
        intarsia.train(data, out=tmp_path / "run", init=tmp_path / "weights.pth")
    assert not (tmp_path / "ran").exists()


def test_weights_that_cannot_be_downloaded_stop_the_run(data, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(timm.models._builder, "load_pretrained", offline)
    with refused("--no-pretrained"):
        intarsia.train(data, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"learning_rat": 1}, ["learning_rat", "Did you mean 'learning_rate'"]),
        ({"optimiser": "lion"}, ["optimiser", "adamw"]),
        ({"loss": "ce+lovasz"}, ["lovasz", "focal"]),
        ({"epochs": 1, "minutes": 1}, ["not both"]),
        ({"minutes": math.nan}, ["minutes"]),
        ({"recipe": "cgpnet"}, ["Did you mean 'cgpanet'"]),
        ({"model": "segnet", "backbone": "resnet18"}, ["backbone", "depth"]),
        ({"class_weights": (1, 2), **TINY}, ["2 numbers for 3 classes"]),
        ({"model": "cgpanet", "frozen_share": 0.5}, ["no backbone"]),
        (TINY | {"batch": 4096, "crop": 4096}, ["GB", "accumulate"]),
    ],
)
def test_bad_recipes_are_refused_before_anything_is_written(data, tmp_path, fields, words):
    with refused(*words):
        intarsia.train(data, out=tmp_path / "run", **fields)
    assert not (tmp_path / "run").exists()


def test_the_command_line_overrides_a_recipe_file(data, tmp_path):
    recipe = write(
        tmp_path / "r.toml", '\ufeffmodel = "segnet"\r\nminutes = 9\r\nbatch = 4\r\n[options]\r\ndepth = 1\r\n'
    )
    settings = ("--epochs", 1, "--set", "zoom=1,2", "--set", "loss=focal+dice", "--option", "width=4")
    result = cli("train", data, "--out", tmp_path / "run", "--recipe", recipe, *settings)
    assert "Fitted to the data" in result.stderr
    assert "has not learnt" in result.stdout
    assert "Best validation" not in result.stdout
    stored = tomllib.loads((tmp_path / "run/recipe.toml").read_text())
    assert (stored["batch"], stored["zoom"], stored["options"]) == (4, [1, 2], {"depth": 1, "width": 4})
    assert "minutes" not in stored


def test_bad_data_and_taken_folders_stop_training(run, tmp_path):
    data = make_dataset(tmp_path / "data")
    with refused("already holds a run"):
        intarsia.train(data, out=run.path, **TINY)
    with refused("not an empty folder"):
        intarsia.train(data, out=data, **TINY)
    write(data / "images/train/03.png", "")
    (data / "images/train/04.png").unlink()
    with refused("03.png", "04.png"):
        intarsia.train(data, out=tmp_path / "run", **TINY)


@pytest.mark.parametrize(
    ("shape", "width", "scale"), [((2000, 3000), 600, 0.22), ((2000, 3000), 3, 1), ((200, 300), 3, 2)]
)
def test_the_working_scale_suits_the_size_and_the_thinnest_class(tmp_path, shape, width, scale):
    for number in range(2):
        mask = np.zeros(shape, np.uint8)
        mask[:, 50 * number + 9 :][:, :width] = 255
        for folder in ("images", "masks"):
            save(tmp_path / folder / f"{number}.png", mask, compress_level=1)
    assert plan_for(tmp_path, model="cgpanet").recipe.scale == scale


def test_a_long_run_gets_larger_crops_and_only_the_default_network_is_trimmed(tmp_path):
    for number in range(2):
        for folder, pixels in zip(("images", "masks"), scene(number, (400, 500)), strict=True):
            save(tmp_path / folder / f"{number}.png", pixels)
    short, long = (plan_for(tmp_path, pretrained=False, minutes=minutes).recipe for minutes in (5, 30))
    assert short.crop < long.crop
    assert short.options["trim"] and not plan_for(tmp_path, **SMALL_DEEPLAB).recipe.options["trim"]


def test_only_the_fast_network_is_pruned_and_only_with_many_labels_and_little_time(data, tmp_path):
    many = make_dataset(tmp_path, {"train": 31, "val": 2})
    plan = plan_for(many, minutes=5)
    assert plan.card.options["prune"] == plan.module.network.pruned_share > 0
    assert plan.module.network.backbone.blocks[2][0].conv_dw.weight.shape[0] == 96  # of 144
    assert plan_for(data).card.options["prune"] == 0
    for fields in ({"minutes": 30}, {"options": {"prune": 0}}, {"backbone_rate": 0}):
        assert plan_for(many, **fields).card.options["prune"] == 0


def test_classes_that_keep_to_their_sides_are_not_mirrored(data):
    assert plan_for(data, **TINY).recipe.flip is False


@needs_shared
@pytest.mark.parametrize(
    "folder", ["voc", "labelme", "labelme-primitives", "coco", "roboflow", "aerial-colour-masks", "../magnetic-tile"]
)
def test_training_starts_on_real_datasets(folder):
    from intarsia.training.loader import Loader

    plan = plan_for(SAMPLES / folder, **TINY)
    images, masks = Loader(plan.dataset, plan.train, plan.recipe, plan.card.preprocessing, None).batch(0, 8)
    assert plan.module(images)[0].shape == (8, plan.card.outputs, 48, 48)
    assert len(masks.unique()) > 1


@needs_shared
def test_street_scenes_are_not_turned_and_surfaces_are():
    assert [plan_for(SHARED / name, **TINY).recipe.turn for name in ("camvid", "magnetic-tile")] == [False, True]
