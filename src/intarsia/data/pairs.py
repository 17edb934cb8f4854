"""Data that a program holds: a sequence of (image, mask) pairs, or a torch `Dataset` of them.

Each pair is asked for once, and is then kept in a temporary file. So every pass over the data sees the same pixels, any
thread may read them, and they need not fit in memory.
"""

import random
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from intarsia.classes import Array
from intarsia.data.sample import SPLIT_WORDS, SPLITS, Sample
from intarsia.errors import FileError, IntarsiaError, unknown
from intarsia.imaging.arrays import holds_floats, kept_mask, raster_of, raw_mask_of
from intarsia.imaging.masks import RawMask
from intarsia.imaging.raster import Raster
from intarsia.imaging.scalings import SCALINGS, KeptImage, Scaling, fitting_scalings
from intarsia.imaging.write import plain_tiff_bytes
from intarsia.utils.array_file import ArrayFile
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

    If all of their floats were scaled from 8-bit images in one way, they are read as those images, so that a model
    trained on them predicts on image files too.

    Args:
        given: The pairs, or a dictionary of them by split.

    Attributes:
        samples: One for each pair, named by its split and its index, as in "val/3".
        has_floats: Whether any image was given as floats.
        scaling: That one way, if there is one.
    """

    def __init__(self, given: GivenPairs) -> None:
        self.samples: list[Sample] = []
        self.has_floats = False
        self._file = ArrayFile()
        self._images: list[KeptImage] = []
        self._scalings: dict[str | None, set[Scaling]] = {}  # those that fit all floats so far, for each split
        with _seeded():
            for split, items in _by_split(given).items():
                self._add_all(items, split)
        self.scaling = _common_scaling(self._scalings)
        self._read_with(partial(KeptImage.unscaled, scaling=self.scaling))

    def for_model(self, dtype: str, mean: Sequence[float], std: Sequence[float]) -> Self:
        """The same pairs, with their floats as a trained model takes them.

        Args:
            dtype: The model's pixel type.
            mean: What it subtracts from each band.
            std: What it then divides by.
        """
        suited = copy(self)
        if dtype == "float32" and self.scaling:
            suited._read_with(KeptImage.as_given)
        elif dtype == "uint8" and not self.scaling:
            suited._read_with(partial(KeptImage.for_8_bit_model, mean=mean, std=std))
        return suited

    def _read_with(self, convert: Callable[[KeptImage], Array]) -> None:
        """Settle what the samples' pixels are."""

        def with_pixels(sample: Any, read: Callable[[], Array]) -> Sample:
            return replace(sample, pixels=read, embedded=lambda: plain_tiff_bytes(read()))

        readers = [partial(convert, image) for image in self._images]
        self.samples = list(map(with_pixels, self.samples, readers, strict=False))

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
        self.has_floats |= holds_floats(_parts(item, name)[0])
        image, mask = _unpack(item, name)
        self._images.append(self._keep(image, split))
        sample = PairSample(
            name=name,
            image=ROOT / "images" / name,
            annotation=ROOT / "masks" / name,
            split=split,
            given_split=split,
            draw=kept_mask(mask, self._file),
            pixels=self._images[-1].as_given,
            size=image.shape[:2],
            checksum=_checksum(image, mask),
        )
        self.samples.append(sample)

    def _keep(self, image: Array, split: str | None) -> KeptImage:
        if image.dtype == np.float32:
            fitting = fitting_scalings(image)
            self._scalings.setdefault(split, set(SCALINGS)).intersection_update(fitting)
            if fitting:
                likeliest = next(iter(fitting))
                return KeptImage(self._file.keep(fitting[likeliest]), likeliest)
        return KeptImage(self._file.keep(image), scaling=None)


def _common_scaling(by_split: Mapping[str | None, set[Scaling]]) -> Scaling | None:
    """The likeliest of those that fit every split. Splits that were clearly scaled in different ways are a mistake."""
    if not by_split or not all(by_split.values()):
        return None
    common = set.intersection(*by_split.values())
    if not common:
        ways = [f"{split} is {min(fitting, key=SCALINGS.index)}" for split, fitting in by_split.items()]
        raise FileError(ROOT, f"are normalised in different ways: {', and '.join(ways)}. Give all splits the same.")
    return min(common, key=SCALINGS.index)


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


def _parts(item: Any, name: str) -> Sequence[Any]:
    """An item's image and its mask, as they were given."""
    if isinstance(item, Mapping):
        item = next(((item[image], item[mask]) for image, mask in ITEM_KEYS if image in item and mask in item), None)
    if not isinstance(item, tuple | list) or len(item) != 2:
        cause = 'is not an (image, mask) pair, or a dictionary with "image" and "mask". Two lists are joined by `zip`.'
        raise FileError(ROOT / name, cause)
    return item


def _unpack(item: Any, name: str) -> tuple[Array, RawMask]:
    """An item's (H, W, bands) pixels and its mask."""
    given_image, given_mask = _parts(item, name)
    mask = raw_mask_of(given_mask, str(ROOT / "masks" / name))
    size = mask.values.shape
    raster = raster_of(given_image, str(ROOT / "images" / name), size=size)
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
