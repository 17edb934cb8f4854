"""Floats that a program made from 8-bit images, and the way back to those."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from intarsia.classes import Array

ROUNDING = 0.002  # of an 8-bit level: the most that arithmetic in float32 moves a value


@dataclass(frozen=True)
class Scaling:
    """A usual way to turn 8-bit pixels into floats: `(pixels / 255 - mean) / std`.

    Args:
        mean: One number, or one for each band.
        std: Likewise.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __str__(self) -> str:
        return f"(pixels / 255 - {np.round(self.mean, 4).tolist()}) / {np.round(self.std, 4).tolist()}"

    def apply(self, pixels: Array) -> Array:
        """The floats of an 8-bit image.

        Args:
            pixels: (H, W, bands) uint8.
        """
        return ((pixels / 255 - self.mean) / self.std).astype(np.float32)

    def undo(self, floats: Array) -> Array | None:
        """The 8-bit image that gives some floats, or None if there is none.

        Args:
            floats: (H, W, bands) float32.
        """
        if len(self.mean) not in (1, floats.shape[2]):
            return None
        offsets = floats * (255 * np.array(self.std, np.float32))
        levels = offsets + 255 * np.array(self.mean, np.float32)
        whole = np.rint(levels).clip(0, 255)
        tolerance = ROUNDING * min(1, np.abs(offsets).max())  # or tiny measurements would pass for a black image
        return whole.astype(np.uint8) if np.abs(levels - whole).max() <= tolerance else None


SCALINGS = (
    Scaling(mean=(0.5,), std=(0.5,)),  # from -1 to 1. It comes first, since a bright image of it fits the next too.
    Scaling(mean=(0,), std=(1,)),  # from 0 to 1
    Scaling(mean=(0,), std=(1 / 255,)),  # from 0 to 255
    Scaling(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),  # ImageNet's
)


def fitting_scalings(floats: Array, scalings: Iterable[Scaling] = SCALINGS) -> dict[Scaling, Array]:
    """Each scaling by which some floats can have come from an 8-bit image, and that image.

    Args:
        floats: (H, W, bands) float32.
        scalings: Those to try, in order.
    """
    middle_row = floats[len(floats) // 2, None]  # it rules most of them out, at little cost
    undone = {scaling: scaling.undo(floats) for scaling in scalings if scaling.undo(middle_row) is not None}
    return {scaling: pixels for scaling, pixels in undone.items() if pixels is not None}


def as_8_bit(floats: Array, mean: Sequence[float], std: Sequence[float]) -> Array:
    """Floats for a model of 8-bit images: the picture that they were scaled from, or themselves if that is unclear.

    Args:
        floats: (H, W, bands) float32.
        mean: What the model subtracts from each band. A program may have normalised the floats in just that way.
        std: What it then divides by.
    """
    own = Scaling(tuple(np.divide(mean, 255)), tuple(np.divide(std, 255)))
    fitting = fitting_scalings(floats, [own, *SCALINGS])
    if fitting:
        return next(iter(fitting.values()))
    levels = np.rint(255 * floats)  # resizing or jitter leaves values between the levels
    return levels.astype(np.uint8) if 0 <= levels.min() <= levels.max() <= 255 else floats


@dataclass(frozen=True, slots=True)
class KeptImage:
    """An image in a temporary file. Floats that came from an 8-bit image are kept as that, in a quarter of the room.

    Args:
        read: Reads what was kept.
        scaling: Turns that back into the floats, if it is not what was given.
    """

    read: Callable[[], Array]
    scaling: Scaling | None

    def as_given(self) -> Array:
        """The pixels that the program gave."""
        return self.scaling.apply(self.read()) if self.scaling else self.read()

    def unscaled(self, scaling: Scaling | None) -> Array:
        """The 8-bit image that a scaling turned into the given floats, or else the pixels as they were given.

        Args:
            scaling: The one that all images of its dataset fit, if there is one.
        """
        if scaling == self.scaling:
            return self.read()
        image = self.as_given()
        pixels = scaling.undo(image) if scaling and self.scaling else None
        return image if pixels is None else pixels

    def for_8_bit_model(self, mean: Sequence[float], std: Sequence[float]) -> Array:
        """See `as_8_bit`."""
        image = self.as_given()
        return as_8_bit(image, mean, std) if image.dtype == np.float32 else image
