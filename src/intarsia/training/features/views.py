"""Views of the training images: large augmented crops, of which a frozen backbone sees each only once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from intarsia.classes import Array
from intarsia.data.dataset import Dataset
from intarsia.data.sample import Sample
from intarsia.storage.card import Preprocessing
from intarsia.training.augment import random_crop
from intarsia.training.loader import decode_pair
from intarsia.training.recipe import ResolvedRecipe
from intarsia.training.sampling import ClassSampler, anchor_of
from intarsia.training.seeds import shuffle_generator, view_generator
from intarsia.utils.parallel import thread_map

LARGEST_VIEW = 600_000  # working pixels. Attention's cost grows with their square.
PART_SIDE = 512  # of a view of a larger image
UNCHANGED = {"zoom": (1, 1), "zooms": (), "aspect": 0, "rotation": 0, "flip": False, "turn": False}
UNCHANGED_COLOURS = {"brightness": 0, "saturation": 0, "hue": 0, "blur": 0}


@dataclass(frozen=True)
class View:
    """A training image, or a part of a large one, as the backbone is to see it.

    Args:
        name: The sample's name.
        image: (height, width, bands) pixels at the working scale.
        mask: Their classes, and any borders, at the size at which the loss is taken.
    """

    name: str
    image: Array
    mask: Array


class ViewMaker:
    """Makes views in passes over the images. The first pass shows them as they are, and later ones augment them.

    Args:
        dataset: The dataset as training sees it.
        samples: Its training images.
        recipe: Gives the seed, the views' scale, the crop and the augmentation.
        preprocessing: Gives the working scale and the kind of pixels.
        border_reach: What `Plan.border_reach` gives.
    """

    def __init__(
        self,
        dataset: Dataset,
        samples: Sequence[Sample],
        recipe: ResolvedRecipe,
        preprocessing: Preprocessing,
        border_reach: int,
    ) -> None:
        self._border_reach = border_reach
        self._dataset = dataset
        self._samples = samples
        self._recipe = recipe
        self._preprocessing = replace(preprocessing, scale=min(preprocessing.scale, recipe.view_scale or math.inf))
        self._counts = dataset.count_table(samples)
        self._sampler = ClassSampler(self._counts, recipe.rare_share)
        self._order = self._pass_order()

    def __len__(self) -> int:
        """The number of views in a pass."""
        return len(self._order)

    def views(self, count: int) -> Iterator[View]:
        """The first views, made a few ahead of their use.

        Args:
            count: How many, over all passes.
        """
        return thread_map(self._view, range(count), threads=1)

    def _pass_order(self) -> list[int]:
        """The image of each view in a pass. It serves if cut short: it begins with one image of each class."""
        shuffled = shuffle_generator(self._recipe.seed, 0).permutation(len(self._samples))
        firsts = shuffled[(self._counts[shuffled] > 0).argmax(axis=0)]
        order = list(dict.fromkeys([*firsts.tolist(), *shuffled.tolist()]))
        parts = {index: self._count_parts(index) for index in order}
        return [index for part in range(max(parts.values())) for index in order if part < parts[index]]

    def _count_parts(self, index: int) -> int:
        """How many views it takes to cover an image once."""
        return max(1, round(math.prod(self._working_shape(index)) / math.prod(self._view_shape(index))))

    def _working_shape(self, index: int) -> tuple[int, int]:
        shape = self._dataset.mask_shapes[self._samples[index].name]
        return self._preprocessing.input_shape(shape, self._preprocessing.scale_for(shape))

    def _view_shape(self, index: int) -> tuple[int, int]:
        """The whole image if the backbone can take it, and never less than a crop."""
        shape = np.array(self._working_shape(index))
        if shape.prod() > LARGEST_VIEW:
            shape = np.minimum(shape, PART_SIDE)
        height, width = np.maximum(shape, max(self._recipe.crop)).tolist()
        return self._preprocessing.input_shape((height, width), scale=1)

    def _view(self, number: int) -> View:
        pass_number, position = divmod(number, len(self))
        index = self._order[position]
        sample = self._samples[index]
        random = view_generator(self._recipe.seed, number)
        pair = decode_pair(self._dataset, sample, self._preprocessing, self._border_reach)

        # A view is turned after it is cut, so that an oblong image still fits in it.
        changes = {"turn": False} if pass_number else UNCHANGED | UNCHANGED_COLOURS
        recipe = self._recipe.model_copy(update={"crop": self._view_shape(index), **changes})
        _, aimed_class = self._sampler.draw(np.array([index]), random)
        anchor = anchor_of(pair.anchors, aimed_class, random)
        image, mask = random_crop(pair.image, pair.mask, pair.enlargement, anchor, recipe, self._preprocessing, random)
        turns = int(random.integers(4)) if pass_number and self._recipe.turn else 0
        return View(sample.name, np.rot90(image, turns), np.ascontiguousarray(np.rot90(mask, turns)))
