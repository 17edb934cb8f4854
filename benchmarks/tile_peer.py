"""The peer's recipe, unchanged but for its class count and export size, on magnetic-tile."""

import argparse
import random
import shutil
import sys
from pathlib import Path
from unittest import mock

import cv2
import numpy as np


def make_split(shared: Path, root: Path) -> Path:
    """A seeded 70/10/20 split with 0/1 masks, in a layout that both the peer and intarsia read."""
    if root.exists():
        return root
    photos = sorted((shared / "data/magnetic-tile").rglob("*.jpg"))
    random.Random(0).shuffle(photos)
    val, test = round(0.1 * len(photos)), round(0.2 * len(photos))
    parts = {"val": photos[:val], "test": photos[val : val + test], "train": photos[val + test :]}
    for split, paths in parts.items():
        (root / split).mkdir(parents=True)
        (root / f"{split}annot").mkdir()
        for path in paths:
            shutil.copyfile(path, root / split / path.name)
            mask = cv2.imread(str(path.with_suffix(".png")), cv2.IMREAD_GRAYSCALE) > 127
            cv2.imwrite(str(root / f"{split}annot" / f"{path.stem}.png"), mask.astype(np.uint8))
    return root


def train_peer(shared: Path, data: Path, onnx: Path, minutes: float) -> None:
    import torch

    sys.path.insert(0, str(shared / "yardstick"))
    import peer

    largest = np.max([cv2.imread(str(path)).shape[:2] for path in data.glob("*/*.jpg")], axis=0)
    example = torch.zeros(1, 3, *(-(-largest // 16) * 16).tolist())
    export = torch.onnx.export
    peer.CLASSES = peer.VOID = 2
    with mock.patch("torch.onnx.export", lambda model, _, *rest, **more: export(model, (example,), *rest, **more)):
        peer.train(data, onnx, minutes, "mobilenetv2_100", seed=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("shared", "data", "onnx"):
        parser.add_argument(name, type=Path)
    parser.add_argument("minutes", type=float)
    train_peer(**vars(parser.parse_args()))
