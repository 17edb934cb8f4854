"""The trained models that several benchmarks use. Each is made once and kept in the work folder with its figures."""

import csv
import json
import sys
import tomllib
from argparse import Namespace
from pathlib import Path

from common import HERE, INTARSIA, fresh, run
from tile_peer import make_split

CLASSES = {"camvid": 11, "tile": 2}
PEERS_NETWORK = HERE / "peers_network.toml"


def dataset(options: Namespace, name: str) -> Path:
    return options.shared / "data/camvid" if name == "camvid" else make_split(options.shared, options.work / "tile")


def peer_command(options: Namespace) -> tuple:
    return sys.executable, options.shared / "yardstick/peer.py"


def ours(
    options: Namespace, name: str, minutes: float = 5, label: str = "ours", settings: str = ""
) -> tuple[Path, dict]:
    """A run, and the time and memory that it took."""
    folder = options.work / f"{label}-{name}-{minutes:g}"
    if not (figures := Path(f"{folder}.json")).exists():
        data = dataset(options, name)
        timed = run(*INTARSIA, "train", data, "--out", fresh(folder), "--minutes", minutes, *settings.split())
        figures.write_text(json.dumps({"seconds": timed.seconds, "peak_mb": timed.peak_mb}))
    return folder, json.loads(figures.read_text())


def training_speed(folder: Path) -> float:
    """Images a second, between the first tenth of a run and its last validation."""
    rows = list(csv.DictReader((folder / "history.csv").read_text().splitlines()))
    steps, minutes = (float(rows[-2][key]) - float(rows[len(rows) // 10][key]) for key in ("step", "minutes"))
    return tomllib.loads((folder / "recipe.toml").read_text())["batch"] * steps / (60 * minutes)


def peer(options: Namespace, name: str) -> tuple[Path, float]:
    """The peer's ONNX file, and the images a second that it trained on."""
    file, minutes = options.work / f"peer-{name}.onnx", 20
    if not (figures := file.with_suffix(".json")).exists():
        if name == "camvid":
            timed = run(*peer_command(options), "train", dataset(options, name), file, "--minutes", minutes)
        else:
            timed = run(sys.executable, HERE / "tile_peer.py", options.shared, dataset(options, name), file, minutes)
        figures.write_text(timed.stdout.split()[-1])
    return file, json.loads(figures.read_text())


def yardstick(options: Namespace, masks: Path, name: str) -> tuple[float, list[float]]:
    """mIoU and each class's IoU, by the scorer that is independent of intarsia."""
    truth, scorer = dataset(options, name) / "testannot", options.shared / "yardstick/score.py"
    ious, miou = run(sys.executable, scorer, masks, truth, "--classes", CLASSES[name]).stdout.splitlines()
    return float(miou), json.loads(ious.removeprefix("IoU "))
