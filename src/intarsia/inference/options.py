"""The options that `predict` and `evaluate` share."""

from collections.abc import Sequence
from dataclasses import dataclass

from intarsia.errors import IntarsiaError
from intarsia.inference.scale import LARGEST_SCALE, SMALLEST_SCALE
from intarsia.inference.units import PixelSize
from intarsia.storage.card import Card
from intarsia.storage.decisions import ByClass, Decisions

SMALLEST_TILE = 32
LARGEST_TILE = 16384
SMALLEST_VIEW = 0.1
LARGEST_VIEW = 4


@dataclass(frozen=True)
class PredictOptions:
    """How a model is run on an image, and how its logits become a mask and objects.

    Args:
        tile: The side of a tile in working pixels. By default only large images are tiled.
        flip: Whether to run the mirror image too, and average the logits.
        scales: The sizes to run and average, relative to the working size.
        scale: The factor that brings the images to the training images' magnification. By default it is chosen.
        threshold: The probability from which a pixel is given a class: one for every class but the background, or
            some by name, where `*` stands for the rest. It overrides a tuned model's own, as `min_area` does.
        min_area: The fewest pixels of the image that an object may have, given in the same ways.
        background: The name of the class that forms no objects. By default its name must say that it is one.
        separate: Whether to split touching objects. By default they are split only at borders that the model has
            learnt. With True, they are also split where their shape narrows.
        pixel_size: The side of a pixel with its unit, such as "0.05mm". By default a manifest or a GeoTIFF gives it.
    """

    tile: int | None = None
    flip: bool = False
    scales: Sequence[float] = (1,)
    scale: float | None = None
    threshold: ByClass | None = None
    min_area: ByClass | None = None
    background: str | None = None
    separate: bool | None = None
    pixel_size: str | None = None

    def __post_init__(self) -> None:
        if self.tile is not None and not SMALLEST_TILE <= self.tile <= LARGEST_TILE:
            raise IntarsiaError(f"--tile must be from {SMALLEST_TILE} to {LARGEST_TILE} pixels, not {self.tile}.")
        if not self.scales or not all(SMALLEST_VIEW <= scale <= LARGEST_VIEW for scale in self.scales):
            raise IntarsiaError(f"--scales takes numbers from {SMALLEST_VIEW} to {LARGEST_VIEW}, such as 0.75,1,1.25.")
        if self.scale is not None and not SMALLEST_SCALE <= self.scale <= LARGEST_SCALE:
            raise IntarsiaError(f"--scale must be from {SMALLEST_SCALE} to {LARGEST_SCALE:g}, not {self.scale:g}.")
        if self.pixel_size is not None:
            PixelSize.parse(self.pixel_size)

    @property
    def takes_fixed_size(self) -> bool:
        """Whether a model's fixed input size applies, if it has one. Tiles or another scale replace it."""
        return self.tile is None and self.scale in (None, 1)

    def decisions_for(self, card: Card, scale: float = 1) -> Decisions:
        """The decisions in force for one image, in its own pixels: the model's, with these options on top.

        Args:
            card: The model's description.
            scale: The factor that brings the image to the training images' magnification.
        """
        stored = (card.decisions or Decisions()).at_scale(scale)
        return stored.overridden(
            card.classes, threshold=self.threshold, min_area=self.min_area, background=self.background
        )
