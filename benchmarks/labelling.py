"""The labelling page's suggestions: their accuracy from strokes, the choice of the next images, and their delay.

Strokes come from the yardstick's scribbles.py, and scores from its score.py. Features are kept in memory for the later
parts, which takes about 3 GB.
"""

import hashlib
import runpy
import shutil
import time
from argparse import Namespace
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import mean, median

import numpy as np
import synthetic
from common import fresh, run_parts, show
from PIL import Image
from trained import CLASSES, SEEDS, dataset

from intarsia.imaging.read import read_image
from intarsia.imaging.transforms import resize_mask
from intarsia.labelling.suggesting import Suggester
from intarsia.labelling.suggesting.encoder import Encoder
from intarsia.utils.sequences import spaced_subset

LABELLED = 10
CANDIDATES = 200  # of the training images, drawn afresh for each seed
SCORED_PER_SEED = 40  # test images
PHOTO_SIZE = (4000, 3000)
STROKES_TIMED = 5
VOID = 255


class RememberingEncoder(Encoder):
    """Runs the networks once for each image, however many suggesters ask."""

    def __init__(self) -> None:
        super().__init__()
        self.results = {}

    def features(self, image):
        return self._once(super().features, image)

    def glimpse(self, image):
        return self._once(super().glimpse, image)

    def _once(self, compute, image):
        key = compute.__name__, hashlib.sha256(image.tobytes()).digest()
        if key not in self.results:
            self.results[key] = compute(image)
        return self.results[key]


shared_encoder = cache(RememberingEncoder)


def images_of(options: Namespace, name: str, split: str) -> list[str]:
    return [str(path) for path in sorted((dataset(options, name) / split).glob("*.jpg"))]


def truth_file(image: str) -> Path:
    path = Path(image)
    return Path(f"{path.parent}annot") / f"{path.stem}.png"


def strokes_on(options: Namespace, name: str, image: str) -> np.ndarray:
    scribble = runpy.run_path(options.shared / "yardstick/scribbles.py")["scribble"]
    return scribble(np.array(Image.open(truth_file(image))), void=CLASSES[name])


def score(options: Namespace, name: str, painted: Sequence[str], scored: Sequence[str]) -> np.ndarray:
    """Each class's IoU on some images, from strokes on others."""
    suggester = Suggester(read_image, load_encoder=shared_encoder)
    for image in painted:
        suggester.set_labels(image, strokes_on(options, name, image))
    suggester.wait()

    folder = fresh(options.work / f"suggested-{name}")
    for kind in ("masks", "truth"):
        (folder / kind).mkdir(parents=True)
    for image in scored:
        Image.fromarray(suggester.suggest(image, CLASSES[name])).save(folder / "masks" / truth_file(image).name)
        shutil.copy(truth_file(image), folder / "truth")
    suggester.close()
    class_ious = runpy.run_path(options.shared / "yardstick/score.py")["class_ious"]
    return 100 * class_ious(folder / "masks", folder / "truth", CLASSES[name])


def accuracy(options: Namespace, name: str) -> None:
    painted = spaced_subset(images_of(options, name, "train"), LABELLED)
    ious = score(options, name, painted, images_of(options, name, "test"))
    show(f"{name}, strokes on {LABELLED} images, test", f"mIoU {np.nanmean(ious):.1f}, IoU {ious.round(1).tolist()}")


def camvid(options: Namespace) -> None:
    accuracy(options, "camvid")


def tile(options: Namespace) -> None:
    accuracy(options, "tile")


def choosing(options: Namespace) -> None:
    """Ten images that are offered, against ten random ones of the same candidates."""
    scored = spaced_subset(images_of(options, "camvid", "test"), SCORED_PER_SEED)
    mious = {"offered": [], "random": []}
    for seed in SEEDS:
        shuffled = np.random.default_rng(seed).permutation(images_of(options, "camvid", "train")).tolist()
        candidates = sorted(shuffled[:CANDIDATES])
        suggester = Suggester(read_image, load_encoder=shared_encoder)
        suggester.next_images(candidates, LABELLED)
        suggester.wait()
        chosen = {"offered": suggester.next_images(candidates, LABELLED), "random": shuffled[:LABELLED]}
        suggester.close()
        for way, painted in chosen.items():
            mious[way].append(float(np.nanmean(score(options, "camvid", painted, scored))))
    for way, values in mious.items():
        each = ", ".join(f"{value:.1f}" for value in values)
        show(f"strokes on {LABELLED} {way} images, {len(scored)} test images", f"mIoU {mean(values):.1f} ({each})")


def latency(options: Namespace) -> None:
    """From a stroke to its suggestion, with strokes on 40 other images, and with the real encoder in the background."""
    originals = spaced_subset(images_of(options, "camvid", "train"), LABELLED)
    photo = str(synthetic.enlarged(Path(originals[0]), options.work / "photo", PHOTO_SIZE))
    strokes = [strokes_on(options, "camvid", image) for image in originals]
    unseen = iter(images_of(options, "camvid", "val"))

    suggester = Suggester(lambda key: read_image(key.partition("#")[0]), load_encoder=shared_encoder)
    for number in range(40):
        suggester.set_labels(f"{originals[number % LABELLED]}#{number}", strokes[number % LABELLED])
    suggester.wait()

    def timed(label: str, keys: Sequence[str], mask: np.ndarray, busy: bool = False) -> None:
        seconds = []
        cpu_seconds = []
        for key in keys:
            suggester.prefetch([key, next(unseen)] if busy else [])
            started = time.perf_counter()
            cpu_started = time.process_time()
            suggester.set_labels(key, mask)
            suggester.suggest(key, CLASSES["camvid"])
            seconds.append(time.perf_counter() - started)
            cpu_seconds.append(time.process_time() - cpu_started)
            suggester.wait()
        show(label, f"median {median(seconds):.2f} s, longest {max(seconds):.2f} s, CPU {median(cpu_seconds):.2f} s")

    for size, key in (("480×360", next(unseen)), ("12 megapixels", photo)):
        mask = resize_mask(strokes[0], read_image(key).shape[:2])
        timed(f"{size}, the first stroke, if not prepared", [key], mask)
        timed(f"{size}, a stroke", [key] * STROKES_TIMED, mask)
        timed(f"{size}, a stroke while the next image is prepared", [key] * STROKES_TIMED, mask, busy=True)
    suggester.close()


if __name__ == "__main__":
    run_parts(__doc__, latency, camvid, tile, choosing)
