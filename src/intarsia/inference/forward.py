"""Running the network on one prepared image: whole or in tiles, once or for each test-time view."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from intarsia.classes import Array
from intarsia.imaging.transforms import resize
from intarsia.inference.engines import BatchingEngine, Engine, infer_image, largest_batch
from intarsia.inference.options import PredictOptions
from intarsia.inference.preprocess import NetworkInput
from intarsia.inference.tiling import tiled_logits
from intarsia.storage.border_logit import unfold_borders
from intarsia.storage.card import Card

LARGEST_WHOLE = 1 << 20  # working pixels; a larger image is tiled
DEFAULT_TILE = 1024
MOST_LOGITS_ON_DEVICE = 1 << 28  # of one image at its full size; they take a gigabyte


@dataclass(frozen=True)
class ForwardPass:
    """How a network is run.

    Args:
        card: The model's description.
        engine: Runs its network.
        settings: The tiles and the views.
        shared: Whether other threads are running images too.
    """

    card: Card
    engine: Engine
    settings: PredictOptions
    shared: bool

    def logit_strips(self, prepared: NetworkInput) -> tuple[tuple[int, int], Iterable[Array]]:
        """The size of the logits, and their rows in strips of (rows, columns, outputs).

        Args:
            prepared: The image.
        """
        if prepared.content is not None:
            logits = self._averaged_logits(prepared.whole())[prepared.content]
            return logits.shape[:2], [logits]

        grid = self._grid(prepared.shape)
        tile = self._tile_for(prepared)
        if tile is None:
            return grid, [self._averaged_logits(prepared.whole())]
        at_once = 1 if self.shared else largest_batch(self.engine)  # other images would fill the batches already
        for_tiles = replace(self, shared=self.shared or at_once > 1)
        return grid, tiled_logits(prepared, self.card, tile, for_tiles._averaged_logits, at_once)

    def mask_from_device(self, prepared: NetworkInput, shape: tuple[int, int]) -> Array | None:
        """Each pixel's likeliest class, if a GPU can find it from one plain pass. The logits then never leave it.

        Args:
            prepared: The image.
            shape: The height and width of the mask.
        """
        engine = self.engine
        if not isinstance(engine, BatchingEngine) or engine.largest_batch == 1:
            return None
        has_one_view = not self.settings.flip and tuple(self.settings.scales) == (1,)
        is_whole = prepared.content is None and self._tile_for(prepared) is None
        fits = self.card.outputs * math.prod(shape) <= MOST_LOGITS_ON_DEVICE
        is_plain_argmax = not self.card.has_borders and not self.card.preprocessing.softmax_first
        if has_one_view and is_whole and fits and is_plain_argmax:
            return engine.likeliest_classes(prepared.whole(), shape, self.shared)
        return None

    def _tile_for(self, prepared: NetworkInput) -> int | None:
        """The side of the image's tiles, or None if it is run whole."""
        if self.settings.tile is not None:
            return self.settings.tile
        largest_view = max(1, *self.settings.scales)
        usual_tile = self.card.preprocessing.tile or DEFAULT_TILE
        if math.prod(prepared.shape) * largest_view**2 <= min(LARGEST_WHOLE, usual_tile**2):
            return None
        return int(usual_tile / largest_view)

    def _averaged_logits(self, image: Array) -> Array:
        """(rows, columns, outputs) logits, averaged over the test-time views."""
        grid = self._grid(image.shape)
        views = []
        for scale in self.settings.scales:
            view = resize(image, self.card.preprocessing.input_shape(image.shape, scale))
            logits = infer_image(self.engine, view, self.shared)
            views.append(resize(np.ascontiguousarray(logits), grid))
            if self.settings.flip:
                logits = np.fliplr(infer_image(self.engine, np.fliplr(view), self.shared))
                views.append(resize(np.ascontiguousarray(logits), grid))
        logits = views[0] if len(views) == 1 else np.mean(views, axis=0)
        is_folded = logits.shape[2] < self.card.outputs  # as a graph gives them, but not PyTorch
        return unfold_borders(logits) if is_folded else logits

    def _grid(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """The rows and columns of the logits that an input of this size gives."""
        return shape[0] // self.card.stride, shape[1] // self.card.stride
