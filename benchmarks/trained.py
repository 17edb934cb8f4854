"""The trained models that several benchmarks use. Each is made once and kept in the work folder with its figures."""

import json
import sys
from argparse import Namespace
from pathlib import Path

from common import HERE, INTARSIA, fresh, run
from tile_peer import make_split

CLASSES = {"camvid": 11, "tile": 2}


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


def peer(options: Namespace, name: str, minutes: int = 20) -> tuple[Path, float]:
    """The peer's ONNX file, and the images a second that it trained on."""
    file = options.work / f"peer-{name}-{minutes}.onnx"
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
