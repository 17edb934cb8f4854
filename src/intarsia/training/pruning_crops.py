"""The crops of the training images by which a backbone is pruned."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from intarsia.classes import Array
from intarsia.data.dataset import Dataset
from intarsia.data.sample import Sample
from intarsia.inference.preprocess import NetworkInput, to_model_pixels
from intarsia.storage.card import Preprocessing
from intarsia.utils.parallel import thread_map
from intarsia.utils.sequences import spaced_subset

CROPS = 24
SIDE = 256  # unless every image is smaller


def pruning_crops(dataset: Dataset, samples: Sequence[Sample], preprocessing: Preprocessing) -> Tensor:
    """Normalised crops at the working scale, (N, bands, H, W). Each lies on a label, and every class gets its turn.

    Args:
        dataset: The dataset as training sees it.
        samples: Its training images.
        preprocessing: What the network takes.
    """
    presence = dataset.count_table(samples) > 0
    classes = np.flatnonzero(presence.any(axis=0)).tolist()
    turns = spaced_subset(classes * math.ceil(CROPS / len(classes)), CROPS)

    def working_shape(shape: tuple[int, ...]) -> tuple[int, int]:
        return preprocessing.input_shape(shape, preprocessing.scale_for(shape))

    shapes = {dataset.mask_shapes[sample.name] for sample in samples}
    side = min(SIDE, max(max(working_shape(shape)) for shape in shapes))

    def crop(number: int) -> Array:
        random = np.random.default_rng(number)
        sample = samples[int(random.choice(np.flatnonzero(presence[:, turns[number]])))]
        image, mask = dataset.read(sample)
        pixels = to_model_pixels(image, preprocessing, sample.image)
        shape = working_shape(pixels.shape)

        place = _random_place(mask == turns[number], random)
        centre = np.multiply(place, shape) // mask.shape
        top, left = np.clip(centre - side // 2, 0, np.maximum(0, np.subtract(shape, side)))
        return NetworkInput(pixels, shape).shrunk().window(top, left, (side, side))

    crops = np.stack(list(thread_map(crop, range(CROPS))), dtype=np.float32)
    normalised = (crops - np.array(preprocessing.mean, np.float32)) / np.array(preprocessing.std, np.float32)
    return torch.from_numpy(normalised).permute(0, 3, 1, 2)


def _random_place(is_of_class: Array, random: np.random.Generator) -> tuple[int, int]:
    """The row and column of a pixel of a class. Counting by rows spares listing every pixel of a large mask."""
    row_ends = np.count_nonzero(is_of_class, axis=1).cumsum()
    if not row_ends[-1]:  # resizing may have lost a tiny object
        return 0, 0
    number = random.integers(row_ends[-1])
    row = int(np.searchsorted(row_ends, number, side="right"))
    columns = np.flatnonzero(is_of_class[row])
    row_start = row_ends[row] - len(columns)
    return row, int(columns[number - row_start])
