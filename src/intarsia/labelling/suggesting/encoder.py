"""The frozen half of the `dinov2` network, for images of any size and kind. Only this module imports torch."""

import math

import numpy as np
import torch

from intarsia.classes import Array
from intarsia.imaging.drawing import fitted_shape, thumbnail
from intarsia.imaging.transforms import has_alpha, resize, scaled_shape, subsample, to_rgb8
from intarsia.labelling.suggesting.features import Features
from intarsia.models.base import NormalisedNetwork
from intarsia.models.dinov2 import Dinov2
from intarsia.models.layers import to_nhwc
from intarsia.training.features.cache import as_float_batch

PATCHES = 1200  # in which an image is seen, whatever its size
GLIMPSE_PATCHES = 108
MOST_ENLARGEMENT = 2
PICTURE_SIDE = 1024
MOST_BANDS = 16  # beyond this, neighbouring bands are averaged
SEEN_BANDS = 3  # by the networks
# The transformer's hundreds of channels would drown the few others, if all counted alike.
DETAIL_EMPHASIS = 3
UNSEEN_BAND_EMPHASIS = 15


class Encoder:
    """Computes the features of images. Several threads may call it at once.

    Args:
        network: The network whose frozen half is used. By default it is the pretrained one, which may be downloaded.

    Attributes:
        emphasis: How much each channel of the features should count.
    """

    def __init__(self, network: Dinov2 | None = None) -> None:
        network = network or Dinov2(classes=1, channels=SEEN_BANDS, pretrained=True)
        mean, std = (255 * np.array(network.normalisation)).tolist()
        self._module = NormalisedNetwork(network, mean, std).eval()
        self._block_width = network.backbone.embed_dim

        fine_width, middle_width = network.detail.feature_info.channels()
        widths_and_emphases = [
            (fine_width + 2 * SEEN_BANDS, DETAIL_EMPHASIS),  # those bands as they were seen, and as they are stored
            (MOST_BANDS - SEEN_BANDS, UNSEEN_BAND_EMPHASIS),
            (middle_width, DETAIL_EMPHASIS),
            (len(network.blocks_read) * self._block_width, 1),
        ]
        self.emphasis = np.concatenate([np.full(width, value, np.float32) for width, value in widths_and_emphases])

    def features(self, image: Array) -> Features:
        """All that a suggestion needs of an image.

        Args:
            image: (height, width, bands) pixels of any depth.
        """
        small = resize(image, _working_shape(image.shape, PATCHES))
        maps = self._encode(small)
        # The networks miss any further bands, and see a deep image only after its contrast is stretched.
        maps[0] = np.dstack([maps[0], _bands(resize(small, maps[0].shape[:2]))])
        return Features(image.shape[:2], _picture(image), maps)

    def glimpse(self, image: Array) -> Array:
        """One vector that says what an image shows: the mean of the last block's patches, in a small view.

        Args:
            image: (height, width, bands) pixels of any depth.
        """
        patches = self._encode(resize(image, _working_shape(image.shape, GLIMPSE_PATCHES)))[-1]
        return patches[..., -self._block_width :].mean(axis=(0, 1))

    def _encode(self, image: Array) -> list[Array]:
        with torch.inference_mode():
            batches = self._module.encode(as_float_batch([to_rgb8(image)]))
            return [to_nhwc(batch)[0].numpy() for batch in batches]


def _working_shape(shape: tuple[int, ...], patches: int) -> tuple[int, int]:
    """A height and width of whole patches."""
    side = Dinov2.output_stride
    patches_per_pixel = min(math.sqrt(patches / (shape[0] * shape[1])), MOST_ENLARGEMENT / side)
    rows, columns = scaled_shape(shape, patches_per_pixel)
    return min(rows, patches) * side, min(columns, patches) * side


def _bands(image: Array) -> Array:
    """An image's own values in `MOST_BANDS` channels, so that images of different kinds can share a regression."""
    white = np.iinfo(image.dtype).max if image.dtype.kind == "u" else 1
    seen, unseen = _split_bands(image)
    bands = np.zeros((*image.shape[:2], MOST_BANDS), np.float32)
    bands[..., :SEEN_BANDS] = seen
    groups = min(unseen.shape[2], MOST_BANDS - SEEN_BANDS)
    for index in range(groups):
        bands[..., SEEN_BANDS + index] = np.array_split(unseen, groups, axis=2)[index].mean(axis=2)
    return bands / white


def _picture(image: Array) -> Array:
    """8-bit RGB that has the edges of all bands. If the networks miss some, it shows the principal components."""
    _, unseen = _split_bands(image)
    if not unseen.size:
        return thumbnail(image, PICTURE_SIDE)
    small = resize(image, fitted_shape(image.shape, PICTURE_SIDE))
    sample = subsample(small).reshape(-1, image.shape[2]).astype(np.float32)
    mean = sample.mean(axis=0)
    _, _, axes = np.linalg.svd(sample - mean, full_matrices=False)
    projection = np.zeros((3, image.shape[2]), np.float32)
    projection[: len(axes)] = axes[:3]
    return to_rgb8(small @ projection.T - projection @ mean)


def _split_bands(image: Array) -> tuple[Array, Array]:
    """The bands that `to_rgb8` shows to the networks, and the others but for transparency."""
    seen = SEEN_BANDS if image.shape[2] >= SEEN_BANDS else 1
    end = -1 if has_alpha(image) else None
    return image[..., :seen], image[..., seen:end]
