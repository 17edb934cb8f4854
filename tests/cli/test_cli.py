"""The command line as a whole: what it loads, how it fails, and the demo."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata

import pytest
from helpers import REPOSITORY, cli, pixels_of
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import intarsia

HIDING = """
import sys
from importlib.machinery import PathFinder
hidden, find = sys.argv.pop(1).split(), PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in hidden else find(name, *rest)
from intarsia.cli import main
main()
"""


def with_dependencies(lines):
    for wanted in map(Requirement, lines):
        if not wanted.marker or wanted.marker.evaluate({"extra": ""}):
            yield canonicalize_name(wanted.name)
            yield from with_dependencies(metadata.requires(wanted.name) or ())


def modules_imported_by(arguments):
    settings = {"PYTHONPROFILEIMPORTTIME": "1", "CUDA_VISIBLE_DEVICES": ""}
    return cli(*arguments, env=os.environ | settings).stderr.split()


def test_the_small_deployment_predicts_with_every_other_package_hidden(run, data, tmp_path):
    lines = re.findall(r"^\w.*", (REPOSITORY / "requirements-predict.txt").read_text(), re.MULTILINE)
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    assert set(lines) <= set(project["dependencies"])
    kept = {"intarsia", *with_dependencies(lines)}
    owners = metadata.packages_distributions()
    hidden = [module for module, names in owners.items() if not kept & set(map(canonicalize_name, names))]
    assert {"torch", "timm", "onnx"} <= set(hidden)

    def small(*arguments):
        command = [sys.executable, "-c", HIDING, " ".join(hidden), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    kinds = "mask,overlay,colour,cutout,counts,labelme,geojson"
    result = small("predict", run.path, data / "images/test", "--out", tmp_path, "--save", kinds)
    assert result.returncode == 0, result.stderr
    assert len(list((tmp_path / "masks").iterdir())) == 4
    assert "which is not installed" in small("export", run.path, "--out", tmp_path / "a.onnx").stderr


@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "check {data}",
        "evaluate {run} {data} --out {out}",
        "predict {run} {data} --out {out}",
        "tune {run} {data} --out {out}/tuned.onnx",
    ],
)
def test_torch_and_pyav_are_not_imported(command, run, data, tmp_path):
    arguments = command.format(data=data, run=run.path, out=tmp_path).split()
    imported = modules_imported_by(arguments)
    assert "typer" in imported
    assert not {"torch", "av"} & set(imported)


def test_one_photo_is_predicted_without_loading_the_dataset_formats(run, data, tmp_path):
    photos = tmp_path / "photos"
    photos.mkdir()
    shutil.copy(min((data / "images/test").iterdir()), photos)
    arguments = ["predict", run.path, photos, "--out", tmp_path / "out"]
    imported = modules_imported_by(arguments)
    assert "intarsia.inference.job" in imported
    assert not {"intarsia.data.formats", "intarsia.data.dataset", "openvino", "rich", "tifffile"} & set(imported)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("check {out}/nowhere", "nowhere"),
        ("predict {data} {data} --out {out}", "not an intarsia run"),
        ("predict {data}/classes.txt {data} --out {out}", "classes.txt"),
        ("predict {run} {data} --out {out} --save maks", "Did you mean 'mask'"),
        ("predict {run} {data} --out {data}/out", "inside the input folder"),
        ("evaluate {run} {data} --split tset", "Did you mean 'test'"),
        ("train {data} --out {out} --epochs 1 --minutes 1", "not both"),
    ],
)
def test_a_mistake_gives_a_few_lines(command, words, run, data, tmp_path):
    result = cli(*command.format(data=data, run=run.path, out=tmp_path).split(), ok=False)
    assert words in result.stdout + result.stderr
    assert len((result.stdout + result.stderr).splitlines()) <= 4


def test_info_describes_a_run_and_a_name(run):
    assert json.loads(cli("info", run.path, "--json").stdout)["classes"] == ["background", "red", "blue"]
    assert [intarsia.info("deeplabv3plus", head=head)["output_stride"] for head in ("light", "dense")] == [32, 16]


def test_the_demo_needs_no_download_and_draws_its_results(tmp_path):
    result = cli("demo", "--minutes", "0.1", cwd=tmp_path, env={"HF_HUB_OFFLINE": "1", "HOME": str(tmp_path)})
    assert "Test mIoU" in result.stdout
    assert pixels_of(tmp_path / "demo/predictions.jpg").shape == (320, 960, 3)
    assert len(list((tmp_path / "demo/predictions/overlays").iterdir())) == 12
