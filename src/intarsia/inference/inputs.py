"""Everything that can be predicted on: files, folders, videos, cameras, arrays and PIL images."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image

from intarsia.classes import Array
from intarsia.data.predicted_files import without_predictions
from intarsia.errors import FileError, IntarsiaError, list_some
from intarsia.imaging.arrays import is_tensor, raster_of, snapshot
from intarsia.imaging.raster import Raster
from intarsia.imaging.read import (
    count_pages,
    is_image_name,
    read_raster,
)
from intarsia.imaging.scalings import as_8_bit
from intarsia.imaging.transforms import resize
from intarsia.imaging.video import is_video_name, open_video
from intarsia.inference.stacks import StackPage, pages_to_predict
from intarsia.storage.card import Preprocessing
from intarsia.utils.console import log
from intarsia.utils.files import PathLike, list_files, unique_stems

Source = PathLike | Array | Image.Image | int
FRAME_STEM = re.compile(r"\d{6,}")  # of the results of a video's frame or a stack's page


@dataclass(frozen=True, slots=True)
class Input:
    """One image, stack, video or camera.

    Args:
        source: The file's path, or the camera's number.
        name: Its path within the folder that was given, behind as many parent folders as make it unique.
        stem: The path of its results within their folders, without a suffix.
        pages: How many pages it has, if it is a stack whose pages are predicted one by one.
        page: Which page it is, if it stands for one page of such a stack.
    """

    source: str | int
    name: str
    stem: str
    pages: int | None = None
    page: int | None = None

    @property
    def is_camera(self) -> bool:
        """Whether it is a camera, and not a file."""
        return isinstance(self.source, int)

    @property
    def is_video(self) -> bool:
        """Whether it has frames, as a video file or a camera does."""
        return isinstance(self.source, int) or is_video_name(self.source)


@dataclass(frozen=True, slots=True)
class _Location:
    """An input's absolute path, cut at the folder that was given."""

    folders: tuple[str, ...]
    name: str

    def name_with_folders(self, depth: int) -> str:
        first = max(0, len(self.folders) - depth)
        return "/".join((*self.folders[first:], self.name))


def list_inputs(sources: Sequence[PathLike | int]) -> list[Input]:
    """List the files of each folder, with sub-folders mirrored and a different output stem for each.

    Args:
        sources: Images, videos, folders and cameras' numbers.
    """
    found: dict[str | int, _Location] = {}
    for source in sources:
        if isinstance(source, int) or (str(source).isdecimal() and not os.path.exists(source)):
            found[int(str(source))] = _Location(folders=(), name=f"camera{source}")
            continue
        path = Path(source)
        if path.is_dir():
            folders = _folders_below_root(path)
            for name in _inputs_in(path):
                found[os.path.join(path, name)] = _Location(folders, name)
        elif path.exists():
            found.setdefault(str(path), _Location(_folders_below_root(path.parent), path.name))
        else:
            raise FileError(path, "does not exist. Give an image, a video, a folder of them, or a camera's number.")

    names = _distinct_names(list(found.values()))
    stems = unique_stems(names)
    return [Input(source, name, stem) for source, name, stem in zip(found, names, stems, strict=True)]


def with_stacks(items: Sequence[Input], preprocessing: Preprocessing) -> list[Input]:
    """The same inputs, with the number of pages in each stack.

    Args:
        items: What `list_inputs` gave.
        preprocessing: What the model takes, which decides whether pages are images or bands.
    """
    stems = (item.stem.rpartition("/") for item in items)
    folders_of_numbers = {folder.casefold() for folder, _, stem in stems if FRAME_STEM.fullmatch(stem)}
    marked = []
    for item in items:
        pages = len(pages_to_predict(item.source, preprocessing))
        stem = item.stem
        while pages and stem.casefold() in folders_of_numbers:  # other inputs' results have its pages' names
            stem += "_tif"
        marked.append(replace(item, stem=stem, pages=pages or None))
    return marked


def _folders_below_root(folder: Path) -> tuple[str, ...]:
    return folder.resolve().parts[1:]


def _distinct_names(locations: Sequence[_Location]) -> list[str]:
    """Each name behind as many of its folders as it takes to tell all different inputs apart."""
    different = len(set(locations))
    deepest = max((len(location.folders) for location in locations), default=0)
    for depth in range(deepest + 1):
        names = [location.name_with_folders(depth) for location in locations]
        if len(set(names)) == different:
            break
    return names


def _inputs_in(folder: Path) -> list[str]:
    """The images and videos below a folder, without a dataset's masks and our own earlier results."""
    names = [name for name in list_files(folder) if is_image_name(name) or is_video_name(name)]
    names = without_predictions(folder, names)
    if not names:
        raise FileError(folder, "holds no images or videos. Give a folder that does.")
    if len(names) == 1:  # a mask is known by the image that it belongs to
        return names
    from intarsia.data.label_files import find_masks  # loads every dataset format

    masks = find_masks(folder, names)
    if masks:
        log.info("Skipped %d mask(s) of the dataset in %s: %s.", len(masks), folder, list_some(sorted(masks), 3))
    return [name for name in names if name not in masks]


def is_single_image(source: object) -> bool:
    """Whether a source is one image, and not a folder, a video, a camera or a collection.

    Args:
        source: Anything that a user may pass to `Model.predict`.
    """
    if isinstance(source, str | os.PathLike):
        return not os.path.isdir(source) and not is_video_name(os.fspath(source))
    if isinstance(source, np.ndarray) or is_tensor(source):
        return cast(Array, source).ndim != 4  # four axes are a batch
    return isinstance(source, Image.Image | StackPage)


def single_images(sources: Source | Iterable[Source]) -> Iterator[Any]:
    """Each image of the sources in turn, as a path, an array or a PIL image. Videos are decoded lazily.

    Args:
        sources: An image, a folder, a video, a camera's number, or an iterable of these.
    """
    if is_single_image(sources):
        yield sources
    elif isinstance(sources, str | os.PathLike | int):
        for item in list_inputs([sources]):
            if item.is_video:
                yield from (frame.pixels for frame in open_video(item.source).frames())
            else:
                yield item.source
    elif isinstance(sources, Iterable) and not isinstance(sources, bytes):
        for source in sources:
            # A camera's loop may refill one buffer, while the images before are still being predicted.
            yield from single_images(source if isinstance(sources, Sequence) else snapshot(source))
    else:
        raise IntarsiaError(f"Cannot predict on a {type(sources).__name__}. Give a path, an array or a PIL image.")


def load_source(source: Any, preprocessing: Preprocessing | None = None) -> tuple[Raster, str]:
    """Decode a single image.

    Args:
        source: A path, a stack's page, an array, a tensor or a PIL image.
        preprocessing: What the model takes, which tells how to read an array.

    Returns:
        The upright image, and a name for messages.
    """
    if isinstance(source, Image.Image):
        return raster_of(source, "the PIL image"), "the PIL image"
    if isinstance(source, np.ndarray) or is_tensor(source):
        return _array_raster(source, "the array", preprocessing), "the array"
    if isinstance(source, StackPage):
        return read_raster(source.path, page=source.page), source.path
    count_pages(source)  # refuses a stack that was cut short, whose first page might pass for a single image
    return read_raster(source), os.fspath(source)


def _array_raster(array: Any, name: str, preprocessing: Preprocessing | None) -> Raster:
    """For a model of 8-bit images, floats are turned back into the picture that they were scaled from."""
    raster = raster_of(array, name, bands=preprocessing.bands if preprocessing else None)
    if preprocessing and preprocessing.dtype == "uint8" and raster.pixels.dtype == np.float32:
        return replace(raster, pixels=as_8_bit(raster.pixels, preprocessing.mean, preprocessing.std))
    return raster


def synthetic_image(preprocessing: Preprocessing, shape: tuple[int, int]) -> Array:
    """Blotches and grain in the range of the training images, for when no real image is at hand.

    Args:
        preprocessing: Gives the bands, the pixel type and the range.
        shape: The height and width.
    """
    random = np.random.default_rng(0)
    coarse = random.standard_normal((9, 9, preprocessing.bands), np.float32)
    blotches = resize(coarse, shape)
    grain = 0.2 * random.standard_normal(blotches.shape, np.float32)
    image = (blotches + grain) * preprocessing.std + preprocessing.mean
    if preprocessing.dtype != "float32":
        image = image.clip(0, np.iinfo(preprocessing.dtype).max)
    return image.astype(preprocessing.dtype)
