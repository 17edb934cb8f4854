"""Pass-or-fail decisions on magnetic tile: train, tune on validation, and score on test."""

import random
import shutil
from argparse import Namespace
from pathlib import Path

from common import INTARSIA, fresh, run, run_parts, show
from tile_peer import make_split

GOOD_SHARES = {"val": 0.2, "test": 0.4}  # more than of the bad tiles, since a rate of 5% takes many to measure


def tiles(shared: Path, root: Path) -> Path:
    """The seeded split of the bad tiles, with a seeded share of the good ones in each part."""
    if root.exists():
        return root
    make_split(shared, root)
    photos = sorted((shared / "data/magnetic-tile-good").glob("*.jpg"))
    random.Random(0).shuffle(photos)
    splits = [split for split, share in GOOD_SHARES.items() for _ in range(round(share * len(photos)))]
    splits += ["train"] * (len(photos) - len(splits))
    for photo, split in zip(photos, splits, strict=True):
        shutil.copyfile(photo, root / split / f"good_{photo.name}")
        shutil.copyfile(photo.with_suffix(".png"), root / f"{split}annot" / f"good_{photo.stem}.png")
    (root / "classes.txt").write_text("background\ndefect\n")
    return root


def trained_on_tiles(options: Namespace) -> Path:
    """The default network, trained once on good and bad tiles."""
    model = options.work / "decisions"
    if not (model / "report").exists():
        data = tiles(options.shared, options.work / "tile-with-good")
        run(*INTARSIA, "train", data, "--out", fresh(model), "--minutes", 5)
    return model


def describe(scores: dict) -> str:
    images = scores["by_image"]
    objects = scores["by_object"]
    return (
        f"caught {images['found']} of {images['labelled']} bad ({images['recall']:.1%}), "
        f"rejected {images['false_alarms']} of {images['empty']} good ({images['false_alarm_rate']:.1%}), "
        f"F1 by object {objects['f1']:.1%}"
    )


def verdicts(options: Namespace) -> None:
    data = tiles(options.shared, options.work / "tile-with-good")
    model = trained_on_tiles(options)

    def on_test(file: Path) -> str:
        return describe(run(*INTARSIA, "evaluate", file, data, "--split", "test", "--json").json())

    show("any defect pixel", on_test(model))
    tuned = options.work / "decisions.onnx"
    for settings in ("", "--recall 0.9", "--recall 0.95"):
        run(*INTARSIA, "tune", model, data, "--out", tuned, "--overwrite", *settings.split())
        show(f"tune {settings}", on_test(tuned))


if __name__ == "__main__":
    run_parts(__doc__, verdicts)
