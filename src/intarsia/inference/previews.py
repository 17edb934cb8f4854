"""A look at inputs before they are predicted, so that their scale can be chosen from several of them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from PIL import Image

from intarsia.classes import Array
from intarsia.data.sample import Sample
from intarsia.errors import FileError
from intarsia.imaging.read import image_shape, orientation_of
from intarsia.imaging.video import open_video
from intarsia.inference.inputs import is_single_image, load_source
from intarsia.inference.scale import IMAGES_EXAMINED, LazyImage
from intarsia.inference.stacks import StackPage

if TYPE_CHECKING:
    from intarsia.data.dataset import Dataset

FRAME_STEP = 25  # frames that are further apart show more of a video
SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)  # the EXIF orientations that swap height and width


def preview_images(sources: Iterable[Any]) -> Iterator[LazyImage]:
    """The single images among the sources. One that cannot be read is left for its prediction to report.

    Args:
        sources: Paths, pages of stacks, arrays and PIL images.
    """
    for source in filter(is_single_image, sources):
        with suppress(FileError):
            yield LazyImage(_name_of(source), _shape_of(source), partial(_pixels_of, source))


def preview_samples(dataset: Dataset, samples: Iterable[Sample]) -> list[LazyImage]:
    """The images of a dataset's samples.

    Args:
        dataset: The dataset, which knows their sizes from their masks.
        samples: Samples whose masks can be read.
    """
    return [LazyImage(sample.image, dataset.mask_shapes[sample.name], sample.read_image) for sample in samples]


def preview_video(path: str) -> Iterator[LazyImage]:
    """Frames from the first seconds of a video. All but the first are decoded only if they are read.

    Args:
        path: A video file.
    """
    with suppress(FileError):
        frames = islice(open_video(path).frames(), 0, None, FRAME_STEP)
        first = next(frames)

        def read_next() -> Array:
            return next(frames, first).pixels  # a short video repeats its first frame

        for _ in range(IMAGES_EXAMINED):
            yield LazyImage(path, first.pixels.shape[:2], read_next)


def _name_of(source: Any) -> str:
    if isinstance(source, StackPage):
        return source.path
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"


def _shape_of(source: Any) -> tuple[int, ...]:
    if isinstance(source, StackPage):
        return image_shape(source.path, page=source.page)
    if isinstance(source, Image.Image):
        if orientation_of(source) in SIDEWAYS_ORIENTATIONS:
            return source.width, source.height
        return source.height, source.width
    if isinstance(source, str | os.PathLike):
        return image_shape(os.fspath(source))
    return _pixels_of(source).shape[:2]


def _pixels_of(source: Any) -> Array:
    raster, _ = load_source(source)
    return raster.pixels
