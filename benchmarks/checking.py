"""`check` beside only decoding the same files, on as many threads."""

import sys
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from common import INTARSIA, best_of, run, run_parts, show

DECODE = """
import cv2, os, sys
from concurrent.futures import ThreadPoolExecutor
files = [os.path.join(folder, name) for folder, _, names in os.walk(sys.argv[1]) for name in names]
files = [file for file in files if file.endswith((".jpg", ".png"))]
cores = os.cpu_count()
def decode(first):
    for file in files[first::cores]:
        cv2.imread(file, cv2.IMREAD_UNCHANGED)
list(ThreadPoolExecutor(cores).map(decode, range(cores)))
"""


def distinct_pairs(camvid: Path, root: Path, count: int) -> Path:
    """CamVid's pairs, each rolled by its own offset, so that the duplicate search has real work."""
    if root.exists():
        return root
    paths = sorted((camvid / "train").iterdir())
    originals = [(cv2.imread(str(p)), cv2.imread(str(camvid / f"trainannot/{p.stem}.png"), 0)) for p in paths]

    def write(number: int) -> None:
        offset, split = np.random.default_rng(number).integers((360, 480)), "train" if number % 10 else "val"
        for pixels, name in zip(originals[number % len(paths)], ("images/{}/{}.jpg", "masks/{}/{}.png"), strict=True):
            (file := root / name.format(split, number)).parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(file), np.roll(pixels, offset, (0, 1)))

    list(ThreadPoolExecutor().map(write, range(count)))
    return root


def check(options: Namespace) -> None:
    camvid = options.shared / "data/camvid"
    sets = {count: distinct_pairs(camvid, options.work / f"pairs-{count}", count) for count in (7000, 70_000)}
    for count, data in {701: camvid, **sets}.items():
        repeats = 1 if count > 10_000 else 2
        decoded = best_of(repeats, lambda data=data: run(sys.executable, "-c", DECODE, data))
        checked = best_of(repeats, lambda data=data: run(*INTARSIA, "check", data))
        ratio = checked.seconds / decoded.seconds
        show(f"{count} pairs", f"{checked.seconds:.1f} s, {ratio:.2f}× decoding, {checked.peak_mb:.0f} MB")


if __name__ == "__main__":
    run_parts(__doc__, check)
