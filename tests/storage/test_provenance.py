"""A model remembers how its data was read, and which images it was trained on."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import NAMES, REPOSITORY, TINY, make_dataset, pixels_of, refused, save, scene, write
from PIL import Image
from typer.testing import CliRunner

import intarsia
from intarsia.cli.scoring import app
from intarsia.data.digests import image_digest, read_digests
from intarsia.data.sample import Sample
from intarsia.imaging.read import read_image
from intarsia.inference.predictor import Model
from intarsia.storage.card import Card
from intarsia.storage.provenance import Provenance
from intarsia.storage.recall import open_for_models, open_for_resuming
from intarsia.storage.run_folder import RunFolder
from intarsia.training.distributed import ProcessGroup
from intarsia.training.planning import new_plan, read_request
from intarsia.training.resuming import resumed_plan

V1 = REPOSITORY / "tests/stored/v1"


def open_for(data, provenance, **options):
    dataset, _ = open_for_models(data, [(SimpleNamespace(provenance=provenance), None)], **options)
    return dataset


def add_scenes(root, seeds, split="", values=(0, 1, 2)):
    """The shared model was trained on the seeds below 16, and validated on 16 to 19."""
    for seed in seeds:
        image, mask = scene(seed)
        save(root / "images" / split / f"scene{seed}.png", image)
        save(root / "masks" / split / f"scene{seed}.png", np.uint8(values)[mask])
    return root


def seeds_of(names):
    return {int(name.partition("scene")[2].removesuffix(".png")) for name in names}


def plan_from(model_path, data):
    request = read_request({"init": str(model_path), "crop": 48})
    return new_plan(intarsia.open_dataset(data), *request, ProcessGroup(torch.device("cpu")))


def remembering(model, dataset):
    """The model, as if it had been trained on other images that were read like these."""
    card = replace(model.card, classes=dataset.classes, provenance=Provenance(dataset.convention))
    return Model(Card.from_json(card.to_json(), "card"), model.engine)


@pytest.fixture(scope="module")
def tuned(run, tmp_path_factory):
    """A run on unsplit data that needs all three options: masks count from 1, and YOLO labels lie beside them."""
    folder = tmp_path_factory.mktemp("tuned")
    data = add_scenes(folder / "data", range(8, 30), values=(1, 2, 3))
    for path in (data / "masks").iterdir():
        mask = pixels_of(path).copy()
        mask[-3:] = 4
        save(path, mask)
        write(data / "labels" / f"{path.stem}.txt", "0 0.1 0.1 0.5 0.1 0.5 0.5")
    table = write(folder / "my-table.txt", "\n".join([*NAMES, "glare"]))
    dataset = intarsia.open_dataset(data, format="folders", classes=table)
    tuned_run = intarsia.train(dataset, void="glare", out=folder / "run", init=run.path, epochs=1, **TINY)
    table.unlink()
    return tuned_run, data


def test_the_options_travel_with_every_form_of_a_model(tuned, tmp_path):
    run, data = tuned
    moved = shutil.copy(run.path / "model.onnx", tmp_path)
    checkpoint = shutil.copy(run.path / "checkpoints/best.safetensors", tmp_path)
    exported = intarsia.export(checkpoint, out=tmp_path / "exported.onnx", data=data).path
    for model in (run, moved, checkpoint, exported):
        assert intarsia.evaluate(model, data).miou == pytest.approx(run.miou, abs=1e-3)
    assert intarsia.compare(run, moved, data).difference == 0
    assert intarsia.train(data, out=run.path, resume=True).miou == run.miou
    for stored in (exported, run.path / "run.json"):
        assert b"my-table" not in stored.read_bytes()
        assert b"scene" not in stored.read_bytes()


def test_other_data_speaks_for_itself(tuned, data, tmp_path):
    expected = intarsia.evaluate(tuned[0], data)
    assert expected.miou > 0.8
    coco = intarsia.convert(data, to="coco", out=tmp_path / "coco")
    assert intarsia.evaluate(tuned[0], coco).miou == expected.miou
    reordered = add_scenes(tmp_path / "reordered", range(16, 20), "val", values=(3, 1, 2))
    write(reordered / "classes.txt", "red\nblue\nbackground")
    assert intarsia.evaluate(tuned[0], reordered).miou == expected.miou
    (reordered / "classes.txt").unlink()
    assert intarsia.evaluate(tuned[0], reordered, classes="red,blue,background").miou == expected.miou


def test_init_takes_the_options_only_for_the_same_data(tuned, tmp_path):
    run, data = tuned
    grown = shutil.copytree(data, tmp_path / "grown", ignore=shutil.ignore_patterns("labels"))
    assert plan_from(run.path, grown).card.classes.names == NAMES
    other = add_scenes(tmp_path / "other", range(50, 54), values=(1, 2, 4))
    assert plan_from(run.path, other).card.classes.names == ("class_1", "class_2", "class_4")


@pytest.mark.parametrize("table", ["\n".join(NAMES), None])
@pytest.mark.parametrize(("values", "missing"), [((1, 2, 3), 0), ((1, 2, 3), 2), ((0, 100, 200), 1)])
def test_a_folder_that_lacks_a_class_keeps_the_models_values(model, tmp_path, table, values, missing):
    trained = intarsia.open_dataset(add_scenes(tmp_path / "trained", [40], values=values), classes=NAMES)
    shown = np.where(np.arange(3) == missing, 255, values)
    lacking = add_scenes(tmp_path / "lacking", [41], "val", values=shown)
    if table:
        write(lacking / "classes.txt", table)
    scores = intarsia.evaluate(remembering(model, trained), lacking)
    pixels = np.bincount(scene(41)[1].ravel()) * (np.arange(3) != missing)
    assert [row["pixels"] for row in scores.classes] == pixels.tolist()


@pytest.mark.parametrize(("table", "values"), [("a,b,c", (0, 1, 2)), ("a,b,c,void", (0, 1, 3))])
def test_a_folders_own_numbering_outranks_the_models(tmp_path, table, values):
    trained = add_scenes(tmp_path / "trained", [40], values=(0, 1, 3))
    write(trained / "classes.txt", "void\na\nb\nc")
    other = add_scenes(tmp_path / "other", [41], values=values)
    write(other / "classes.txt", table.replace(",", "\n"))
    dataset = open_for(other, Provenance(intarsia.open_dataset(trained).convention))
    assert dataset.classes.ids == (0, 1, 2)


def test_a_card_of_format_1_numbers_a_table_with_ignored_classes(tmp_path):
    card = json.loads((V1 / "run/run.json").read_text())["card"]
    card["classes"] |= {key: card["classes"][key][1:] for key in ("names", "ids", "colours")}
    provenance = Card.from_json(json.dumps(card), "card").provenance
    data = add_scenes(tmp_path, [40], values=(1, 1, 2))
    write(data / "classes.txt", "\n".join(["sky", *card["classes"]["names"]]))
    assert open_for(data, provenance, void="sky").classes.ids == (1, 2)


@pytest.mark.parametrize("text", ["train: images/val", "train: images/val\ntest: images/train"])
def test_a_run_of_format_1_resumes_with_its_own_lists(tmp_path, text):
    run = RunFolder(V1 / "run")
    record = run.read_record()
    data = shutil.copytree(V1 / "data", tmp_path / "data")
    write(data / "data.yaml", text)
    plan = resumed_plan(run, record, open_for_resuming(data, run, record), {})
    assert [sample.name for sample in plan.train] == (run.splits / "train.txt").read_text().split()
    plan.train[0].image.unlink()
    plan.train[0].annotation.unlink()
    with refused("the data has changed"):
        resumed_plan(run, record, open_for_resuming(data, run, record), {})


def test_black_and_white_masks_are_not_taken_for_a_models_void(tmp_path):
    trained = intarsia.open_dataset(add_scenes(tmp_path / "trained", [40], values=(0, 1, 255)))
    binary = add_scenes(tmp_path / "binary", [41], values=(0, 255, 0))
    dataset = open_for(binary, Provenance(trained.convention))
    assert dataset.classes.ids == (0, 255)


def test_a_digest_outlives_lossless_saving_and_never_changes(tmp_path):
    image = scene(0)[0]
    for picture, modes in ((Image.fromarray(image), ("RGB", "RGBA")), (Image.fromarray(image[..., 0]), ("L", "RGB"))):
        files = [save(tmp_path / f"{mode}.{kind}", picture.convert(mode)) for mode in modes for kind in ("png", "tif")]
        assert len({image_digest(read_image(file)) for file in files}) == 1
    changed = image.copy()
    changed[5, 7, 1] ^= 1
    assert len({image_digest(pixels) for pixels in (image, changed, image.reshape(64, 48, 3))}) == 3
    assert image_digest(np.arange(24, dtype=np.uint8).reshape(2, 4, 3)) == "38e59b3709140115"


def test_a_held_out_score_leaves_out_training_images_and_says_so(run, model, tmp_path, monkeypatch):
    mixed = add_scenes(tmp_path / "mixed", (2, 3, 40, 41, 42), "test")
    clean = add_scenes(tmp_path / "clean", (40, 41, 42), "test")
    scores = intarsia.evaluate(model, mixed, split="test", out=tmp_path / "report")
    assert seeds_of(scores.left_out) == {2, 3}
    assert scores.to_dict() == intarsia.evaluate(model, clean, split="test").to_dict() | {"left_out": 2}
    assert "2 image(s) are left out" in (tmp_path / "report/report.html").read_text()
    command = ["evaluate", str(run.path), str(mixed), "--split", "test"]
    assert "2 image(s) are left out" in CliRunner().invoke(app, command).stdout

    reads = []
    read = Sample.read_raster
    monkeypatch.setattr(Sample, "read_raster", lambda sample: reads.append(sample.name) or read(sample))
    everything = intarsia.evaluate(model, mixed, split="all")
    assert (len(everything.images), seeds_of(everything.trained_on), len(reads)) == (5, {2, 3}, 5)
    with refused("all 2 of its val images were trained on", "--split all"):
        intarsia.evaluate(model, add_scenes(tmp_path / "seen", (2, 3), "val"))


def test_init_inherits_the_images_and_compare_leaves_out_those_of_either(run, tuned, tmp_path):
    val = seeds_of((tuned[0].path / "splits/val.txt").read_text().split())
    assert set(range(16, 20)) <= val <= set(range(16, 30))
    newly_trained = min(set(range(20, 30)) - val)
    test = add_scenes(tmp_path / "test", (0, newly_trained, 40), "test")
    write(test / "classes.txt", "\n".join(NAMES))
    assert seeds_of(intarsia.evaluate(tuned[0], test, split="test").left_out) == {0, newly_trained}
    comparison = intarsia.compare(run, tuned[0], test, split="test")
    assert seeds_of(comparison.first.images) == seeds_of(comparison.second.images) == {40}


def test_a_model_finds_its_validation_images_under_other_names(model, tmp_path):
    assert seeds_of(intarsia.evaluate(model, add_scenes(tmp_path / "flat", range(14, 22))).images) == {16, 17, 18, 19}
    other = intarsia.evaluate(model, add_scenes(tmp_path / "other", [2, 40]))
    assert (seeds_of(other.images), seeds_of(other.left_out)) == ({40}, {2})


def test_validation_leaves_out_what_is_or_was_trained_on(run, tmp_path):
    data = add_scenes(add_scenes(tmp_path / "data", (40, 41), "train"), (3, 41, 42), "val")
    tuned = intarsia.train(data, out=tmp_path / "run", init=run.path, epochs=1, **TINY)
    assert seeds_of((tuned.path / "splits/val.txt").read_text().split()) == {42}
    assert intarsia.train(data, out=tuned.path, resume=True).finished
    seen = intarsia.train(add_scenes(tmp_path / "seen", range(4)), out=tmp_path / "b", init=run.path, epochs=1, **TINY)
    assert len((seen.path / "splits/train.txt").read_text().split()) == 4
    assert seen.score is seen.miou is None
    assert "No image was new to the model" in seen.cautions[0]


def test_a_run_of_format_1_knows_its_images_by_name_and_its_options(tmp_path):
    run = shutil.copytree(V1 / "run", tmp_path / "run")
    data = shutil.copytree(V1 / "data", tmp_path / "data")
    write(data / "splits/test.txt", "images/train/00.png\nimages/val/04.png")
    record = json.loads((run / "run.json").read_text())
    write(run / "run.json", json.dumps(record | {"data_options": {"void": "red", "classes": "gone.txt"}}))
    scores = intarsia.evaluate(run, data, split="test")
    assert (scores.left_out, scores.images) == (["images/train/00.png"], ["images/val/04.png"])
    assert scores.classes[1]["iou"] is None

    trained = read_digests(intarsia.open_dataset(V1 / "data").select("train"))
    (data / "splits/test.txt").unlink()
    write(data / "splits/val.txt", "images/train/00.png\nimages/val/04.png\nimages/val/05.png")
    plan = plan_from(run, data)
    assert [sample.name for sample in plan.val] == ["images/val/04.png", "images/val/05.png"]
    assert plan.card.provenance.trained_on >= set(trained)


def test_an_ignored_class_stays_ignored_through_data_that_lacks_it(data, tmp_path):
    parent = Provenance(intarsia.open_dataset(data, void="2").convention)
    other = intarsia.open_dataset(make_dataset(tmp_path, {"": 2}, names=("background", "red", "green")))
    grandchild = parent.read_as(other.convention, other.classes.names).read_as(other.convention, other.classes.names)
    assert open_for(data, grandchild).classes.names == ("background", "red")
    assert not parent.read_as(other.convention, NAMES).convention.options.void
