"""Accuracy from few labels, on the test splits. Each run is made once, and its figures are kept in the work folder.

The labelled images are evenly spaced in the sorted training list. No other labels are given, for validation either.
"""

import json
import shutil
import sys
from argparse import Namespace
from pathlib import Path
from statistics import mean

import numpy as np
import synthetic
from common import HERE, INTARSIA, fresh, run, run_parts, show
from PIL import Image
from trained import CLASSES, SEEDS, dataset, yardstick

NAMES = {
    "camvid": "sky building pole road pavement tree sign fence car pedestrian bicyclist",
    "tile": "background defect",
}
ALL_LABELS = 367
MINUTES_BY_LABELS = {3: 2, 10: 2, ALL_LABELS: 5}  # of the chart


def make_data(options: Namespace, labels: int, kind: str, name: str = "camvid") -> Path:
    """`kind` is "masks", "strokes", or "unlabelled" for masks together with the rest of the training images."""
    root = options.work / f"few-{name}-{labels}-{kind}"
    if (root / "classes.txt").exists():
        return root
    source = dataset(options, name)
    images = sorted((source / "train").glob("*.jpg"))
    labelled = [images[step * len(images) // labels] for step in range(labels)]
    for folder in ("images", "masks"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for image in images if kind == "unlabelled" else labelled:
        shutil.copy(image, root / "images")
    for image in labelled:
        mask = np.array(Image.open(source / "trainannot" / f"{image.stem}.png"))
        mask[mask == CLASSES[name]] = 255  # void follows the last class
        Image.fromarray(mask).save(root / "masks" / f"{image.stem}.png")
    if kind == "strokes":
        run(sys.executable, options.shared / "yardstick/scribbles.py", root / "masks", root / "masks")
    (root / "classes.txt").write_text("".join(f"{index} {word}\n" for index, word in enumerate(NAMES[name].split())))
    return root


def measure(
    options: Namespace, labels: int, kind: str, model: str, minutes: float, seed: int = 0, name: str = "camvid"
) -> float:
    """Train with the defaults, show the figures, and return the test mIoU."""
    folder = options.work / f"few-{name}-{labels}-{kind}-{model}-{minutes:g}-{seed}"
    record = Path(f"{folder}.json")
    if not record.exists():
        settings = ("--model", model, "--minutes", minutes, "--seed", seed)
        timed = run(*INTARSIA, "train", make_data(options, labels, kind, name), "--out", fresh(folder), *settings)
        out = fresh(options.work / "out")
        test_images = dataset(options, name) / "test"
        predicted = run(*INTARSIA, "predict", folder, test_images, "--out", out, "--save", "mask")
        miou, ious = yardstick(options, out / "masks", name)
        figures = {
            "miou": miou,
            "ious": ious,
            "seconds": round(timed.seconds),
            "peak_mb": round(timed.peak_mb),
            "images_a_second": round(len(list(test_images.iterdir())) / predicted.seconds, 1),
            "predicting_peak_mb": round(predicted.peak_mb),
            "said": timed.stdout.splitlines()[0],
        }
        record.write_text(json.dumps(figures))
    figures = json.loads(record.read_text())
    show(f"{name}, {labels} {kind}, {model}, {minutes:g} minutes, seed {seed}", json.dumps(figures))
    return figures["miou"]


def over_seeds(options: Namespace, labels: int, kind: str, model: str, minutes: float) -> None:
    show("mean", f"{mean(measure(options, labels, kind, model, minutes, seed) for seed in SEEDS):.1f}")


def ten(options: Namespace) -> None:
    over_seeds(options, 10, "masks", "dinov2", 2)


def taught(options: Namespace) -> None:
    over_seeds(options, 10, "unlabelled", "deeplabv3plus", 5)


def strokes(options: Namespace) -> None:
    over_seeds(options, 10, "strokes", "dinov2", 2)


def tile(options: Namespace) -> None:
    for kind in ("masks", "strokes"):
        measure(options, 10, kind, "dinov2", 2, name="tile")


def full(options: Namespace) -> None:
    measure(options, ALL_LABELS, "masks", "dinov2", 5)


def long(options: Namespace) -> None:
    measure(options, ALL_LABELS, "masks", "dinov2", 30)


def many(options: Namespace) -> None:
    """Peak memory with 10,000 unlabelled images."""
    more = synthetic.distinct_pairs(dataset(options, "camvid"), options.work / "many", 11_112) / "images/train"
    settings = ("--unlabelled", more, "--minutes", 5)
    out = fresh(options.work / "few-many")
    timed = run(*INTARSIA, "train", make_data(options, 10, "masks"), "--out", out, *settings)
    num_taught = len(list(out.glob("taught/*.png")))
    show("10 labels and 10,000 unlabelled", f"{timed.seconds:.0f} s, peak {timed.peak_mb:.0f} MB, {num_taught} taught")


def curve(options: Namespace) -> None:
    """Draws docs/labels.svg."""
    from matplotlib import pyplot, rcParams

    rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "intarsia"}
    figure, axes = pyplot.subplots(figsize=(6, 3.4), layout="constrained")
    counts = list(MINUTES_BY_LABELS)
    for model, label in (("dinov2", "--model dinov2"), ("deeplabv3plus", "The default network")):
        mious = [measure(options, labels, "masks", model, minutes) for labels, minutes in MINUTES_BY_LABELS.items()]
        axes.plot(counts, mious, marker="o", label=label)
        for labels, miou in zip(counts, mious, strict=True):
            axes.annotate(f"{miou:.1f}", (labels, miou), xytext=(0, 6), textcoords="offset points", ha="center")
    axes.set(xscale="log", xlabel="Labelled images", ylabel="CamVid test mIoU")
    axes.set_title("After 2 minutes on two CPU cores, or 5 with all labels")
    axes.set_xticks(counts, map(str, counts))
    axes.minorticks_off()
    axes.margins(y=0.15)
    axes.legend(loc="lower right")
    figure.savefig(HERE.parent / "docs/labels.svg", metadata={"Date": None})


if __name__ == "__main__":
    run_parts(__doc__, ten, taught, strokes, tile, full, long, many, curve)
