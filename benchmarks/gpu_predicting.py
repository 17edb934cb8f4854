"""Predicting on CUDA beside the peer in `gpu_peer.py`, from files to masks, in about two minutes."""

import sys
import time
from argparse import Namespace
from pathlib import Path

import gpu_peer
import numpy as np
import torch
from common import HERE, INTARSIA, fresh, run, run_parts, show
from PIL import Image
from predicting import photos

import intarsia
from intarsia.inference.engines import callers_for
from intarsia.utils.parallel import thread_map

FILES = 8000
FEW_FILES = 233


def predicting(options: Namespace, device: str = "cuda") -> None:
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA device.")
    model = options.run or _brief_run(options, device)
    few = photos(options, FEW_FILES)
    many = photos(options, FILES)
    out = options.work / "out"
    on_device = intarsia.load(model, engine="torch", device=device)
    on_cpu = intarsia.load(model, engine="onnxruntime")

    cases = {
        "masks": (few, {}),
        "one image": (photos(options, 1), {}),
        "tiles": (photos(options, 1), {"tile": 128}),
        "thresholds": (photos(options, 32), {"threshold": 0.4, "min_area": 20}),
    }
    for label, (source, settings) in cases.items():
        found, expected = (_masks(one, source, out, **settings) for one in (on_device, on_cpu))
        show(f"{label}: pixels that differ from the CPU's", f"{np.sum(found != expected)} of {found.size:,}")
    first, second = (_masks(on_device, few, out) for _ in range(2))
    show("pixels that differ between two runs", f"{np.sum(first != second)}")
    show("the device alone, from arrays to masks", f"{_device_speed(on_device):.0f} images/s")

    weights = options.work / "gpu-peer.pt"
    torch.save(gpu_peer.network().state_dict(), weights)  # its speed does not depend on its weights
    theirs = run(sys.executable, HERE / "gpu_peer.py", weights, many, fresh(out), device)
    # Random weights may give masks that are quicker to compress than ours, which can only favour the peer.
    seconds = intarsia.predict(on_device, many, out=fresh(out), save="mask").seconds
    _compare("in steady state", FILES / seconds, float(theirs.stdout))
    command = (*INTARSIA, "predict", model, many, "--out", out, "--save", "mask")
    for label, more in {
        "with no option": (),
        "on the device": ("--device", device),
        "on the CPU": ("--device", "cpu"),
    }.items():
        fresh(out)
        _compare(
            f"whole command on {FILES:,} files, {label}", FILES / run(*command, *more).seconds, FILES / theirs.seconds
        )


def _brief_run(options: Namespace, device: str) -> Path:
    folder = fresh(options.work / "gpu-brief-run")
    intarsia.train(options.shared / "data/camvid", out=folder, minutes=0.5, device=device, pretrained=False)
    return folder


def _masks(model: intarsia.Model, source: Path, out: Path, **settings: object) -> np.ndarray:
    intarsia.predict(model, source, out=fresh(out), save="mask", **settings)
    return np.stack([np.asarray(Image.open(file)) for file in sorted((out / "masks").iterdir())])


def _device_speed(model: intarsia.Model) -> float:
    image = np.zeros((*model.card.preprocessing.input_shape((360, 480)), 3), np.uint8)

    def segment(_: int) -> None:
        model.engine.likeliest_classes(image, (360, 480), shared=True)

    started = time.perf_counter()
    list(thread_map(segment, range(FILES // 2), threads=callers_for(model.engine)))
    return FILES // 2 / (time.perf_counter() - started)


def _compare(label: str, ours: float, theirs: float) -> None:
    show(label, f"{ours:.0f} images/s, the peer {theirs:.0f}: {ours / theirs:.2f}×")


if __name__ == "__main__":
    run_parts(__doc__, predicting)
