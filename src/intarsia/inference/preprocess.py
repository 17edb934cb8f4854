"""From a decoded image to a network's input. Training, prediction and int8 calibration all go through this module."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from intarsia.classes import Array
from intarsia.imaging.transforms import LARGEST_ENLARGED, by_bands, convert_pixels, rescale, resize, scaled_shape, warp
from intarsia.storage.card import Card, Fitting, Preprocessing


def to_model_pixels(image: Array, preprocessing: Preprocessing, name: str | Path) -> Array:
    """The same picture with the bands and the pixel type that a model takes.

    Args:
        image: (height, width, bands), as it was decoded.
        preprocessing: What the model takes.
        name: The image's file, or a name for messages.

    Raises:
        FileError: The image holds another kind of data than the training images.
    """
    return convert_pixels(image, preprocessing.bands, preprocessing.dtype, name)


def shrink_to_working_scale(image: Array, scale: float) -> tuple[Array, float]:
    """Apply a scale if it shrinks the image. An enlargement is left to the caller, who may need only a crop.

    Args:
        image: (height, width, bands).
        scale: The factor from the image's pixels to working pixels.

    Returns:
        The image, and the factor that is still to be applied, which is at least 1.
    """
    shape = scaled_shape(image.shape, min(1, scale))
    return resize(image, shape), max(1, scale)


@dataclass(frozen=True)
class NetworkInput:
    """An image as the network is to see it. It is resized only on demand, since a large one is run tile by tile.

    Args:
        pixels: (height, width, bands), with the model's bands and pixel type.
        shape: The height and width at which the network sees these pixels.
        scale: The factor that brought the image to the training images' magnification.
        content: For a letterboxed image, the rows and columns of the logits that lie between the bars.
    """

    pixels: Array
    shape: tuple[int, int]
    scale: float = 1
    content: tuple[slice, slice] | None = None

    def whole(self) -> Array:
        """All of the input, at the size `shape`."""
        return resize(self.pixels, self.shape)

    def shrunk(self) -> NetworkInput:
        """The same input, already resized if that makes it smaller. Windows that are cut from it do not alias."""
        if math.prod(self.shape) < math.prod(self.pixels.shape[:2]):
            return replace(self, pixels=self.whole())
        return self

    def window(self, top: int, left: int, size: tuple[int, int]) -> Array:
        """A part of the input, without building the whole. Call `shrunk` first.

        Args:
            top: The window's first row, within `shape`.
            left: Its first column.
            size: Its height and width.
        """
        row_step = self.pixels.shape[0] / self.shape[0]
        column_step = self.pixels.shape[1] / self.shape[1]
        to_pixels = np.array([[column_step, 0, left * column_step], [0, row_step, top * row_step]])
        return warp(self.pixels, to_pixels, size)


def at_working_scale(pixels: Array, card: Card, scale: float) -> NetworkInput:
    """Give an image the training images' magnification, and then the resizing that they had in training.

    Args:
        pixels: What `to_model_pixels` gives.
        card: The model's description.
        scale: The factor that brings the image to the training images' magnification.
    """
    working_scale = _working_scale(card, pixels.shape, scale)
    shape = card.preprocessing.input_shape(pixels.shape, scale * working_scale)
    # Rescaling in a step of its own leaves the detail of a training image, and none that is finer.
    return NetworkInput(rescale(pixels, scale), shape, scale)


def _working_scale(card: Card, shape: tuple[int, ...], scale: float) -> float:
    """The factor by which training would have resized an image of this size, once `scale` is applied to it."""
    # A letterbox's factor depends on the image's size. Taken from the scaled size, it would cancel `scale` out.
    if card.resolution is None:
        return card.preprocessing.scale_for(shape)
    scaled = scaled_shape(shape, scale)
    # A wider view gets the factor of a usual training image.
    return card.preprocessing.scale_for(scaled if card.resolution.is_familiar(scaled) else card.resolution.usual_shape)


def letterboxed(pixels: Array, card: Card, box: tuple[int, int]) -> NetworkInput:
    """Centre an image between bars. Its edges fall on multiples of the stride, so that no logit is part bar.

    Args:
        pixels: What `to_model_pixels` gives.
        card: The model's description.
        box: The height and width of the model's letterbox.
    """
    preprocessing = card.preprocessing
    stride = card.stride
    shape = preprocessing.input_shape(box, scale=1)
    factor = preprocessing.scale_for(pixels.shape)

    # These four count logits, not pixels.
    rows = max(1, round(pixels.shape[0] * factor / stride))
    columns = max(1, round(pixels.shape[1] * factor / stride))
    top = (shape[0] // stride - rows) // 2
    left = (shape[1] // stride - columns) // 2

    canvas = np.full((*shape, pixels.shape[2]), preprocessing.bar_value, pixels.dtype)
    inside = canvas[top * stride : (top + rows) * stride, left * stride : (left + columns) * stride]
    inside[:] = resize(pixels, (rows * stride, columns * stride))
    return NetworkInput(canvas, shape, content=(slice(top, top + rows), slice(left, left + columns)))


def fitted(pixels: Array, preprocessing: Preprocessing, fitting: Fitting) -> NetworkInput:
    """Resize an image for an imported model, with the very rounding and filter of the project that it came from.

    Args:
        pixels: What `to_model_pixels` gives.
        preprocessing: What the model takes. It gives a logit for each pixel.
        fitting: Its `fitting`.
    """
    height, width = shape = fitting.resized_shape(pixels.shape)
    if fitting.fit == "stretch":  # as albumentations and OpenCV do, without smoothing first
        return NetworkInput(by_bands(lambda bands: cv2.resize(bands, (width, height)), pixels), shape)
    if fitting.fit == "shorter":
        if height * width <= LARGEST_ENLARGED:  # a larger one is resized tile by tile
            pixels = _resize_with_pillow(pixels, shape, Image.Resampling.BILINEAR)
        return NetworkInput(pixels, preprocessing.input_shape(shape))

    top = (fitting.size[0] - height) // 2
    left = (fitting.size[1] - width) // 2
    content = (slice(top, top + height), slice(left, left + width))
    canvas = np.full((*fitting.size, pixels.shape[2]), preprocessing.bar_value, pixels.dtype)
    canvas[content] = _resize_with_pillow(pixels, shape, Image.Resampling.BICUBIC)
    return NetworkInput(canvas, fitting.size, content=content)


def _resize_with_pillow(pixels: Array, shape: tuple[int, int], resampling: Image.Resampling) -> Array:
    bands = [np.asarray(Image.fromarray(band).resize(shape[::-1], resampling)) for band in pixels.transpose(2, 0, 1)]
    return np.dstack(bands)


def as_batch(image: Array) -> Array:
    """A view of one image as the batch (1, bands, height, width) that an engine takes.

    Args:
        image: (height, width, bands).
    """
    return image.transpose(2, 0, 1)[None]
