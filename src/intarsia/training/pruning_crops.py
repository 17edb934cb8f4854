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
SIDE = 256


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

    def crop(number: int) -> Array:
        random = np.random.default_rng(number)
        sample = samples[random.choice(np.flatnonzero(presence[:, turns[number]]))]
        image, mask = dataset.read(sample)
        pixels = to_model_pixels(image, preprocessing, sample.image)
        shape = preprocessing.input_shape(pixels.shape, preprocessing.scale_for(pixels.shape))

        places = np.flatnonzero(mask == turns[number])  # resizing may have lost a tiny object
        place = np.unravel_index(random.choice(places) if len(places) else 0, mask.shape)
        centre = np.multiply(place, shape) // mask.shape
        top, left = np.clip(centre - SIDE // 2, 0, np.maximum(0, np.subtract(shape, SIDE)))
        return NetworkInput(pixels, shape).shrunk().window(top, left, (SIDE, SIDE))

    crops = np.stack(list(thread_map(crop, range(CROPS))), dtype=np.float32)
    normalised = (crops - np.float32(preprocessing.mean)) / np.float32(preprocessing.std)
    return torch.from_numpy(normalised).permute(0, 3, 1, 2)
