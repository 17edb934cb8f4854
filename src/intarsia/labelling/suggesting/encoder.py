"""The frozen half of the `dinov2` network, for images of any size and kind. Only this module imports torch."""

import math

import numpy as np
import torch

from intarsia.classes import Array
from intarsia.imaging.drawing import thumbnail
from intarsia.imaging.transforms import resize, scaled_shape, to_rgb8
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


class Encoder:
    """Computes the features of images. Several threads may call it at once.

    Args:
        network: The network whose frozen half is used. By default it is the pretrained one, which may be downloaded.

    Attributes:
        detail_channels: How many channels of the features come before the transformer's.
    """

    def __init__(self, network: Dinov2 | None = None) -> None:
        network = network or Dinov2(classes=1, channels=3, pretrained=True)
        mean, std = (255 * np.array(network.normalisation)).tolist()
        self._module = NormalisedNetwork(network, mean, std).eval()
        self._block_width = network.backbone.embed_dim
        self.detail_channels = sum(network.detail.feature_info.channels()) + network.channels + MOST_BANDS

    def features(self, image: Array) -> Features:
        """All that a suggestion needs of an image.

        Args:
            image: (height, width, bands) pixels of any depth.
        """
        small = resize(image, _working_shape(image.shape, PATCHES))
        maps = self._encode(small)
        # The networks see three bands, and a deep image only after its contrast is stretched.
        maps[0] = np.dstack([maps[0], _bands(resize(small, maps[0].shape[:2]))])
        return Features(image.shape[:2], thumbnail(image, PICTURE_SIDE), maps)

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
    bands = np.zeros((*image.shape[:2], MOST_BANDS), np.float32)
    for index, group in enumerate(np.array_split(image, min(MOST_BANDS, image.shape[2]), axis=2)):
        bands[..., index] = group.mean(axis=2) / white
    return bands
