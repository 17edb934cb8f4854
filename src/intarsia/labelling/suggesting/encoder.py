"""The frozen half of the `dinov2` network, for images of any size and kind. Only this module imports torch."""

import math

import numpy as np
import torch

from intarsia.classes import Array
from intarsia.imaging.transforms import resize, scaled_shape, to_rgb8
from intarsia.labelling.suggesting.features import Features
from intarsia.models.base import NormalisedNetwork
from intarsia.models.dinov2 import Dinov2
from intarsia.models.layers import to_nhwc
from intarsia.training.features.cache import as_float_batch

PATCHES = 1200  # in which an image is seen, whatever its size
MOST_ENLARGEMENT = 2
MOST_BANDS = 16  # beyond this, neighbouring bands are averaged


class Encoder:
    """Computes the features of images. Several threads may call it at once.

    Args:
        network: The network whose frozen half is used. By default it is the pretrained one, which may be downloaded.
    """

    def __init__(self, network: Dinov2 | None = None) -> None:
        network = network or Dinov2(classes=1, channels=3, pretrained=True)
        mean, std = (255 * np.array(network.normalisation)).tolist()
        self._module = NormalisedNetwork(network, mean, std).eval()

    def features(self, image: Array, patches: int = PATCHES) -> Features:
        """Run the networks.

        Args:
            image: (height, width, bands) pixels of any depth.
            patches: About how many patches to see it in.
        """
        small = resize(image, _working_shape(image.shape, patches))
        picture = to_rgb8(small)
        with torch.inference_mode():
            maps = [to_nhwc(batch)[0].numpy() for batch in self._module.encode(as_float_batch([picture]))]
        # The picture has lost any further bands, and a deep image's brightness.
        maps[0] = np.dstack([maps[0], _bands(resize(small, maps[0].shape[:2]))])
        return Features(image.shape[:2], picture, maps)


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
