"""Does training wait for data, does its memory grow with the dataset, and how fast is it on the peer's own network?"""

import sys
from argparse import Namespace

import made_up
from common import INTARSIA, fresh, run, run_parts, show
from trained import dataset, peer

WAIT = """
import intarsia, sys
print(intarsia.train(sys.argv[1], out=sys.argv[2], minutes=float(sys.argv[3]), void=11).data_wait)
"""
PEERS_NETWORK = "--option head=separable --option rates=12,24,36 --set crop=352,480 --set batch=8 --set scale=1"


def loading(options: Namespace) -> None:
    camvid, large = dataset(options, "camvid"), made_up.TWELVE_MEGAPIXELS
    sets = {
        "CamVid": camvid,
        "CamVid, ten times the images": made_up.pairs(camvid, options.work / "tenfold", {"train": 3670, "val": 101}),
        "40 images of 12 megapixels": made_up.pairs(camvid, options.work / "large", {"train": 40, "val": 8}, large),
        "400 of them": made_up.pairs(camvid, options.work / "large-tenfold", {"train": 400, "val": 8}, large),
    }
    for label, data in sets.items():
        timed = run(sys.executable, "-c", WAIT, data, fresh(options.work / "out"), 1.5)
        show(label, f"waits {float(timed.stdout):.1%} of the loop, peak {timed.peak_mb:.0f} MB, {timed.seconds:.0f} s")


def same_network(options: Namespace) -> None:
    theirs = peer(options, "camvid")[1]
    show("the peer", f"{theirs:.1f} images/s")
    for label, more in {"every layer": "--set frozen_stride=0", "early layers frozen, the default": ""}.items():
        out, settings = fresh(options.work / "out"), f"{PEERS_NETWORK} {more}".split()
        timed = run(*INTARSIA, "train", dataset(options, "camvid"), "--out", out, "--minutes", 1, *settings)
        rows = [line.split(",") for line in (out / "history.csv").read_text().split()[1:]]
        speed = 8 * (int(rows[-2][0]) - int(rows[0][0])) / (60 * (float(rows[-2][2]) - float(rows[0][2])))
        show(f"ours, {label}", f"{speed:.1f} images/s, {speed / theirs:.2f}×, peak {timed.peak_mb:.0f} MB")


if __name__ == "__main__":
    run_parts(__doc__, loading, same_network)
