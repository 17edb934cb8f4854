"""What a model's training images were like, for judging the magnification of other images against."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from intarsia.classes import Array
from intarsia.imaging.texture import LEVELS_PER_OCTAVE, layout, texture_profile, unit_vector
from intarsia.utils.parallel import thread_map
from intarsia.utils.sequences import spaced_subset

MOST_SIZES = 64  # image sizes kept in a card
DECIMALS = 4  # of the numbers kept in a card
SIZE_TOLERANCE = 0.25  # octaves within which two sizes count as the same
FAMILIAR_SHARE = 0.04  # of the training images, which must have had a size for it to be familiar
# Texture varies in ways that the training images do not show, and more so when there are few of them.
UNSEEN_VARIANCE = 0.01
FEW_IMAGES = 10  # with this many images, the unseen variance is doubled


@dataclass(frozen=True)
class TextureStatistics:
    """A Gaussian over texture profiles.

    Args:
        levels: The rows of the profile that it describes.
        mean: The mean of those rows, flattened.
        covariance: Their covariance between images, flattened.
    """

    levels: Sequence[int]
    mean: Sequence[float]
    covariance: Sequence[float]


@dataclass(frozen=True)
class Resolution:
    """The sizes, texture and layout of the training images.

    Args:
        sizes: The height and width of a spread of them.
        pixel_size: Metres on the ground for each pixel, if they were georeferenced.
        contrast: The standard deviation of their pixels.
        whole_texture: The texture of whole images.
        part_texture: The texture of their quarters, which varies more. Crops are judged against it.
        layout: The mean layout.
        layout_agreement: The usual correlation of an image's layout with the others'. It is near 0 for views from
            above, and near 1 for a fixed camera.
    """

    sizes: Sequence[Sequence[int]]
    pixel_size: float | None
    contrast: float
    whole_texture: TextureStatistics
    part_texture: TextureStatistics
    layout: Sequence[float]
    layout_agreement: float

    @cached_property
    def usual_side(self) -> float:
        """The median of the shorter sides."""
        shorter_sides = np.min(self.sizes, axis=1)
        return float(np.median(shorter_sides))

    @property
    def usual_shape(self) -> tuple[int, int]:
        """The median height and width."""
        height, width = np.median(self.sizes, axis=0)
        return round(height), round(width)

    def is_familiar(self, shape: tuple[int, ...]) -> bool:
        """Whether a fair share of the training images had about this size. One odd image is not enough.

        Args:
            shape: An image's shape, which begins with its height and width.
        """
        height, width = shape[:2]
        alike = sum(
            count
            for (own_height, own_width), count in self._size_counts.items()
            if max(abs(math.log2(own_height / height)), abs(math.log2(own_width / width))) <= SIZE_TOLERANCE
        )
        return alike / len(self.sizes) >= FAMILIAR_SHARE

    @cached_property
    def _size_counts(self) -> Counter[tuple[int, ...]]:
        return Counter(map(tuple, self.sizes))

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Resolution:
        """Rebuild it from a card.

        Args:
            fields: The stored JSON values.
        """
        values = dict(fields)
        values["whole_texture"] = TextureStatistics(**fields["whole_texture"])
        values["part_texture"] = TextureStatistics(**fields["part_texture"])
        return cls(**values)


def measure_resolution(
    images: Iterable[Array],
    shapes: Sequence[tuple[int, ...]],
    contrast: float,
    working_scale: float = 1,
    pixel_size: float | None = None,
) -> Resolution:
    """Describe training images that share one magnification.

    Args:
        images: A few dozen of the images, or all of them if there are fewer.
        shapes: The height and width of all of them.
        contrast: The standard deviation of their pixels.
        working_scale: The scale at which the network sees them. Finer texture than it sees is not described.
        pixel_size: Metres on the ground for each pixel, if known.
    """

    def describe(image: Array) -> tuple[Array, list[Array], Array]:
        quarter_profiles = [texture_profile(quarter, contrast) for quarter in _opposite_quarters(image)]
        return texture_profile(image, contrast), quarter_profiles, layout(image)

    whole_profiles = []
    part_profiles = []
    layouts = []
    for whole_profile, quarter_profiles, image_layout in thread_map(describe, images):
        whole_profiles.append(whole_profile)
        part_profiles.extend(quarter_profiles)
        layouts.append(image_layout)

    # The finest level that the network sees is left out too: it shows the sensor and compression more than the scene.
    octaves_unseen = max(0, -math.log2(working_scale))
    first_level = round(LEVELS_PER_OCTAVE * octaves_unseen) + 1

    # Each image's layout is correlated with the mean of all the others.
    layout_sum = np.sum(layouts, axis=0)
    agreement = np.mean([own @ unit_vector(layout_sum - own) for own in layouts])

    return Resolution(
        sizes=_spread_of_sizes(shapes),
        pixel_size=pixel_size,
        contrast=contrast,
        whole_texture=_texture_statistics(whole_profiles, first_level),
        part_texture=_texture_statistics(part_profiles, first_level),
        layout=_rounded(unit_vector(layout_sum)),
        layout_agreement=round(max(0.0, float(agreement)), DECIMALS),
    )


def _opposite_quarters(image: Array) -> list[Array]:
    """The top left quarter and the bottom right one."""
    rows = math.ceil(image.shape[0] / 2)
    columns = math.ceil(image.shape[1] / 2)
    return [image[:rows, :columns], image[-rows:, -columns:]]


def _texture_statistics(profiles: Sequence[Array], first_level: int) -> TextureStatistics:
    """Fit a Gaussian to the levels that three quarters of the profiles have. Smaller images have fewer levels."""
    level_counts = [len(profile) for profile in profiles]
    common_count = int(np.quantile(level_counts, 0.25, method="lower"))
    stop = common_count - 1  # the coarsest level is noisy
    levels = list(range(first_level, stop))
    textures = np.array([profile[levels].ravel() for profile in profiles if len(profile) >= stop])

    count, dimensions = textures.shape
    mean = textures.mean(axis=0)
    deviations = textures - mean
    seen_covariance = deviations.T @ deviations / count
    unseen_variance = UNSEEN_VARIANCE * (1 + FEW_IMAGES / count)
    covariance = seen_covariance + unseen_variance * np.eye(dimensions)
    return TextureStatistics(levels=levels, mean=_rounded(mean), covariance=_rounded(covariance))


def _spread_of_sizes(shapes: Sequence[tuple[int, ...]]) -> list[list[int]]:
    return [list(shape[:2]) for shape in spaced_subset(sorted(shapes), MOST_SIZES)]


def _rounded(values: Array) -> list[float]:
    """A flat list that is short as JSON."""
    return values.astype(np.float64).ravel().round(DECIMALS).tolist()
