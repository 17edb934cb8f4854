"""Each page's commands and code run as shown, from top to bottom. Only the trainings are made tiny."""

import re
import shlex
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import REPOSITORY, TINY, save, scene

import intarsia
from intarsia.cli.app import app
from intarsia.training import run as training
from intarsia.training.plan import read_request
from intarsia.training.recipe import Recipe

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def blocks(page):
    found = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in found if not code.startswith("make ")]


@pytest.fixture
def workplace(run, data, tmp_path, monkeypatch):
    shutil.copytree(data, tmp_path / "data")
    shutil.copytree(data / "images/test", tmp_path / "photos")
    shutil.copytree(run.path, tmp_path / "runs/a")
    save(tmp_path / "photo.jpg", scene(60, (50, 70))[0])
    save(tmp_path / "large.png", scene(60, (100, 140))[0])
    video = cv2.VideoWriter(str(tmp_path / "clip.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 10, (64, 48))
    video.write(scene(0)[0])
    video.release()
    train = training.train

    def tiny(data, *, out, resume=False, device=None, started=None, **fields):
        read_request(fields)
        return train(data, out=out, resume=resume, init=fields.get("init"), epochs=2, **TINY)

    monkeypatch.setattr(training, "train", tiny)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(page, workplace, model):
    variables = {}
    for language, code in blocks(page):
        if language == "python":
            exec(code, variables)
        for line in code.splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "intarsia"
            assert not app(arguments, standalone_mode=False), line
    if "mask" in variables and page.name == "prediction.md":
        assert np.mean(variables["mask"] == model.predict("photo.jpg").mask) > 0.999


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^):]+)\)", page.read_text())):
        file = page.parent / target if target else page
        assert file.exists()
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_every_recipe_field_function_and_command_is_in_the_manual():
    manual = "".join(map(Path.read_text, PAGES))
    names = [*Recipe.model_fields, *(command.callback.__name__ for command in app.registered_commands)]
    assert [
        name
        for name in {*names, *intarsia.__all__} - {"Prediction"}
        if not re.search(rf"`\W?(intarsia.)?{name}\b", manual)
    ] == []
