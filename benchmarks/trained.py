"""The trained models that several benchmarks use. Each is made once and kept in the work folder with its figures."""

import csv
import json
import shutil
import sys
import tomllib
from argparse import Namespace
from pathlib import Path

from common import HERE, INTARSIA, fresh, run
from tile_peer import make_split

CLASSES = {"camvid": 11, "tile": 2}
SEEDS = (0, 1, 2)
PEERS_NETWORK = HERE / "peers_network.toml"


def dataset(options: Namespace, name: str) -> Path:
    return options.shared / "data/camvid" if name == "camvid" else make_split(options.shared, options.work / "tile")


def quarter_of_camvid(options: Namespace) -> Path:
    """Every fourth test image with its mask, for the networks that take a second or more for each."""
    subset = options.work / "quarter"
    for folder in ("test", "testannot"):
        (subset / folder).mkdir(parents=True, exist_ok=True)
        for file in sorted((dataset(options, "camvid") / folder).iterdir())[::4]:
            shutil.copyfile(file, subset / folder / file.name)
    return subset


def peer_command(options: Namespace) -> tuple:
    return sys.executable, options.shared / "yardstick/peer.py"


def ours(
    options: Namespace, name: str, minutes: float = 5, label: str = "ours", settings: str = "", seed: int = 0
) -> tuple[Path, dict]:
    """A run, and the time and memory that it took."""
    folder = options.work / f"{label}-{name}-{minutes:g}-{seed}"
    if not (figures := Path(f"{folder}.json")).exists():
        data = dataset(options, name)
        given = ("--minutes", minutes, "--seed", seed, *settings.split())
        timed = run(*INTARSIA, "train", data, "--out", fresh(folder), *given)
        figures.write_text(json.dumps({"seconds": timed.seconds, "peak_mb": timed.peak_mb}))
    return folder, json.loads(figures.read_text())


def training_speed(folder: Path) -> float:
    """Images a second, between the first tenth of a run and its last validation."""
    rows = list(csv.DictReader((folder / "history.csv").read_text().splitlines()))
    steps, minutes = (float(rows[-2][key]) - float(rows[len(rows) // 10][key]) for key in ("step", "minutes"))
    return tomllib.loads((folder / "recipe.toml").read_text())["batch"] * steps / (60 * minutes)


def peer(options: Namespace, name: str, minutes: float = 20) -> tuple[Path, float]:
    """The peer's ONNX file, and the images a second that it trained on."""
    file = options.work / f"peer-{name}-{minutes:g}.onnx"
    if not (figures := file.with_suffix(".json")).exists():
        if name == "camvid":
            timed = run(*peer_command(options), "train", dataset(options, name), file, "--minutes", minutes)
        else:
            timed = run(sys.executable, HERE / "tile_peer.py", options.shared, dataset(options, name), file, minutes)
        figures.write_text(timed.stdout.split()[-1])
    return file, json.loads(figures.read_text())


def yardstick(options: Namespace, masks: Path, name: str, subset: Path | None = None) -> tuple[float, list[float]]:
    """mIoU and each class's IoU on the test split or a subset of it, by the scorer that is independent of intarsia."""
    truth = (subset or dataset(options, name)) / "testannot"
    scorer = options.shared / "yardstick/score.py"
    ious, miou = run(sys.executable, scorer, masks, truth, "--classes", CLASSES[name]).stdout.splitlines()
    return float(miou), json.loads(ious.removeprefix("IoU "))
