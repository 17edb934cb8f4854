"""What scoring costs beside predicting, and whether the report finds labels that were made wrong."""

import csv
from argparse import Namespace

import cv2
import numpy as np
import synthetic
from common import INTARSIA, Timed, best_of, fresh, run, run_parts, show
from trained import CLASSES, dataset, ours

SPOILED, SHOWN = 10, 15


def cost(options: Namespace) -> None:
    model, out = ours(options, "camvid")[0], options.work / "out"
    for count, repeats in ((233, 3), (2330, 1)):
        data = synthetic.pairs(dataset(options, "camvid"), options.work / f"scored-{count}", {"test": count})

        def timed(*arguments: object, repeats: int = repeats) -> Timed:
            return best_of(repeats, lambda: fresh(out) and run(*INTARSIA, *arguments))

        predicted = timed("predict", model, data / "test", "--out", out, "--save", "mask")
        scoring = ("evaluate", model, data, "--split", "test", "--void", CLASSES["camvid"])
        scored, reported = timed(*scoring), timed(*scoring, "--out", out)
        show(f"{count} images: evaluate", f"{scored.seconds / predicted.seconds:.2f}× predict, {scored.peak_mb:.0f} MB")
        show(
            f"{count} images: with the report",
            f"{reported.seconds / scored.seconds:.2f}× evaluate, {reported.peak_mb:.0f} MB, "
            f"a page of {(out / 'report.html').stat().st_size / 1e6:.1f} MB",
        )


def suspects(options: Namespace) -> None:
    """Paint an ellipse of 40 to 100 pixels across, of a class that is not there, into 10 of the 101 masks."""
    found = []
    for seed in range(5):
        data = dataset(options, "camvid").copy(fresh(options.work / "spoiled"))  # without the read-only modes
        random, masks = np.random.default_rng(seed), sorted((data / "valannot").iterdir())
        for path in (chosen := random.choice(masks, SPOILED, replace=False)):
            mask = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
            centre, radii = random.integers(50, (430, 310)).tolist(), random.integers(20, 51, 2).tolist()
            inside = cv2.ellipse(np.zeros_like(mask), centre, radii, 0, 0, 360, 1, -1) > 0
            mask[inside] = random.choice(np.setdiff1d(range(CLASSES["camvid"]), mask[inside]))
            cv2.imwrite(str(path), mask)
        run(*INTARSIA, "evaluate", ours(options, "camvid")[0], data, "--out", out := fresh(options.work / "out"))
        top = " ".join(
            row["image"] for row in list(csv.DictReader((out / "suspects.csv").read_text().splitlines()))[:SHOWN]
        )
        found.append(sum(path.stem in top for path in chosen))
    show(f"of {SPOILED} spoiled masks, among the top {SHOWN}, for 5 seeds", str(found))


if __name__ == "__main__":
    run_parts(__doc__, cost, suspects)
