"""The one predictor, which serves predict, evaluate, validation and export."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from intarsia.card import Card
from intarsia.classes import Array, Classes
from intarsia.data.drawing import colourise, overlay
from intarsia.data.masks import class_counts
from intarsia.data.pixels import conform, resize
from intarsia.errors import IntarsiaError
from intarsia.files import PathLike
from intarsia.inference.decode import decode_mask, softmax
from intarsia.inference.engines import Engine, callers_for, open_engine
from intarsia.inference.inputs import Source, expand, is_single_image, load_source
from intarsia.inference.tiling import tiled_scores
from intarsia.parallel import thread_map
from intarsia.runs import model_file

LARGEST_WHOLE = 1 << 20  # working pixels; more are tiled
DEFAULT_TILE, SMALLEST_TILE, LARGEST_TILE = 1024, 32, 16384
SMALLEST_SCALE, LARGEST_SCALE = 0.1, 4


@dataclass(frozen=True)
class Settings:
    tile: int | None = None  # the side of a tile in working pixels; by default only large images are tiled
    flip: bool = False  # also run the mirror image
    scales: Sequence[float] = (1,)  # sizes to run, relative to the working size

    def __post_init__(self) -> None:
        if self.tile is not None and not SMALLEST_TILE <= self.tile <= LARGEST_TILE:
            raise IntarsiaError(f"--tile must be from {SMALLEST_TILE} to {LARGEST_TILE} pixels, not {self.tile}.")
        if not self.scales or not all(SMALLEST_SCALE <= scale <= LARGEST_SCALE for scale in self.scales):
            raise IntarsiaError(
                f"--scales takes numbers from {SMALLEST_SCALE} to {LARGEST_SCALE}, such as 0.75,1,1.25."
            )


@dataclass
class Prediction:
    mask: Array  # (H, W) uint8 class indices
    image: Array  # (H, W, bands), upright
    classes: Classes
    name: str
    scores: Array | None = None  # (h, w, classes) logits at the network's stride, if they were asked for

    @property
    def probabilities(self) -> Array:
        """(classes, H, W) float32."""
        if self.scores is None:
            raise IntarsiaError("Probabilities are kept only on request: call predict(..., probabilities=True).")
        return softmax(resize(self.scores, self.mask.shape)).transpose(2, 0, 1)

    def counts(self) -> dict[str, int]:
        return dict(zip(self.classes.names, class_counts(self.mask, len(self.classes)).tolist(), strict=True))

    def colour(self) -> Array:
        return colourise(self.mask, self.classes)

    def overlay(self, *, legend: bool = True) -> Array:
        return overlay(self.image, self.mask, self.classes, legend=legend)


class Model:
    """A trained model, ready to predict."""

    def __init__(self, card: Card, engine: Engine, file: Path | None = None) -> None:
        self.card, self.engine, self.file = card, engine, file

    @property
    def classes(self) -> Classes:
        return self.card.classes

    def predict(self, source: Source | Iterable[Source], *, probabilities: bool = False, **settings: Any) -> Any:
        """A Prediction for one image; for a folder, a video, a camera index or an iterable, what `stream` gives."""
        if not is_single_image(source):
            return self.stream(source, probabilities=probabilities, **settings)
        return self.segment(*load_source(source), Settings(**settings), keep_scores=probabilities)

    def stream(
        self, sources: Source | Iterable[Source], *, probabilities: bool = False, **settings: Any
    ) -> Iterator[Prediction]:
        """Predictions in order, lazily, with several images in flight."""
        chosen = Settings(**settings)

        def work(source: Array | Image.Image | Path) -> Prediction:
            return self.segment(*load_source(source), chosen, shared=True, keep_scores=probabilities)

        return thread_map(work, expand(sources), threads=callers_for(self.engine))

    def segment(
        self, image: Array, name: str | Path, settings: Settings, *, shared: bool = False, keep_scores: bool = False
    ) -> Prediction:
        preprocessing = self.card.preprocessing
        grid, strips = self._score(conform(image, preprocessing.bands, preprocessing.dtype, name), settings, shared)
        scores = np.concatenate(list(strips)) if keep_scores else None
        mask = decode_mask(strips if scores is None else [scores], grid, image.shape[:2])
        return Prediction(mask, image, self.classes, str(name), scores)

    def _score(self, image: Array, settings: Settings, shared: bool) -> tuple[tuple[int, int], Iterable[Array]]:
        """The size of the score map, and its rows in strips."""
        preprocessing, stride = self.card.preprocessing, self.card.stride
        if preprocessing.letterbox and settings.tile is None:
            canvas, content = self.letterbox(image)
            scores = self._averaged(canvas, settings, shared)[content]
            return scores.shape[:2], [scores]
        shape = preprocessing.input_shape(image.shape)
        grid, zoom = (shape[0] // stride, shape[1] // stride), max(1, *settings.scales)
        if settings.tile is None and math.prod(shape) * zoom**2 <= LARGEST_WHOLE:
            return grid, [self._averaged(resize(image, shape), settings, shared)]
        tile = preprocessing.input_shape((settings.tile or int(DEFAULT_TILE / zoom),) * 2, scale=1)[0]
        return grid, tiled_scores(
            image, shape, tile, preprocessing.multiple, stride, lambda window: self._averaged(window, settings, shared)
        )

    def letterbox(self, image: Array) -> tuple[Array, tuple[slice, slice]]:
        """The image centred between bars, and where its scores lie. Both fall on whole scores."""
        preprocessing, stride = self.card.preprocessing, self.card.stride
        assert preprocessing.letterbox
        box = preprocessing.input_shape(preprocessing.letterbox, scale=1)
        rows, columns = (
            max(1, round(side * preprocessing.scale_for(image.shape) / stride)) for side in image.shape[:2]
        )
        top, left = (box[0] // stride - rows) // 2, (box[1] // stride - columns) // 2
        canvas = np.full((*box, image.shape[2]), preprocessing.bar_value, image.dtype)
        canvas[top * stride :, left * stride :][: rows * stride, : columns * stride] = resize(
            image, (rows * stride, columns * stride)
        )
        return canvas, (slice(top, top + rows), slice(left, left + columns))

    def _averaged(self, image: Array, settings: Settings, shared: bool) -> Array:
        """(h, w, classes) logits, averaged over the test-time views."""
        grid, views = (image.shape[0] // self.card.stride, image.shape[1] // self.card.stride), []
        for scale in settings.scales:
            view = resize(image, self.card.preprocessing.input_shape(image.shape, scale))
            for side in (1, -1)[: 1 + settings.flip]:
                scores = self.engine.run(as_batch(view[:, ::side]), shared)[0].transpose(1, 2, 0)
                views.append(resize(np.ascontiguousarray(scores[:, ::side]), grid))
        return views[0] if len(views) == 1 else np.mean(views, axis=0)


def as_batch(image: Array) -> Array:
    return image.transpose(2, 0, 1)[None]


def load(model: PathLike | Model, *, engine: str | None = None, device: str | None = None) -> Model:
    """Open a run folder, a checkpoint or an exported file."""
    if isinstance(model, Model):
        return model
    file = model_file(Path(os.fspath(model)))
    return Model(*open_engine(file, engine, device), file)
