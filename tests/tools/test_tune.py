"""Choosing thresholds and minimum areas, and the model that carries them."""

import json
import shutil
from importlib import import_module

import numpy as np
import pytest
from helpers import pixels_of, refused, save, scene, write
from painter import NAMES, painter, table

import intarsia
from intarsia.cli.app import app
from intarsia.data.digests import image_digest
from intarsia.storage.provenance import Provenance


def add_part(root, name, *, defect=None, stain=None):
    """A part with a crack and a stain that is none. Each is given as the side of a square and its logit."""
    image = np.zeros((48, 64, 3), np.uint8)
    mask = np.zeros((48, 64), np.uint8)
    for left, spot in ((2, defect), (34, stain)):
        if spot:
            side, logit = spot
            image[4 : 4 + side, left : left + side, 0] = 128 + 16 * logit
    if defect:
        mask[4 : 4 + defect[0], 2 : 2 + defect[0]] = 1
    image[-1, :, 2] = np.resize(list(name.encode()), 64)  # so that no two parts are the same image
    save(root / f"images/{name}.png", image)
    save(root / f"masks/{name}.png", mask)
    write(root / "classes.txt", "\n".join(NAMES[:2]))
    return image_digest(image)


@pytest.fixture
def tune_painter(tmp_path, monkeypatch):
    """Tunes a stand-in, which has no network to write, on `tmp_path / "data"`."""
    monkeypatch.setattr(import_module("intarsia.tools.tune"), "_onnx_content", lambda *_: b"")

    def tune(trained_on=(), **options):
        model = painter(NAMES[:2], provenance=Provenance(trained_on=frozenset(trained_on)))
        model.file = tmp_path / "painter.onnx"
        (tmp_path / "tuned.onnx").unlink(missing_ok=True)
        return intarsia.tune(model, tmp_path / "data", out=tmp_path / "tuned.onnx", **options)

    return tune


def test_the_choice_is_the_middle_of_the_range_that_makes_no_mistake(tmp_path, tune_painter):
    for number in range(6):
        add_part(tmp_path / "data", f"val/bad{number}", defect=(20, 5))  # a probability of 0.993
        add_part(tmp_path / "data", f"val/faint{number}", stain=(25, 0.5))  # 0.62
        add_part(tmp_path / "data", f"val/speck{number}", stain=(2, 7))
    result = tune_painter()
    assert result.by == "image"
    assert 0.8 <= result.thresholds["crack"] <= 0.95
    assert 20 <= result.min_areas["crack"] <= 100
    assert (result.before.by_image["false_alarms"], result.after.by_image["f1"]) == (12, 1)
    assert "6 image(s) with objects and 12 without" in result.notes[0]
    assert "could be 39%" in result.notes[1]


def test_a_wanted_recall_is_reached_at_the_cost_of_false_alarms(tmp_path, tune_painter):
    for number in range(10):
        add_part(tmp_path / "data", f"val/bad{number}", defect=(10, 5 if number else -1))
        add_part(tmp_path / "data", f"val/good{number}", stain=(10, 1) if number < 4 else None)
    for recall, expected in ((None, (9, 0)), (0.9, (9, 0)), (0.95, (10, 4))):
        scores = tune_painter(recall=recall).after.by_image
        assert (scores["found"], scores["false_alarms"]) == expected

    add_part(tmp_path / "data", "val/unseen", defect=(10, -7))
    assert "No setting reaches a recall of 100.0%" in tune_painter(recall=1).notes[0]


def test_a_recall_that_only_a_narrow_range_meets_well_is_not_met_by_flagging_everything(tmp_path, tune_painter):
    for number in range(6):
        add_part(tmp_path / "data", f"val/bad{number}", defect=(10, -0.625))  # a probability of 0.35
        add_part(tmp_path / "data", f"val/good{number}", stain=(10, -1.125 if number < 2 else -0.625))  # or 0.25
    result = tune_painter(recall=0.95)
    assert (result.after.by_image["found"], result.after.by_image["false_alarms"]) == (6, 4)
    assert "rejects most good images: 4 of 6" in result.shortfall


def test_a_tuning_that_tells_nothing_apart_fails_and_names_no_missing_split(tmp_path, tune_painter, monkeypatch):
    for number in range(6):
        add_part(tmp_path / "data", f"val/bad{number}", defect=(10, 2))
        add_part(tmp_path / "data", f"val/good{number}", stain=(10, 2))
    result = tune_painter(recall=0.95)
    assert "--split test" not in " ".join(result.notes)
    monkeypatch.setattr(intarsia, "tune", lambda *arguments, **options: result)
    with refused("does not tell good images from bad"):
        app(["tune", "model", "data", "--out", "tuned.onnx"], standalone_mode=False)


@pytest.mark.parametrize(("core", "ratio"), [(5, None), (1, "2.0")])
def test_true_areas_are_preferred_and_others_are_named(tmp_path, tune_painter, core, ratio):
    """The model sees 14 by 14 pixels at 0.73, of which the labelled 10 by 10 may be surer."""
    for number in range(6):
        add_part(tmp_path / "data", f"val/{number}", defect=(10, core))
        file = tmp_path / f"data/images/val/{number}.png"
        image = pixels_of(file).copy()
        image[2:16, :14, 0] = np.maximum(image[2:16, :14, 0], 144)
        save(file, image)
    result = tune_painter(recall=0.95)
    assert (result.thresholds["crack"] > 0.73) == (ratio is None)
    assert [note.split()[10] for note in result.notes if "areas of crack" in note] == ([ratio] if ratio else [])


def test_without_good_images_the_objects_decide(tmp_path, tune_painter):
    for number in range(6):
        add_part(tmp_path / "data", f"val/{number}", defect=(12, 3), stain=(3, 4))
    result = tune_painter()
    assert (result.by, result.before.by_object["count_error"], result.after.by_object["f1"]) == ("object", 1, 1)
    assert "add images of good ones" in result.notes[-1]


def test_only_images_that_are_new_and_not_for_testing_count(tmp_path, tune_painter):
    data = tmp_path / "data"
    trained_on = [add_part(data, f"train/{number}", defect=(10, 5)) for number in range(3)]
    add_part(data, "test/0", defect=(10, 5))
    with refused("trained on all 3", "Add labelled images that are new"):
        tune_painter(trained_on)
    with refused("no validation images"):
        tune_painter()
    add_part(data, "train/good")
    with refused("no labelled object"):
        tune_painter(trained_on)
    add_part(data, "train/new", defect=(10, 5))
    result = tune_painter(trained_on)
    assert result.images == ["images/train/good.png", "images/train/new.png"]
    assert "too few to trust" in result.notes[-1]


def test_a_copy_of_a_test_image_is_not_tuned_on(tmp_path, tune_painter):
    data = tmp_path / "data"
    for name in ("val/own", "test/part", "test/damaged"):
        add_part(data, name, defect=(10, 5))
    for folder in ("images", "masks"):
        shutil.copy(data / folder / "test/part.png", data / folder / "val/copy.png")
    damaged = data / "images/test/damaged.png"
    damaged.write_bytes(damaged.read_bytes()[:60])
    assert tune_painter().images == ["images/val/own.png"]


def test_good_parts_need_only_a_folder_and_no_test_image_slips_in(tmp_path, tune_painter):
    for number in range(3):
        add_part(tmp_path / "data", f"val/{number}", defect=(10, 5))
        add_part(tmp_path / "more", f"good{number}", stain=(10, 1))
    with refused("--by image", "--good"):
        tune_painter(by="image")
    add_part(tmp_path / "data", "test/0")
    with refused("no image that is new"):
        tune_painter(good=tmp_path / "data/images/test")
    result = tune_painter(good=tmp_path / "more/images")
    assert (result.by, result.before.by_image["false_alarms"], result.after.by_image["f1"]) == ("image", 3, 1)


@pytest.mark.parametrize("source", ["", "checkpoints/last.safetensors"])
def test_the_tuned_file_gives_verdicts_and_scores_as_reported(run, data, tmp_path, capsys, source):
    root = shutil.copytree(data, tmp_path / "data")
    for seed in range(3):
        save(root / f"good/{seed}.png", np.tile(scene(seed)[0][-4:], (12, 1, 1)))
    write(root / "intarsia.toml", '[[sources]]\n[[sources]]\nimages = "good"\nmissing = "background"')
    tuned = tmp_path / "tuned.onnx"
    app(["tune", str(run.path / source), str(root), "--out", str(tuned), "--json"], standalone_mode=False)
    result = json.loads(capsys.readouterr().out)
    assert (result["images"], result["by"], result["after"]["by_image"]["empty"]) == (7, "image", 3)

    model = intarsia.load(tuned)
    assert model.card.decisions.thresholds == result["thresholds"]
    intarsia.predict(model, [root / "images/val", root / "good"], out=tmp_path / "out", save="counts")
    assert sorted(row["found"] for row in table(tmp_path / "out/verdicts.csv")) == ["false"] * 3 + ["true"] * 4
    scores = intarsia.evaluate(model, data)
    assert scores.detection.by_object["found"] == result["after"]["by_object"]["found"] == 8
    assert "tuned on validation" in scores.notes[0]
    assert intarsia.evaluate(model, data, split="test").notes == []

    for seed in (70, 71):
        image, mask = scene(seed)
        save(tmp_path / f"fresh/images/{seed}.png", image)
        save(tmp_path / f"fresh/masks/{seed}.png", mask)
    for split in ("val", "all"):
        scores = intarsia.evaluate(model, tmp_path / "fresh", split=split)
        assert (len(scores.images), scores.is_tuned_on) == (2, False)

    by_image = intarsia.evaluate(model, root, split="all", out=tmp_path / "report").detection.by_image
    assert by_image["empty"] == 3
    assert "Good images passed" in (tmp_path / "report/report.html").read_text()


def test_mistakes_are_refused_and_no_file_is_lost(run, data, tmp_path):
    out = tmp_path / "tuned.onnx"
    with refused("--recall", "95"):
        intarsia.tune(run, data, out=out, recall=95)
    with refused("model of a run"):
        intarsia.tune(run, data, out=run.path / "model.onnx", overwrite=True)
    first = intarsia.tune(run, data, out=out)
    with refused("--overwrite"):
        intarsia.tune(run, data, out=out)
    again = intarsia.tune(out, data, out=tmp_path / "again.onnx")
    assert again.to_dict() | {"path": None} == first.to_dict() | {"path": None}
