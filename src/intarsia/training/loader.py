"""Batches of augmented crops, cut from the images that are held in memory."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from intarsia.classes import Array
from intarsia.data.dataset import Dataset
from intarsia.data.sample import Sample
from intarsia.imaging.transforms import resize_mask
from intarsia.inference.preprocess import shrink_to_working_scale, to_model_pixels
from intarsia.storage.card import Preprocessing
from intarsia.training.augment import random_crop
from intarsia.training.batches import Batch, Prefetcher
from intarsia.training.borders import read_borders
from intarsia.training.recipe import ResolvedRecipe
from intarsia.training.sampling import ClassSampler, anchor_of, find_anchors
from intarsia.training.seeds import crop_generator
from intarsia.training.window import SlidingWindow

LEAST_LABELLED_SHARE = 0.25  # of the crops, however many more images a teacher has labelled


@dataclass(frozen=True)
class DecodedPair:
    """An image and its mask in memory, no larger than training needs.

    Args:
        image: The pixels, as (height, width, bands).
        mask: Their classes, as (height, width), or (height, width, 2) with the borders.
        enlargement: The factor from these pixels to working pixels, which is at least 1.
        anchors: For each class in the mask, the x, y of some of its pixels, at which crops can aim.
    """

    image: Array
    mask: Array
    enlargement: float
    anchors: dict[int, Array]


Cache = dict[int, Future[DecodedPair]]  # by the sample's index
Cropper = Callable[[Generator], tuple[Array, Array]]  # gives a random crop and its mask


class ImagePool:
    """Some images to crop, of which a `SlidingWindow` keeps a part in memory.

    Args:
        dataset: The dataset as training sees it.
        samples: Its images.
        recipe: Gives the crops and their augmentation.
        preprocessing: Gives the working scale and the kind of pixels.
        total_steps: The length of the run, or None for a timed run.
        border_reach: What `Plan.border_reach` gives.
        threads: How many images are decoded at once.

    Attributes:
        window: Decides which images are in memory.
    """

    def __init__(
        self,
        dataset: Dataset,
        samples: Sequence[Sample],
        recipe: ResolvedRecipe,
        preprocessing: Preprocessing,
        total_steps: int | None,
        border_reach: int,
        threads: int,
    ) -> None:
        self._samples = samples
        self._recipe = recipe
        self._preprocessing = preprocessing
        self._decode = partial(decode_pair, dataset, preprocessing=preprocessing, border_reach=border_reach)
        self._sampler = ClassSampler(dataset.count_table(samples), recipe.rare_share)
        shapes = [dataset.mask_shapes[sample.name] for sample in samples]
        self.window = SlidingWindow(shapes, recipe, preprocessing, total_steps)
        self._decoders = ThreadPoolExecutor(threads)
        self._cache: Cache = {}

    def close(self) -> None:
        """Stop the threads and free the images."""
        self._decoders.shutdown(cancel_futures=True)
        self._cache.clear()

    def cropper(self, step: int) -> Cropper:
        """The function that makes a step's crops, which any thread may call later.

        Args:
            step: The step.
        """
        window, to_keep = self.window.at(step)
        self._update_cache(to_keep)
        return partial(self._crop, window, self._cache)

    def _update_cache(self, to_keep: Array) -> None:
        """Start to decode the images that are new, and let go of those that have slid out of the window."""
        if len(self._cache) == self.window.size == len(self._samples):  # it holds everything, for good
            return
        cache: Cache = {}  # a new dict, since batches under way still read the old one
        for index in dict.fromkeys(to_keep.tolist()):
            cache[index] = self._cache.get(index) or self._decoders.submit(self._decode, self._samples[index])
        self._cache = cache

    def _crop(self, window: Array, cache: Cache, random: Generator) -> tuple[Array, Array]:
        index, aimed_class = self._sampler.draw(window, random)
        pair = cache[index].result()
        anchor = anchor_of(pair.anchors, aimed_class, random)
        return random_crop(pair.image, pair.mask, pair.enlargement, anchor, self._recipe, self._preprocessing, random)


class Loader(Prefetcher):
    """Makes batches of crops from the labelled images, and from any that a teacher has labelled.

    Args:
        dataset: The dataset as training sees it.
        samples: Its training images.
        recipe: Gives the crops and their augmentation.
        preprocessing: Gives the working scale and the kind of pixels.
        total_steps: The length of the run, or None for a timed run, which calls `keep_pace` instead.
        rank: This process's rank, which decides its share of each batch.
        world_size: The number of ranks.
        pin_memory: Whether batches go in pinned memory, from which a GPU copies faster.
        border_reach: What `Plan.border_reach` gives.
        taught: The images that a teacher has labelled.
    """

    def __init__(
        self,
        dataset: Dataset,
        samples: Sequence[Sample],
        recipe: ResolvedRecipe,
        preprocessing: Preprocessing,
        total_steps: int | None,
        rank: int = 0,
        world_size: int = 1,
        *,
        pin_memory: bool = False,
        border_reach: int = 0,
        taught: Dataset | None = None,
    ) -> None:
        super().__init__(rank, world_size)
        self._seed = recipe.seed
        self._pin_memory = pin_memory
        sources = [(dataset, samples)]
        self._labelled_share = 1.0
        if taught:
            sources.append((taught, taught.samples))
            self._labelled_share = max(LEAST_LABELLED_SHARE, len(samples) / (len(samples) + len(taught.samples)))
            recipe = recipe.model_copy(update={"cache_gb": recipe.cache_gb / len(sources)})
        threads = max(2, self.threads)
        self._pools = [
            ImagePool(*source, recipe, preprocessing, total_steps, border_reach, threads) for source in sources
        ]

    def close(self) -> None:
        """Stop the threads and free the images."""
        super().close()
        for pool in self._pools:
            pool.close()

    def keep_pace(self, done: float) -> None:
        """See `Prefetcher.keep_pace`."""
        for pool in self._pools:
            pool.window.done = done

    def batch_job(self, step: int, size: int) -> Callable[[], Batch]:
        """See `Prefetcher.batch_job`."""
        return partial(self._make_batch, step, size, [pool.cropper(step) for pool in self._pools])

    def _make_batch(self, step: int, size: int, croppers: list[Cropper]) -> Batch:
        crops = []
        targets = []
        first_taught = size
        if len(croppers) > 1:
            first_taught = max(1, min(size - 1, round(self._labelled_share * size)))
        for position in self.positions(size):
            is_taught = position >= first_taught
            crop, target = croppers[is_taught](crop_generator(self._seed, step, position))
            crops.append(crop)
            targets.append(target)
        return Batch(self._stack(crops).permute(0, 3, 1, 2), self._stack(targets))

    def _stack(self, arrays: list[Array]) -> Tensor:
        dtype = torch.from_numpy(arrays[0]).dtype
        batch = torch.empty((len(arrays), *arrays[0].shape), dtype=dtype, pin_memory=self._pin_memory)
        np.stack(arrays, out=batch.numpy())
        return batch


def decode_pair(dataset: Dataset, sample: Sample, preprocessing: Preprocessing, border_reach: int = 0) -> DecodedPair:
    """Read an image and its mask, ready to be cropped.

    Args:
        dataset: The dataset as training sees it.
        sample: The pair to read.
        preprocessing: Gives the working scale and the kind of pixels.
        border_reach: What `Plan.border_reach` gives.
    """
    image, mask = dataset.read(sample)
    # A raster that was too large to enlarge whole is enlarged crop by crop.
    postponed = math.sqrt(math.prod(dataset.mask_shapes[sample.name]) / mask.size)
    scale = preprocessing.scale_for(mask.shape) * postponed
    image = to_model_pixels(image, preprocessing, sample.image)
    image, enlargement = shrink_to_working_scale(image, scale)
    mask = resize_mask(mask, image.shape[:2])
    anchors = find_anchors(mask)
    if border_reach:
        borders = read_borders(dataset, sample, mask, math.ceil(border_reach / enlargement))
        mask = np.dstack([mask, borders])
    return DecodedPair(image, mask, enlargement, anchors)


def classes_of(mask: Array) -> Array:
    """The (height, width) classes of one mask, which may have borders too.

    Args:
        mask: The mask of a `DecodedPair`, or of a crop.
    """
    return np.atleast_3d(mask)[..., 0]
