"""Every command and its Python call, on small and large inputs: seconds and peak memory, start-up included."""

import shutil
import sys
from argparse import Namespace
from pathlib import Path

import synthetic
from common import INTARSIA, fresh, repeated, run, run_parts, show

from intarsia.models import NETWORKS
from intarsia.models.imported.base import ImportedNetwork

DATASETS = {  # images, their size, and classes
    "small": (1000, (64, 64), 2),
    "classes": (100, (640, 480), 150),
    "large": (6, synthetic.TWELVE_MEGAPIXELS, 2),
    "large-classes": (6, synthetic.TWELVE_MEGAPIXELS, 150),
}


def both(label: str, command: str, *arguments: object, **options: object) -> None:
    """Times the command and then the call, each in a new process. The call's `out` stays for later steps."""
    options = {key: str(value) if isinstance(value, Path) else value for key, value in options.items()}
    pairs = [(f"--{key.replace('_', '-')}", value) for key, value in options.items()]
    flags = [part for pair in pairs for part in pair if part is not True]
    call = f"import intarsia; intarsia.{command}(*{[str(argument) for argument in arguments]}, **{options})"
    figures = []
    for line in ((*INTARSIA, command, *arguments, *flags), (sys.executable, "-c", call)):
        if "out" in options:
            fresh(Path(options["out"])).unlink(missing_ok=True)
        timed = run(*line)
        figures.append(f"{timed.seconds:5.1f} s {timed.peak_mb:5.0f} MB")
    show(f"{label}: {command}", "   from Python ".join(figures))


def patchwork(options: Namespace, name: str) -> Path:
    return synthetic.patchwork(options.work / f"patchwork-{name}", *DATASETS[name])


def first_image(options: Namespace, name: str) -> Path:
    return repeated([patchwork(options, name) / "images/0.jpg"], options.work / f"first-{name}", 1)


def data(options: Namespace) -> None:
    for name in DATASETS:
        folder, out = patchwork(options, name), options.work / "out"
        both(name, "check", folder)
        both(name, "split", folder, overwrite=True)
        shutil.rmtree(folder / "splits")
        for format in ("folders", "voc", "coco", "labelme"):
            both(f"{name}, to {format}", "convert", folder, to=format, out=out)
        both(f"{name}, as labelme", "check", out)
    for name in ("small", "large"):
        both(name, "upscale", patchwork(options, name) / "images/0.jpg", out=options.work / "out")


def workflow(options: Namespace) -> None:
    for name in DATASETS:
        folder, model, out = patchwork(options, name), options.work / f"wide-{name}", options.work / "out"
        both(f"{name}, for 30 s", "train", folder, out=model, minutes=0.5)
        both(f"{name}, one image", "predict", model, first_image(options, name), out=out)
        both(name, "predict", model, folder / "images", out=out)
        both(name, "score", out, folder, split="all")
        both(name, "evaluate", model, folder, split="all")
        both(f"{name}, with the report", "evaluate", model, folder, split="all", out=out)
        both(name, "compare", model, model, folder, split="all")
        both(f"{name}, with objects", "predict", model, folder / "images", out=out, save="mask,objects")
        if not name.startswith("large"):  # of six images, none is held out to tune on
            both(name, "tune", model, folder, out=options.work / "wide.onnx", background="kind 0")
        both(f"{name}, end to end", "export", model, out=options.work / "wide.onnx", end_to_end=True)
        if name in ("small", "large-classes"):
            both(f"{name}, to int8", "export", model, out=options.work / "wide.onnx", int8=True, data=folder)
    both("the default network", "bench", model)
    both("for 30 s", "demo", out=out, minutes=0.5)


def few_labels(options: Namespace) -> None:
    """Whether the slower ways to train keep to their time, and what memory they take."""
    out = options.work / "out"
    both("large, dinov2 for 1 minute", "train", patchwork(options, "large"), out=out, model="dinov2", minutes=1)
    few = synthetic.patchwork(options.work / "patchwork-few", 20, *DATASETS["small"][1:])
    unlabelled = patchwork(options, "small") / "images"
    both("20 small, and 980 unlabelled, for 1 minute", "train", few, out=out, unlabelled=unlabelled, minutes=1)


def networks(options: Namespace) -> None:
    few = synthetic.patchwork(options.work / "patchwork-few", 20, *DATASETS["small"][1:])
    for name, network in NETWORKS.items():
        if issubclass(network, ImportedNetwork):  # `imported.py` times another project's network
            continue
        model, out = options.work / f"wide-{name}", options.work / "out"
        recipe = options.work / "untrained.toml"
        recipe.write_text("pretrained = false\nscale = 1")
        both(f"{name}, 3 steps", "train", few, out=model, model=name, epochs=1, recipe=recipe)
        both(f"{name}, one image", "predict", model, first_image(options, "small"), out=out)
        both(f"{name}, 1,000 images", "predict", model, patchwork(options, "small") / "images", out=out)
        both(name, "export", model, out=options.work / "wide.onnx")
        both(name, "info", model)


if __name__ == "__main__":
    run_parts(__doc__, data, workflow, few_labels, networks)
