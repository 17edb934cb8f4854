"""Cross-validation, teaching from unlabelled images, and strokes."""

import json
import shutil
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from doubles import plan_for
from helpers import TINY, make_dataset, pixels_of, refused, save, scene, write

import intarsia
from intarsia.errors import DownloadError
from intarsia.training import trainer
from intarsia.training.few_labels import preparation
from intarsia.training.few_labels.labelling import confident_mask
from intarsia.training.few_labels.trials import make_folds
from intarsia.training.few_labels.unlabelled import choose_candidates
from intarsia.training.smoothness import smoothness_loss
from intarsia.training.step import TrainState

TAUGHT = TINY | {"teacher": "test_vit", "pretrained": False, "epochs": 40, "trial_folds": 2, "learning_rate": 0.01}


def add_unlabelled(folder, seeds, shape=(48, 64)):
    for seed in seeds:
        save(folder / f"{seed}.png", scene(seed, shape)[0])
    return folder


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    """Six labelled images and eight without labels."""
    root = make_dataset(tmp_path_factory.mktemp("few"), {"": 6})
    add_unlabelled(root / "images", range(100, 108))
    return root


@pytest.fixture(scope="module")
def taught(few, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(preparation, "LEAST_LEAD", -1)  # a random backbone has no lead
        return intarsia.train(few, out=tmp_path_factory.mktemp("runs") / "taught", **TAUGHT)


def test_few_labels_are_all_trained_on_and_cross_validated(tmp_path):
    data = make_dataset(tmp_path / "data", {"": 6})
    run = intarsia.train(data, out=tmp_path / "run", epochs=60, learning_rate=0.01, **TINY)
    assert len((run.path / "splits/train.txt").read_text().split()) == 6
    assert run.cross_validated
    low, high = run.score.interval
    assert 0.7 < low <= run.miou <= high
    assert "Cross-validation in 3 folds" in (run.path / "report/report.html").read_text()
    assert intarsia.train(data, out=run.path, resume=True).score == run.score

    scores = intarsia.evaluate(run, data)
    assert scores.trained_on == scores.images
    assert "no held-out score" in " ".join(scores.notes)
    save(data / "images/new.png", scene(50)[0])
    save(data / "masks/new.png", scene(50)[1])
    assert intarsia.evaluate(run, data).images == ["images/new.png"]


def test_a_stopped_run_without_validation_is_judged_by_its_latest_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "validate", lambda *arguments: 0.0)  # as its early weights might score
    step = TrainState.step

    def interrupted(state, inputs, masks, number, done, frozen):
        if done > 0.8:
            signal.raise_signal(signal.SIGINT)
        return step(state, inputs, masks, number, done, frozen)

    monkeypatch.setattr(TrainState, "step", interrupted)
    data = make_dataset(tmp_path / "data", {"": 1})
    run = intarsia.train(data, out=tmp_path / "run", epochs=400, batch=4, learning_rate=0.01, **TINY)
    assert (run.finished, run.learnt) == (False, True)


def test_labels_that_contradict_each_other_get_a_low_estimate(tmp_path):
    """Whatever is learnt by heart cannot reach the estimate."""
    for seed, values in enumerate([(0, 1, 2), (0, 2, 1)]):
        image, mask = scene(seed)
        save(tmp_path / f"data/images/{seed}.png", image)
        save(tmp_path / f"data/masks/{seed}.png", np.uint8(values)[mask])
    write(tmp_path / "data/classes.txt", "background\none\nother")
    run = intarsia.train(tmp_path / "data", out=tmp_path / "run", epochs=200, batch=2, learning_rate=0.01, **TINY)
    assert run.score.label == "mIoU without background"
    assert run.score.value < 0.1


def test_each_image_is_held_out_once_and_never_apart_from_its_copy(tmp_path):
    data = make_dataset(tmp_path, {"": 9})
    save(data / "images/copy.jpg", scene(3)[0], quality=95)
    save(data / "masks/copy.png", scene(3)[1])
    plan = plan_for(data, **TINY)
    folds = make_folds(plan, 3, frozenset())
    assert sorted(sample.name for fold in folds for sample in fold.held_out) == sorted(s.name for s in plan.train)
    for fold in folds:
        names = {sample.image.stem for sample in fold.train}
        assert len(names) + len(fold.held_out) == 10
        assert ("copy" in names) == ("03" in names)
    assert make_folds(plan, 3, plan.card.provenance.trained_on) == []


def test_a_teacher_labels_the_unlabelled_images_and_the_model_remembers_them(taught, tmp_path):
    assert taught.taught == 8
    for number, image in enumerate(json.loads((taught.path / "run.json").read_text())["taught"]):
        truth = scene(int(image["file"].removeprefix("images/").removesuffix(".png")))[1]
        lesson = pixels_of(taught.path / f"taught/{number:05}.png")
        assert 0.5 <= np.mean(lesson != 255) < 1
        assert np.mean((lesson == truth)[lesson != 255]) > 0.95
    assert "the teacher's" in " ".join(taught.cautions)
    assert intarsia.load(taught).card.model == TINY["model"]

    for seed in (100, 200):
        save(tmp_path / f"images/test/{seed}.png", scene(seed)[0])
        save(tmp_path / f"masks/test/{seed}.png", scene(seed)[1])
    scores = intarsia.evaluate(taught, tmp_path, split="test")
    assert scores.left_out == ["images/test/100.png"]
    assert scores.miou > 0.85


@pytest.mark.parametrize(
    ("probabilities", "expected"), [([0.95, 0.9, 0.75, 0.6], [0, 1, 2, 255]), ([0.2, 0.5, 0.3, 0.4], [255, 1, 255, 3])]
)
def test_doubtful_pixels_are_not_taught_but_the_surer_half_always_is(probabilities, expected):
    prediction = SimpleNamespace(mask=np.uint8([[0, 1, 2, 3]]), confidence=np.uint16([probabilities * np.array(65535)]))
    assert confident_mask(prediction).tolist() == [expected]


def test_a_taught_run_resumes_exactly_unless_an_image_has_changed(taught, few, tmp_path, monkeypatch):
    data = shutil.copytree(few, tmp_path / "data")
    step = TrainState.step

    def interrupted(state, inputs, masks, number, *arguments):
        if number == 9 and (data / "run/run.json").exists():
            signal.raise_signal(signal.SIGINT)
        return step(state, inputs, masks, number, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(preparation, "LEAST_LEAD", -1)
        patch.setattr(TrainState, "step", interrupted)
        assert not intarsia.train(data, out=data / "run", **TAUGHT).finished
    moved = data.rename(tmp_path / "moved")
    add_unlabelled(moved / "images", [100], shape=(50, 64))
    with refused("100.png", "has changed"):
        intarsia.train(moved, out=moved / "run", resume=True)
    add_unlabelled(moved / "images", [100])
    resumed = intarsia.train(moved, out=moved / "run", resume=True)
    assert (resumed.path / "model.onnx").read_bytes() == (taught.path / "model.onnx").read_bytes()


@pytest.mark.parametrize("obstacle", ["no clear lead", "could not be downloaded"])
def test_without_a_better_teacher_the_model_is_that_of_the_labels_alone(few, tmp_path, monkeypatch, obstacle):
    def offline(*arguments):
        raise DownloadError("There is no connection.")

    monkeypatch.setattr(preparation, "LEAST_LEAD", 1)
    if "download" in obstacle:
        monkeypatch.setattr(preparation, "teacher_plan", offline)
    fields = TAUGHT | {"epochs": 4}
    tried = intarsia.train(few, out=tmp_path / "tried", **fields)
    alone = intarsia.train(few, out=tmp_path / "alone", **fields | {"teacher": "none"})
    assert obstacle in " ".join(tried.notes)
    assert (tried.taught, tried.score) == (0, alone.score)
    assert (tried.path / "model.onnx").read_bytes() == (alone.path / "model.onnx").read_bytes()


def test_no_held_out_image_is_taught_from_nor_a_near_copy_of_one(tmp_path, caplog):
    data = make_dataset(tmp_path / "data", {"train": 4, "val": 2, "test": 2})
    add_unlabelled(data / "images/train", [100])
    add_unlabelled(data / "images/test", [101])
    more = add_unlabelled(tmp_path / "more", [102, 101, 4])
    add_unlabelled(more / "test", [103])
    save(more / "larger.jpg", scene(7)[0].repeat(2, 0).repeat(2, 1), quality=90)
    save(more / "darker.png", np.uint8(0.8 * scene(5)[0]))
    write(more / "broken.png", "")
    plan = plan_for(data, unlabelled=str(more), **TINY)
    candidates, num_left_out = choose_candidates(plan, most=100, seconds=np.inf, guarding_seconds=np.inf)
    assert sorted(candidate.image.image.stem for candidate in candidates) == ["100", "102"]
    assert num_left_out == 6
    assert "broken.png" in caplog.text
    with refused("nowhere", "--unlabelled"):
        intarsia.train(data, out=tmp_path / "run", unlabelled=tmp_path / "nowhere", epochs=1, **TINY)


def test_frames_beside_a_held_out_one_are_left_out_however_many_they_are(tmp_path):
    data = make_dataset(tmp_path / "data", {"train": 4, "val": 1})
    for number in range(6):
        frame = scene(4)[0]
        frame[40:43, 8 * number :][:, :3] += 25
        save(tmp_path / f"frames/{number}.png", frame)
    plan = plan_for(data, unlabelled=str(tmp_path / "frames"), **TINY)
    assert choose_candidates(plan, 100, np.inf, np.inf) == ([], 6)


def test_nothing_is_taught_where_there_is_no_time_to_read_the_held_out_images(data, tmp_path, monkeypatch):
    monkeypatch.setattr(preparation, "_affordable_steps", lambda *arguments: 10_000)
    monkeypatch.setattr(preparation, "GUARDING_SHARE", -1)
    more = add_unlabelled(tmp_path / "more", [100, 101])
    run = intarsia.train(data, out=tmp_path / "run", minutes=0.02, teacher="test_vit", unlabelled=more, **TINY)
    assert run.taught == 0
    assert "no time to read all the validation and test images" in run.notes[0]


@pytest.mark.parametrize(("steps", "words"), [(100, "too few to cross-validate"), (600, "there was time for 1")])
def test_a_slow_machine_spends_its_time_on_the_model_itself(few, tmp_path, monkeypatch, steps, words):
    monkeypatch.setattr(preparation, "_affordable_steps", lambda *arguments: steps)
    run = intarsia.train(few, out=tmp_path / "run", minutes=0.02, teacher="test_vit", **TINY)
    assert "too few to try a teacher" in run.notes[0]
    assert words in run.notes[1]
    assert (run.taught, run.miou is None) == (0, steps == 100)


def test_a_run_too_short_for_a_teacher_still_resumes(data, tmp_path):
    run = intarsia.train(data, out=tmp_path / "run", unlabelled=data / "images/train", epochs=1, **TINY)
    assert run.taught == 0
    assert intarsia.train(data, out=run.path, resume=True).miou == run.miou


@pytest.mark.parametrize(
    ("fields", "teacher"),
    [({"minutes": 5}, "small"), ({"minutes": 0.2}, "none"), ({"minutes": 5, "pretrained": False}, "none")],
)
def test_a_teacher_is_tried_where_there_is_time_and_weights_may_be_downloaded(few, fields, teacher):
    assert plan_for(few, unlabelled=str(few), **TINY | fields).recipe.teacher == teacher


def test_strokes_get_their_own_defaults_and_a_score_that_is_not_trusted(tmp_path):
    data = make_dataset(tmp_path / "data", {"train": 6, "val": 2})
    for path in data.glob("masks/*/*.png"):
        strokes = np.full((48, 64), 255, np.uint8)
        strokes[4::12] = pixels_of(path)[4::12]
        save(path, strokes)
    fields = TINY | {"epochs": 60, "learning_rate": 0.01}
    recipe = plan_for(data, **fields).recipe
    assert (recipe.rare_share, recipe.calibrate, recipe.smoothness > 0) == (1, False, True)
    run = intarsia.train(data, out=tmp_path / "run", **fields | {"loss_stride": 1})
    assert "only the labelled 8.3% of the pixels" in " ".join(run.cautions)
    image, mask = scene(60)
    assert np.mean(intarsia.load(run).predict(image).mask == mask) > 0.95


def test_smoothness_is_free_only_along_the_images_own_edges():
    colours = torch.zeros(1, 3, 64, 64)
    colours[..., 32:] = 3

    def loss_of_an_edge_at(column):
        is_right = (torch.arange(16) >= column).expand(1, 16, 16)
        return smoothness_loss(50 * torch.stack([~is_right, is_right], dim=1).float(), colours, (64, 64)).item()

    assert loss_of_an_edge_at(8) == pytest.approx(0, abs=1e-6) == loss_of_an_edge_at(0)
    assert loss_of_an_edge_at(4) > 0.05
