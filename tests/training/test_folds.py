"""`--folds`: whole trainings on parts of the labels."""

import json
import os
import re
import signal
import statistics
import tomllib
from itertools import chain

import numpy as np
import pytest
import tifffile
import torch
from doubles import plan_for
from helpers import TINY, make_dataset, refused, scene

import intarsia
from intarsia.cli.app import app
from intarsia.training.folds import divide

QUICK = TINY | {"epochs": 8, "folds": 2}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("folds"), {"train": 6, "test": 2})


@pytest.fixture(scope="module")
def validated(folder, tmp_path_factory):
    return intarsia.train(folder, out=tmp_path_factory.mktemp("runs") / "folds", **QUICK)


def listed(run, split):
    file = run / f"splits/{split}.txt"
    return set(file.read_text().split()) if file.exists() else set()


def test_each_image_is_scored_once_by_a_model_that_never_met_it(validated, folder):
    folds = validated.folds
    everything = {f"images/train/{number:02}.png" for number in range(6)}
    assert sorted(chain(*folds.held_out)) == sorted(everything) == sorted(listed(validated.path, "train"))
    dataset = intarsia.open_dataset(folder)
    for number, (held_out, miou) in enumerate(zip(folds.held_out, folds.mious, strict=True), start=1):
        run = validated.path / "folds" / str(number)
        assert (listed(run, "train"), listed(run, "val")) == (everything - set(held_out), set())
        pairs = [dataset.read(sample) for sample in dataset.samples if sample.name in held_out]
        assert intarsia.evaluate(run, pairs).miou == pytest.approx(miou)
    assert (folds.mean, folds.std) == pytest.approx((statistics.mean(folds.mious), statistics.stdev(folds.mious)))
    assert json.loads((validated.path / "folds/scores.json").read_text())["std"] == folds.std
    assert validated.score == folds.estimate
    assert "standard deviation of 2 folds" in (validated.path / "report/report.html").read_text()


def test_it_resumes_from_within_a_fold(validated, folder, tmp_path, capsys):
    def interrupt(update):
        if update.fold == 2 and update.step == 1:
            os.kill(os.getpid(), signal.SIGINT)

    stopped = intarsia.train(folder, out=tmp_path / "run", callbacks=interrupt, **QUICK)
    assert (stopped.finished, stopped.folds) == (False, None)
    assert not app(["train", str(folder), "--out", str(stopped.path), "--resume"], standalone_mode=False)
    assert str(validated.folds) in capsys.readouterr().out
    for name in ("model.onnx", "folds/scores.json"):
        assert (stopped.path / name).read_bytes() == (validated.path / name).read_bytes()


def test_a_reused_recipe_decides_afresh(validated, tmp_path):
    assert "folds" not in tomllib.loads((validated.path / "recipe.toml").read_text())
    data = make_dataset(tmp_path, {"": 4})
    (data / "masks/03.png").unlink()
    fitted, asked = plan_for(data, **TINY), plan_for(data, teacher="none", trial_folds=2, **TINY)
    assert (fitted.recipe.teacher, fitted.recipe.trial_folds) == ("none", 3)
    assert {"teacher", "trial_folds"}.isdisjoint(tomllib.loads(fitted.recipe.to_toml(fitted.not_reusable)))
    assert {"teacher", "trial_folds"} <= tomllib.loads(asked.recipe.to_toml(asked.not_reusable)).keys()


def test_near_copies_and_groups_share_a_fold():
    pairs = [scene(seed) for seed in range(10)]
    pairs += [(image // 2 + 20, mask) for image, mask in pairs[:2]]
    plan = plan_for(pairs, **QUICK)
    patients = [0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 5, 6]
    by_name = {str(index): patient for index, patient in enumerate(patients)}
    for groups in (patients, by_name, by_name.get, list(torch.tensor(patients))):
        folds = divide(plan, 5, groups)
        assert sorted(folds) == [["0", "5", "10"], ["1", "6", "11"], ["2", "7"], ["3", "8"], ["4", "9"]]
    assert any({"1", "10", "11", "0"} <= set(fold) for fold in divide(plan, 4, r"^(\d)"))
    with refused("too few labelled images for 6 folds"):
        divide(plan, 6, patients)
    with refused("3 entries for 12"):
        divide(plan, 2, [1, 2, 3])
    with refused("no entry", "1, 2"):
        divide(plan, 2, {"0": 0})
    with refused("does not match"):
        divide(plan, 2, re.compile("patient"))


def test_a_stacks_pages_share_a_fold(tmp_path):
    for stack in range(2):
        images, masks = zip(*(scene(3 * stack + page) for page in range(3)), strict=True)
        for kind, pages in (("images", np.array(images)[..., 0]), ("masks", np.array(masks))):
            (tmp_path / kind).mkdir(exist_ok=True)
            tifffile.imwrite(
                tmp_path / kind / f"{stack}.tif", pages, photometric="minisblack", metadata={"axes": "ZYX"}
            )
    folds = divide(plan_for(tmp_path, **QUICK), 2, groups=None)
    assert sorted(folds) == [[f"images/{stack}_{page}.tif" for page in range(3)] for stack in range(2)]


def test_the_folds_and_the_model_share_the_minutes(folder, tmp_path):
    def stop(update):
        return True

    run = intarsia.train(folder, out=tmp_path / "run", minutes=1.5, folds=2, callbacks=stop, **TINY)
    recipes = [tomllib.loads(file.read_text()) for file in run.path.rglob("recipe.toml")]
    assert [recipe["minutes"] for recipe in recipes] == [0.5, 0.5, 0.5]
    assert len(run.folds.mious) == 2
