"""Predicting with the 5-minute CamVid model: whole commands, from files to files."""

import compileall
import zlib
from argparse import Namespace
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import synthetic
from common import INTARSIA, Timed, best_of, fresh, repeated, run, run_parts, show
from peers import smp_command, ultralytics_command
from PIL import Image
from trained import SEEDS, dataset, ours, quarter_of_camvid, yardstick

import intarsia

FILES = 1000
TEST_FILES = 233


def photos(options: Namespace, count: int) -> Path:
    return repeated(sorted((dataset(options, "camvid") / "test").iterdir()), options.work / f"photos-{count}", count)


def predict(options: Namespace, model: Path, source: Path, save: str = "mask", *more: object) -> Timed:
    return run(*INTARSIA, "predict", model, source, "--out", fresh(options.work / "out"), "--save", save, *more)


def fast_model(options: Namespace) -> Path:
    return options.run or ours(options, "camvid")[0]


def int8_of(options: Namespace, model: Path) -> Path:
    """The run's int8 export, which is kept for as long as the run's own file stays the same."""
    checksum = zlib.crc32((model / "model.onnx").read_bytes())
    file = options.work / f"int8-{checksum:08x}.onnx"
    if not file.exists():
        exported = run(*INTARSIA, "export", model, "--out", file, "--int8", "--data", dataset(options, "camvid"))
        show("export --int8", f"{exported.seconds:.0f} s. {exported.stdout.splitlines()[-1]}")
    return file


def speed(options: Namespace) -> None:
    """The default network beside the peers. Their speed does not depend on their weights, which are random."""
    compileall.compile_dir(Path(intarsia.__file__).parent, quiet=1)  # as installing does
    model = fast_model(options)
    int8 = int8_of(options, model)
    source = photos(options, FILES)
    out = options.work / "out"
    ours_by_label = {
        "no option": (model,),
        "plain fp32 on ONNX Runtime": (model, "--engine", "onnxruntime"),
        "int8": (int8,),
    }
    peers = {"smp": smp_command(options), "Ultralytics": ultralytics_command(options, photos(options, 40))}

    timings: dict[str, list[Timed]] = defaultdict(list)
    scores = {}
    for _ in range(options.rounds):
        for label, command in peers.items():
            timings[label].append(run(*command, source, fresh(out)))
        for label, (file, *more) in ours_by_label.items():
            timings[label].append(predict(options, file, source, "mask", *more))
            scores[label] = _test_miou(options)

    seconds = {label: np.median([timed.seconds for timed in rounds]) for label, rounds in timings.items()}
    for label, rounds in timings.items():
        figures = [f"{FILES / seconds[label]:.1f} images/s", f"{max(timed.peak_mb for timed in rounds):.0f} MB"]
        if label in ours_by_label:
            file, *more = ours_by_label[label]
            first = best_of(3, partial(predict, options, file, photos(options, 1), "mask", *more))
            figures += [f"{seconds[peer] / seconds[label]:.2f}× {peer}" for peer in peers]
            figures += [f"test mIoU {scores[label]:.2f}", f"one image {first.seconds:.2f} s"]
        show(label, ", ".join(figures))
    show("--help", f"{best_of(3, lambda: run(*INTARSIA, '--help')).seconds:.2f} s")


def _test_miou(options: Namespace) -> float:
    """The score of the masks that were just made of `photos`, which begin with one copy of each test image."""
    masks = options.work / "out/masks"
    for number, image in enumerate(sorted((dataset(options, "camvid") / "test").iterdir())):
        (masks / f"{image.stem}_{number:05}.png").rename(masks / f"{image.stem}.png")
    return yardstick(options, masks, "camvid")[0]


def int8(options: Namespace) -> None:
    """What int8 loses on the test split, beside plain fp32."""
    for seed in SEEDS:
        model, _ = ours(options, "camvid", seed=seed)
        scores = []
        for file, *more in ((model, "--engine", "onnxruntime"), (int8_of(options, model),)):
            predict(options, file, photos(options, TEST_FILES), "mask", *more)
            scores.append(_test_miou(options))
        show(f"seed {seed}", "test mIoU {:.2f} in fp32, and {:.2f} in int8".format(*scores))


def dinov2(options: Namespace) -> None:
    model = options.dinov2 or ours(options, "camvid", label="dinov2", settings="--model dinov2")[0]
    subset = quarter_of_camvid(options)
    count = len(list((subset / "test").iterdir()))
    for label, file in {"dinov2, no option": model, "dinov2, int8": int8_of(options, model)}.items():
        timed = predict(options, file, subset / "test")
        figures = f"{count / timed.seconds:.1f} images/s, {timed.peak_mb:.0f} MB"
        score, _ = yardstick(options, options.work / "out/masks", "camvid", subset)
        first = predict(options, file, photos(options, 1))
        show(label, f"{figures}, mIoU {score:.2f} on every fourth test image, one image {first.seconds:.2f} s")


def memory(options: Namespace) -> None:
    camvid, model = dataset(options, "camvid"), fast_model(options)
    sources = {
        "100 files": photos(options, 100),
        "10,000 files": photos(options, 10_000),
        "a video of 100 frames": synthetic.video(camvid, options.work / "short.mp4", 100),
        "a video of 3,000 frames": synthetic.video(camvid, options.work / "long.mp4", 3000),
        "a TIFF of 100 megapixels": synthetic.mosaic(camvid, options.work / "mosaic.tif", 10_000),
    }
    for label, source in sources.items():
        timed = predict(options, model, source, "mask,overlay,counts")
        show(label, f"{timed.peak_mb:.0f} MB, {timed.seconds:.1f} s")


def outputs(options: Namespace) -> None:
    camvid, model = dataset(options, "camvid"), fast_model(options)
    large = synthetic.pairs(camvid, options.work / "large-few", {"test": 4}, synthetic.TWELVE_MEGAPIXELS) / "test"
    for label, source in (("480×360", photos(options, 300)), ("12 megapixels", large)):
        masks = best_of(2, lambda source=source: predict(options, model, source)).seconds
        kinds = ("overlay", "colour", "cutout", "counts", "labelme", "geojson")
        ratios = (f"{kind} {predict(options, model, source, kind).seconds / masks:.2f}×" for kind in kinds)
        show(f"--save on {label}, beside {masks:.1f} s for masks", ", ".join(ratios))


def objects(options: Namespace) -> None:
    """What objects add to masks alone. A street scene has far more of them than most images."""
    camvid, model = dataset(options, "camvid"), fast_model(options)
    sources = {
        "300 of 480×360": photos(options, 300),
        "4 of 12 megapixels": synthetic.pairs(
            camvid, options.work / "large-few", {"test": 4}, synthetic.TWELVE_MEGAPIXELS
        )
        / "test",
        "a TIFF of 100 megapixels": synthetic.mosaic(camvid, options.work / "mosaic.tif", 10_000),
    }
    for label, source in sources.items():
        masks = best_of(2, lambda source=source: predict(options, model, source))
        both = best_of(2, lambda source=source: predict(options, model, source, "mask,objects"))
        show(f"--save mask,objects on {label}", f"{both.seconds / masks.seconds:.2f}× masks, {both.peak_mb:.0f} MB")
    timed = predict(options, model, source, "mask,objects", "--threshold", 0.3, "--min-area", 20)
    show("the TIFF with --threshold and --min-area", f"{timed.peak_mb:.0f} MB")


def fidelity(options: Namespace) -> None:
    camvid, model, out = dataset(options, "camvid"), fast_model(options), options.work / "out"
    for label, settings in {"whole": {}, "--tile 256": {"tile": 256}, "--flip": {"flip": True}}.items():
        show(f"val mIoU, {label}", f"{100 * intarsia.evaluate(model, camvid, **settings).miou:.2f}")
    predict(options, model, camvid / "val", "mask,labelme")
    drawn, names, agreement = intarsia.open_dataset(out / "labelme"), intarsia.load(model).classes.names, []
    to_model = np.array([names.index(name) if name in names else 255 for name in drawn.classes.names] + [255] * 256)
    for sample in drawn.samples:
        mask = np.asarray(Image.open(out / "masks" / f"{sample.image.stem}.png"))
        agreement.append(np.mean(to_model[drawn.read(sample)[1]] == mask))
    show("labelme, written and read back", f"{np.mean(agreement):.3%} of pixels, {min(agreement):.3%} at worst")


if __name__ == "__main__":
    run_parts(__doc__, speed, int8, dinov2, memory, outputs, objects, fidelity)
