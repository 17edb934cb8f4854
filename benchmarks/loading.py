"""What training spends on other things than steps, and whether its memory grows with the dataset."""

import sys
import time
from argparse import Namespace

import synthetic
from common import fresh, run, run_parts, show
from trained import dataset

WAIT = """
import intarsia, sys
print(intarsia.train(sys.argv[1], out=sys.argv[2], minutes=float(sys.argv[3]), void=11).data_wait)
"""
# The command, which also prints when its first step began and when its last one ended.
STEPS = """
import atexit, time, intarsia
from intarsia import cli

def timed_train(*arguments, **options):
    from intarsia.training.step import TrainState
    from intarsia.training.train import train
    times, step = [], TrainState.step
    def timed_step(*arguments):
        times.append(time.monotonic())
        loss = step(*arguments)
        times.append(time.monotonic())
        return loss
    TrainState.step = timed_step
    atexit.register(lambda: print(times[0], times[-1]))
    return train(*arguments, **options)

intarsia.train = timed_train
cli.main()
"""


def overhead(options: Namespace) -> None:
    out = fresh(options.work / "out")
    started = time.monotonic()
    timed = run(sys.executable, "-c", STEPS, "train", dataset(options, "camvid"), "--out", out, "--minutes", 1)
    ended = time.monotonic()
    first, last = map(float, timed.stdout.split()[-2:])
    show("CamVid, one minute", f"{first - started:.1f} s before the first step, {ended - last:.1f} s after the last")


def loading(options: Namespace) -> None:
    camvid, large = dataset(options, "camvid"), synthetic.TWELVE_MEGAPIXELS
    sets = {
        "CamVid": camvid,
        "CamVid, ten times the images": synthetic.pairs(camvid, options.work / "tenfold", {"train": 3670, "val": 101}),
        "40 images of 12 megapixels": synthetic.pairs(camvid, options.work / "large", {"train": 40, "val": 8}, large),
        "400 of them": synthetic.pairs(camvid, options.work / "large-tenfold", {"train": 400, "val": 8}, large),
    }
    for label, data in sets.items():
        timed = run(sys.executable, "-c", WAIT, data, fresh(options.work / "out"), 1)
        show(label, f"waits {float(timed.stdout):.1%} of the loop, peak {timed.peak_mb:.0f} MB, {timed.seconds:.0f} s")


if __name__ == "__main__":
    run_parts(__doc__, overhead, loading)
