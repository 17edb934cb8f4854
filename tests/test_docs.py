"""Each page's commands and code run as shown, from top to bottom. A training's budget and sizes are made tiny."""

import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from clips import make_video
from foreign import bubbliiiing_mobilenet, publish
from helpers import REPOSITORY, TINY, TINY_DINOV2, save, scene
from painting import no_weights

import intarsia
from intarsia.cli.app import app
from intarsia.labelling.suggesting import Suggester
from intarsia.training.recipe import Recipe

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
SHRUNK = {"epochs": 1, "minutes": 0.02, "crop": 48}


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
    make_video(tmp_path / "clip.mp4", times=[0])
    train = intarsia.train

    def tiny(data, **arguments):
        arguments |= {name: most for name, most in SHRUNK.items() if arguments.get(name) is not None}
        if arguments.get("model") == "dinov2":
            arguments["options"] = TINY_DINOV2["options"]
        if not arguments.get("resume"):
            arguments = {"crop": 48, "scale": 1} | arguments
            if not {"epochs", "minutes"} & arguments.keys():
                arguments["epochs"] = SHRUNK["epochs"]
        return train(data, **arguments | {"started": None})

    def open_and_close(data, label=intarsia.label, **arguments):
        with label(data, **arguments | {"browser": False, "wait": False}) as server:
            return server

    monkeypatch.setattr("intarsia.labelling.assistant.Suggester", partial(Suggester, load_encoder=no_weights))
    create_model = timm.create_model  # the tests download no weights
    monkeypatch.setattr(
        timm, "create_model", lambda *given, **named: create_model(*given, **named | {"pretrained": False})
    )
    monkeypatch.setattr(intarsia, "train", tiny)
    monkeypatch.setattr(intarsia, "label", open_and_close)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(page, workplace, model, tmp_path, monkeypatch):
    if page.name == "other-models.md":
        publish(tmp_path / "torch", monkeypatch)
        torch.save(bubbliiiing_mobilenet().state, "theirs.pth")
    variables = {}
    for language, code in blocks(page):
        if language == "python":
            exec(code, variables)
        if "InferenceSession" in code and page.name == "deployment.md":
            assert np.mean(variables["mask"] == model.predict("photo.jpg").mask) > 0.999
        for line in code.splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "intarsia"
            assert not app(arguments, standalone_mode=False), line


def test_the_onnx_runtime_examples_run_a_grey_model(tmp_path, monkeypatch):
    for seed in range(8):
        image, mask = scene(seed)
        save(tmp_path / f"data/images/{seed}.png", image[..., 0])
        save(tmp_path / f"data/masks/{seed}.png", np.uint8(mask == 1))
    run = intarsia.train(tmp_path / "data", out=tmp_path / "run", epochs=20, learning_rate=0.01, **TINY)
    monkeypatch.chdir(run.path)
    save(run.path / "photo.jpg", scene(60, (50, 70))[0][..., 0])
    intarsia.export(run, out="alone.onnx", end_to_end=True)
    end_to_end, plain = [code for _, code in blocks(REPOSITORY / "docs/deployment.md") if "InferenceSession" in code]
    for example in (end_to_end, plain):
        variables = {}
        exec(example, variables)
        assert variables["mask"].any()
        assert np.mean(variables["mask"] == intarsia.load(run).predict("photo.jpg").mask) > 0.999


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
