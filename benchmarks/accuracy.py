"""Accuracy for the time spent: our defaults beside 20 minutes of the peer, on the test splits."""

from argparse import Namespace

from common import INTARSIA, fresh, run, run_parts, show
from trained import CLASSES, SEEDS, dataset, ours, peer, peer_command, yardstick


def show_ours(
    options: Namespace, name: str, minutes: float, label: str = "ours", settings: str = "", seed: int = 0
) -> None:
    model, cost = ours(options, name, minutes, label, settings, seed)
    data, out = dataset(options, name), fresh(options.work / "out")
    run(*INTARSIA, "predict", model, data / "test", "--out", out, "--save", "mask")
    miou, ious = yardstick(options, out / "masks", name)
    own = 100 * run(*INTARSIA, "evaluate", model, data, "--split", "test", "--json").json()["miou"]
    show(f"{name}: {label}, {minutes:g} minutes, seed {seed}", f"mIoU {miou:.2f} (evaluate: {own:.2f}), IoU {ious}")
    show("", f"{cost['seconds']:.0f} s, peak {cost['peak_mb']:.0f} MB")


def show_peer(options: Namespace, name: str) -> None:
    (model, speed), out = peer(options, name), fresh(options.work / "out")
    run(*peer_command(options), "predict", model, dataset(options, name) / "test", out)
    miou, ious = yardstick(options, out, name)
    show(f"{name}: the peer, 20 minutes", f"mIoU {miou:.2f}, IoU {ious}, trained on {speed} images/s")


def short(options: Namespace) -> None:
    for seed in SEEDS:
        show_ours(options, "camvid", 5, seed=seed)
    show_ours(options, "camvid", 5, "unpruned", "--option prune=0")
    show_ours(options, "tile", 5)
    for name in CLASSES:
        show_ours(options, name, 5, "unet", "--model unet")


def smp(options: Namespace) -> None:
    for name in CLASSES:
        show_peer(options, name)


def long(options: Namespace) -> None:
    show_ours(options, "camvid", 30)


if __name__ == "__main__":
    run_parts(__doc__, short, smp, long)
