"""`bench`: how fast a model runs on each engine."""

import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from intarsia.classes import Array
from intarsia.imaging.read import read_image, require_size
from intarsia.imaging.write import jpeg_bytes, png_bytes
from intarsia.inference.engines import ENGINES, Engine, is_installed
from intarsia.inference.inputs import synthetic_image
from intarsia.inference.predictor import Model, PredictOptions, load
from intarsia.storage.card import Card, Preprocessing
from intarsia.storage.onnx_file import is_checkpoint, read_onnx
from intarsia.tools.info import is_network_name, named_network, stored_file
from intarsia.utils.files import PathLike, write_file
from intarsia.utils.parallel import thread_map
from intarsia.utils.resources import cores

WARM_UP_IMAGES = 2
FEWEST_TIMED_IMAGES = 3
MOST_MASK_FILES = 64  # names are reused after this many, so that a long benchmark does not fill the disk

StageSeconds = dict[str, float]  # the time that one image spent in each stage


def bench(
    model: PathLike,
    *,
    classes: int | None = None,
    size: tuple[int, int] = (360, 480),
    image: PathLike | None = None,
    seconds: float = 2,
    **options: Any,
) -> dict[str, Any]:
    """Time a model from an image file to a mask file, on each engine that can run it.

    Args:
        model: A run folder, a checkpoint, an ONNX file, or the name of a network.
        classes: The number of classes of a named network. The default is 21.
        size: The height and width of the synthetic image to time.
        image: An image file to time in its place.
        seconds: About how long to spend on each engine.
        **options: A named network's own options.

    Returns:
        The `model` name, its `precision`, the image's `size`, the number of `cores`, and `engines`. Each engine has
        `latency_ms` and `stages_ms` for one image at a time, and `images_per_second` with every core busy.
    """
    require_size("--size", *size)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        onnx_file = _as_onnx_file(model, classes, options, folder)
        card, _ = read_onnx(onnx_file)
        image_file = Path(image) if image else _write_synthetic_image(card.preprocessing, size, folder)

        engines = {}
        for engine in ENGINES:
            if _can_run(engine, card):
                engines[engine] = _time_model(load(onnx_file, engine=engine), image_file, folder, seconds)
        height, width = read_image(image_file).shape[:2]
    return {
        "model": card.model,
        "precision": card.precision,
        "size": [height, width],
        "cores": cores(),
        "engines": engines,
    }


def _as_onnx_file(model: PathLike, classes: int | None, options: dict[str, Any], folder: Path) -> Path:
    """The model's own ONNX file, or else one that is exported into `folder`. Only exporting needs torch."""
    if is_network_name(model):
        card, network = named_network(str(model), classes, options)
    else:
        file = stored_file(model, classes, options)
        if not is_checkpoint(file):
            return file
        from intarsia.storage.checkpoint import read_network

        card, network = read_network(file)

    from intarsia.storage.tracing.graph import onnx_bytes

    exported = folder / "model.onnx"
    write_file(exported, onnx_bytes(card, network.state_dict()))
    return exported


def _write_synthetic_image(preprocessing: Preprocessing, size: tuple[int, int], folder: Path) -> Path:
    """A JPEG for a model of ordinary photographs, and a TIFF for any other."""
    import tifffile

    pixels = synthetic_image(preprocessing, size)
    if preprocessing.bands == 3 and preprocessing.dtype == "uint8":
        path = folder / "image.jpg"
        write_file(path, jpeg_bytes(pixels))
    else:
        path = folder / "image.tif"
        band_layout = "contig" if preprocessing.bands > 1 else None
        tifffile.imwrite(path, pixels, photometric="minisblack", planarconfig=band_layout)
    return path


def _can_run(engine: str, card: Card) -> bool:
    if engine == "torch" and card.precision == "int8":
        return False
    return is_installed(engine)


def _time_model(model: Model, image_file: Path, folder: Path, seconds: float) -> dict[str, Any]:
    """Spend half of the time on latency, and half on throughput."""
    alone, _ = _time_images(model, image_file, folder, seconds / 2, parallel=False)
    together, elapsed = _time_images(model, image_file, folder, seconds / 2, parallel=True)

    totals = [sum(stages.values()) for stages in alone]
    stages_ms = {}
    for stage in alone[0]:
        stages_ms[stage] = _median_ms([stages[stage] for stages in alone])
    return {
        "latency_ms": _median_ms(totals),
        "images_per_second": len(together) / elapsed,
        "stages_ms": stages_ms,
    }


def _median_ms(seconds: list[float]) -> float:
    return 1000 * statistics.median(seconds)


def _time_images(
    model: Model, image_file: Path, folder: Path, seconds: float, *, parallel: bool
) -> tuple[list[StageSeconds], float]:
    """Warm up, and then segment the image again and again. Returns each pass's times, and the seconds for them all."""
    time_image = partial(_time_image, model, image_file, folder, shared=parallel)
    map_images = thread_map if parallel else map
    list(map_images(time_image, range(WARM_UP_IMAGES)))

    started = time.perf_counter()
    timings = list(map_images(time_image, _count_until(started + seconds)))
    return timings, time.perf_counter() - started


def _count_until(deadline: float) -> Iterator[int]:
    for number in itertools.count():
        if number >= FEWEST_TIMED_IMAGES and time.perf_counter() >= deadline:
            return
        yield number


def _time_image(model: Model, image_file: Path, folder: Path, number: int, *, shared: bool) -> StageSeconds:
    """Read, segment and write one image. `shared` says that other threads are using the engine too."""
    engine = _TimedEngine(model.engine)
    timed_model = Model(model.card, engine)
    mask_file = folder / f"{number % MOST_MASK_FILES}.png"

    started = time.perf_counter()
    image = read_image(image_file)
    read_at = time.perf_counter()
    mask = timed_model.segment(image, image_file, PredictOptions(scale=1), shared=shared).mask
    segmented_at = time.perf_counter()
    write_file(mask_file, png_bytes(mask, model.classes.palette()))
    written_at = time.perf_counter()

    network_started_at = engine.call_starts[0]
    return {
        "read": read_at - started,
        "prepare": network_started_at - read_at,
        "network": engine.seconds,
        "decode": segmented_at - network_started_at - engine.seconds,
        "write": written_at - segmented_at,
    }


class _TimedEngine:
    """An engine that notes when each call starts, and how long they all take. A tiled image makes several calls."""

    def __init__(self, engine: Engine) -> None:
        self.name = engine.name
        self.call_starts: list[float] = []
        self._call_seconds: list[float] = []
        self._engine = engine

    @property
    def seconds(self) -> float:
        return sum(self._call_seconds)

    def infer(self, batch: Array, shared: bool) -> Array:
        started = time.perf_counter()
        logits = self._engine.infer(batch, shared)
        self._call_seconds.append(time.perf_counter() - started)
        self.call_starts.append(started)
        return logits
