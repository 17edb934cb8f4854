"""bubbliiiing's checkpoints: our masks and our speed, against its own code.

Without --weights, each network gets random weights, with its BatchNorm fitted to the images. Those give far more
boundaries between classes than trained weights do, and so a harder test of agreement.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from common import INTARSIA, describe_machine, fresh, parser, repeated, run, show
from PIL import Image

import intarsia

VARIANTS = ("mobilenet-16", "mobilenet-8", "xception-16", "xception-8")
CONFIDENCE = 8  # random logits are multiplied by this, so that their probabilities are as sharp as trained ones
THEIR_SCRIPT = """
from deeplab import DeeplabV3
from PIL import Image
DeeplabV3(**{settings!r}).get_miou_png(Image.open({image!r})).save({mask!r})
"""


def random_weights(backbone: str, stride: int, images: list[Path], file: Path) -> Path:
    from nets.deeplabv3_plus import DeepLab

    torch.manual_seed(0)
    network = DeepLab(21, backbone, pretrained=False, downsample_factor=stride).eval()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = None
    pixels = np.stack([Image.open(image).convert("RGB").resize((192, 192)) for image in images[:4]])
    with torch.no_grad():
        network(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)
        network.cls_conv.weight *= CONFIDENCE
    torch.save(network.state_dict(), file)
    return file


def timed(work: Callable[[], object]) -> np.ndarray:
    """The seconds on the clock, and those of the processor."""
    started = np.array([time.perf_counter(), time.process_time()])
    work()
    return np.array([time.perf_counter(), time.process_time()]) - started


def ratio(their_seconds: float, our_seconds: float) -> str:
    return f"{their_seconds:.3f} against our {our_seconds:.3f}: {their_seconds / our_seconds:.2f}×"


def compare(weights: Path, backbone: str, stride: int, images: Path, work: Path, checkout: Path) -> None:
    """Both sides go from image files to mask files: warmed up, and then as a whole command after our conversion."""
    from deeplab import DeeplabV3

    files = sorted(images.iterdir())
    classes = len(torch.load(weights, "cpu", weights_only=True)["cls_conv.weight"])
    settings = {
        "model_path": str(weights),
        "num_classes": classes,
        "backbone": backbone,
        "downsample_factor": stride,
        "cuda": False,
    }
    with contextlib.redirect_stdout(None):  # it prints its settings
        theirs = DeeplabV3(**settings)
    ours = intarsia.load(weights, device="cpu", options={"output_stride": stride})
    their_masks = fresh(work / "theirs")
    their_masks.mkdir()

    def run_theirs(some: list[Path]) -> None:
        for file in some:
            theirs.get_miou_png(Image.open(file)).save(their_masks / f"{file.stem}.png")

    def run_ours(some: list[Path]) -> None:
        intarsia.predict(ours, some, out=fresh(work / "ours"), save="mask")

    run_theirs(files[:1])
    run_ours(files[:2])
    their_time = timed(lambda: run_theirs(files)) / len(files)
    our_time = timed(lambda: run_ours(files)) / len(files)

    our_masks = {file.name: file for file in (work / "ours").rglob("*.png")}
    shares = [np.mean(np.equal(Image.open(file), Image.open(our_masks[file.name]))) for file in their_masks.iterdir()]
    label = f"{backbone}, stride {stride}"
    show(f"{label}: pixels alike", f"{np.mean(shares):.3%}, and {min(shares):.3%} in the worst image")
    for name, their_seconds, our_seconds in zip(("clock", "processor"), their_time, our_time, strict=True):
        show(f"{label}: {name} seconds an image", ratio(their_seconds, our_seconds))

    script = THEIR_SCRIPT.format(settings=settings, image=str(files[0]), mask=str(work / "mask.png"))
    their_seconds = run(sys.executable, "-c", script, PYTHONPATH=str(checkout)).seconds
    options = (
        "--out",
        fresh(work / "ours"),
        "--save",
        "mask",
        "--option",
        f"output_stride={stride}",
        "--device",
        "cpu",
    )
    our_seconds = run(*INTARSIA, "predict", weights, files[0], *options).seconds
    show(f"{label}: a command on one image", ratio(their_seconds, our_seconds))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("checkout", type=Path, help="of github.com/bubbliiiing/deeplabv3-plus-pytorch")
    options.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS, help="backbones and strides")
    options.add_argument("--weights", type=Path, help="a trained checkpoint, of the one variant given")
    options.add_argument("--images", type=Path, help="a folder of JPEG files; by default the VOC samples")
    options.add_argument("--count", type=int, default=16, help="how many images to time")
    chosen = options.parse_args()

    sys.path.insert(0, str(chosen.checkout))
    work = chosen.work / "imported"
    os.environ["INTARSIA_CACHE"] = str(fresh(work))
    sources = sorted((chosen.images or chosen.shared / "data/samples/voc/VOC2012/JPEGImages").glob("*.jpg"))
    images = repeated(sources, work / "images", chosen.count)
    describe_machine()
    for variant in chosen.variants:
        backbone, stride = variant.split("-")
        weights = chosen.weights or random_weights(backbone, int(stride), sources, work / "random.pth")
        compare(weights, backbone, int(stride), images, work, chosen.checkout)


if __name__ == "__main__":
    main()
