"""Larger inputs made from CamVid's files, kept in the work folder."""

from pathlib import Path

import cv2
import numpy as np
from common import repeated

TWELVE_MEGAPIXELS = (4000, 3000)


def pairs(camvid: Path, root: Path, counts: dict[str, int], size: tuple[int, int] | None = None) -> Path:
    """A dataset of links that cycle through each split of CamVid, or through 8 of its pairs enlarged to `size`."""
    for split, count in counts.items():
        images = sorted((camvid / split).iterdir())
        masks = [camvid / f"{split}annot" / f"{path.stem}.png" for path in images]
        if size:
            step, store = len(images) // 8, root.parent / f"enlarged-{size[0]}" / split
            images, masks = ([enlarged(path, store, size) for path in paths[::step][:8]] for paths in (images, masks))
        repeated(images, root / split, count)
        repeated(masks, root / f"{split}annot", count)
    return root


def enlarged(path: Path, folder: Path, size: tuple[int, int]) -> Path:
    if not (target := folder / path.name).exists():
        folder.mkdir(parents=True, exist_ok=True)
        pixels = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
        method = cv2.INTER_CUBIC if pixels.ndim == 3 else cv2.INTER_NEAREST_EXACT
        cv2.imwrite(str(target), cv2.resize(pixels, size, interpolation=method))
    return target


def mosaic(camvid: Path, target: Path, side: int) -> Path:
    if not target.exists():
        photos = [cv2.imread(str(path)) for path in sorted((camvid / "test").iterdir())]
        across, down = -(-side // 480), -(-side // 360)
        rows = [np.hstack([photos[(y * across + x) % len(photos)] for x in range(across)]) for y in range(down)]
        cv2.imwrite(str(target), np.vstack(rows)[:side, :side])
    return target


def video(camvid: Path, target: Path, frames: int) -> Path:
    if not target.exists():
        photos = [cv2.imread(str(path)) for path in sorted((camvid / "val").iterdir())]
        writer = cv2.VideoWriter(str(target), cv2.VideoWriter.fourcc(*"mp4v"), 25, (480, 360))
        for number in range(frames):
            writer.write(photos[number % len(photos)])
        writer.release()
    return target
