"""What is kept of an image, so that a suggestion on it needs no network."""

from dataclasses import dataclass

import numpy as np

from intarsia.classes import Array


@dataclass(frozen=True)
class Features:
    """An image's features. Each array is (rows, columns, channels), and covers the whole image.

    Args:
        shape: The image's own height and width.
        picture: The image as 8-bit RGB, at the size at which edges are placed.
        maps: Feature maps, from the finest to the coarsest, which is the transformer's.
    """

    shape: tuple[int, int]
    picture: Array
    maps: list[Array]

    def at(self, places: Array) -> Array:
        """The (points, channels) features of all maps together.

        Args:
            places: As for `values_at`.
        """
        return np.hstack([values_at(feature_map, places) for feature_map in self.maps])


def values_at(grid: Array, places: Array) -> Array:
    """Interpolate a (rows, columns, channels) grid bilinearly, to (points, channels) float32.

    Args:
        grid: Covers a whole image.
        places: The (points, 2) y and x, as shares of the image's height and width.
    """
    last = np.array(grid.shape[:2]) - 1
    position = np.clip(places * grid.shape[:2] - 0.5, 0, last)
    before = position.astype(int)
    top, left = before.T
    bottom, right = np.minimum(before + 1, last).T
    down, across = (position - before).astype(np.float32).T[..., None]
    upper = grid[top, left] * (1 - across) + grid[top, right] * across
    lower = grid[bottom, left] * (1 - across) + grid[bottom, right] * across
    return upper * (1 - down) + lower * down
