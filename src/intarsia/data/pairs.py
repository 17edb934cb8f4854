"""Data that a program holds: a sequence of (image, mask) pairs, or a torch `Dataset` of them.

Each pair is asked for once, and is then kept in a temporary file. So every pass over the data sees the same pixels, any
thread may read them, and they need not fit in memory.
"""

import os
import random
import sys
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from intarsia.classes import Array
from intarsia.data.sample import SPLIT_WORDS, SPLITS, Sample
from intarsia.errors import FileError, IntarsiaError, unknown
from intarsia.imaging.arrays import SCALINGS, Scaling, as_8_bit, raster_of, raw_mask_of
from intarsia.imaging.masks import RawMask
from intarsia.imaging.raster import Raster
from intarsia.imaging.write import plain_tiff_bytes
from intarsia.utils.console import log, track

ROOT = Path("<pairs>")  # stands for the dataset's folder in messages
MOST_PAIRS = 1_000_000  # so that an endless stream is refused
PAIRS_ASKED_TWICE = 8  # to notice a random transform
ITEM_KEYS = (("image", "mask"), ("image", "label"), ("pixel_values", "labels"))


class Indexed(Protocol):
    """What a torch `Dataset` offers."""

    def __getitem__(self, index: int, /) -> Any:
        """An (image, mask) pair."""


GivenPairs = Iterable[Any] | Indexed | Mapping[str, Iterable[Any] | Indexed]


@dataclass(frozen=True, slots=True, kw_only=True)
class PairSample(Sample):
    """A sample that has no files. Its paths only name it.

    Args:
        pixels: Reads its image.
        size: The image's height and width.
        checksum: That of its image and its mask.
    """

    pixels: Callable[[], Array]
    size: tuple[int, int]
    checksum: int

    def image_shape(self) -> tuple[int, int]:
        """See `Sample.image_shape`."""
        return self.size

    def read_raster(self) -> Raster:
        """See `Sample.read_raster`."""
        return Raster.of(self.pixels())


class Pairs:
    """A lasting copy of a program's pairs.

    Args:
        given: The pairs, or a dictionary of them by split.
        dtype: The pixel type of the model that they are for. Without one, floats that were scaled from 8-bit images
            are turned back into those, so that a model trained on them predicts on image files too.

    Attributes:
        samples: One for each pair, named by its split and its index, as in "val/3".
        scalings: Those that all of the images may have come from, if they were given as floats.
    """

    def __init__(self, given: GivenPairs, dtype: str | None = None) -> None:
        self.samples: list[Sample] = []
        self.scalings = [] if dtype == "float32" else list(SCALINGS)
        self._wants_8_bits = dtype == "uint8"
        self._has_floats = False
        self._lock = threading.Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        with _seeded():
            for split, items in _by_split(given).items():
                self._add_all(items, split)
        if not self._has_floats:
            self.scalings = []

    def _add_all(self, items: Any, split: str | None) -> None:
        prefix = f"{split}/" if split else ""
        first = len(self.samples)
        total = len(items) if isinstance(items, Sized) else None
        is_indexed = total is not None and hasattr(items, "__getitem__") and not _is_stream(items)
        each = (items[index] for index in range(total or 0)) if is_indexed else items
        for index, item in enumerate(track(each, "Reading pairs", total)):
            if index == MOST_PAIRS:
                raise FileError(ROOT, f"are more than {MOST_PAIRS:,}, which is the limit.")
            self._add(item, f"{prefix}{index}", split)
        added = self.samples[first:]
        if not added:
            raise FileError(ROOT / prefix, "holds no (image, mask) pairs.")
        if is_indexed and not isinstance(items, list | tuple) and _is_random(items, added):
            log.warning(
                "The dataset's pairs change each time that they are read, and only one draw of each is used. "
                "Leave out its random transforms: training crops and augments by itself, and scores need whole images."
            )

    def _add(self, item: Any, name: str, split: str | None) -> None:
        image, mask = _unpack(item, name)
        checksum = _checksum(image, mask)
        scaling = None
        if image.dtype == np.float32:
            self._has_floats = True
            self.scalings = [each for each in self.scalings if each.undo(image) is not None]
            scaling = self.scalings[0] if self.scalings else None
        kept = scaling.undo(image) if scaling else None  # a quarter of the size
        read_image = partial(self._image, self._keep(image if kept is None else kept), scaling)
        read_values = self._keep(mask.values)
        blank = replace(mask, values=np.empty(0), see_through=None)
        sample = PairSample(
            name=name,
            image=ROOT / "images" / name,
            annotation=ROOT / "masks" / name,
            split=split,
            given_split=split,
            draw=lambda: replace(blank, values=read_values()),
            embedded=lambda: plain_tiff_bytes(read_image()),
            pixels=read_image,
            size=image.shape[:2],
            checksum=checksum,
        )
        self.samples.append(sample)

    def _image(self, read: Callable[[], Array], kept_with: Scaling | None) -> Array:
        """One image. Whether it is 8-bit was not settled until all of them had been seen."""
        image = read()
        scaling = self.scalings[0] if self.scalings else None
        if kept_with and kept_with != scaling:
            image = kept_with.apply(image)
        if image.dtype == np.float32 and (scaling or self._wants_8_bits):
            pixels = as_8_bit(image, self.scalings)
            return image if pixels is None else pixels
        return image

    def _keep(self, values: Array) -> Callable[[], Array]:
        """Write an array to the file, and give the function that reads it back."""
        try:
            start = self._file.seek(0, os.SEEK_END)
            self._file.write(np.ascontiguousarray(values).data)
            self._file.flush()
        except OSError as error:
            cause = f"cannot hold a copy of the pairs: {error.strerror}. Set TMPDIR to a folder with more room."
            raise FileError(tempfile.gettempdir(), cause) from None
        return partial(self._read, start, values.shape, values.dtype)

    def _read(self, start: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        values = np.empty(shape, dtype)
        with self._lock:
            self._file.seek(start)
            self._file.readinto(values.data)
        return values


def _by_split(given: Any) -> dict[str | None, Any]:
    parts: dict[str | None, Any] = {}
    for word, items in given.items() if isinstance(given, Mapping) else [(None, given)]:
        if word is not None and word not in SPLIT_WORDS:
            raise unknown("split", word, SPLITS)
        if hasattr(items, "batch_sampler"):
            raise IntarsiaError("A DataLoader gives batches. Give its `dataset` instead.")
        if isinstance(items, str | bytes) or not (isinstance(items, Iterable) or hasattr(items, "__getitem__")):
            cause = "Give a folder, a sequence of (image, mask) pairs, or a torch Dataset of them."
            raise IntarsiaError(f"The data cannot be a {type(items).__name__}. {cause}")
        split = SPLIT_WORDS[word] if word else None
        if split in parts:
            raise IntarsiaError(f"The data names the {split} split twice.")
        parts[split] = items
    if not parts:
        raise FileError(ROOT, "holds no (image, mask) pairs.")
    return parts


def _is_stream(items: object) -> bool:
    """An `IterableDataset` inherits a `__getitem__` that only raises."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(items, torch.utils.data.IterableDataset)


def _unpack(item: Any, name: str) -> tuple[Array, RawMask]:
    """An item's (H, W, bands) pixels and its mask."""
    if isinstance(item, Mapping):
        item = next(((item[image], item[mask]) for image, mask in ITEM_KEYS if image in item and mask in item), None)
    if not isinstance(item, tuple | list) or len(item) != 2:
        cause = 'is not an (image, mask) pair, or a dictionary with "image" and "mask". Two lists are joined by `zip`.'
        raise FileError(ROOT / name, cause)
    mask = raw_mask_of(item[1], str(ROOT / "masks" / name))
    size = mask.values.shape
    raster = raster_of(item[0], str(ROOT / "images" / name), size=size)
    if raster.pixels.shape[:2] != size:
        cause = f"has an image of the shape {raster.pixels.shape}, and a mask of {size}. Give both at one size."
        raise FileError(ROOT / name, cause)
    if raster.no_data is not None:
        mask = replace(mask, values=np.where(raster.no_data, np.int8(-1), mask.values))
    return raster.pixels, mask


def _checksum(image: Array, mask: RawMask) -> int:
    return zlib.crc32(np.ascontiguousarray(mask.values).data, zlib.crc32(np.ascontiguousarray(image).data))


def _is_random(items: Any, samples: list[Any]) -> bool:
    indices = [number % len(samples) for number in range(PAIRS_ASKED_TWICE)]
    return any(_checksum(*_unpack(items[index], samples[index].name)) != samples[index].checksum for index in indices)


@contextmanager
def _seeded() -> Iterator[None]:
    """Make random transforms draw the same each time, so that a run can resume. The program's generators are kept."""
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        random.seed(0)
        np.random.seed(0)
        if torch := sys.modules.get("torch"):
            restore.enter_context(torch.random.fork_rng([]))
            torch.default_generator.manual_seed(0)
        yield
