"""The target from which a network learns where objects touch.

Only contacts are marked, and not whole outlines. A thin object would be all outline and fall to pieces, whereas data in
which nothing touches teaches no borders, and so splits nothing.
"""

import math
from collections.abc import Sequence

import numpy as np

from intarsia.classes import VOID, Array
from intarsia.data.dataset import Dataset
from intarsia.data.sample import Sample
from intarsia.imaging.contacts import near_two_objects
from intarsia.imaging.transforms import resize_mask
from intarsia.utils.parallel import thread_map
from intarsia.utils.sequences import spaced_subset

LEAST_REACH = 2  # working pixels
IMAGES_EXAMINED = 32


def border_reach(stride: int) -> int:
    """How far a border reaches to each side of a contact, in working pixels.

    The border is then one and a half logits wide or more, so that it has no gaps wherever it falls on their grid.

    Args:
        stride: Input pixels for each logit, along one side.
    """
    return max(LEAST_REACH, math.ceil(0.75 * stride))


def border_target(objects: Array, mask: Array, reach: int) -> Array:
    """An (H, W) uint8 image that is 1 where objects touch or nearly touch, 0 elsewhere, and VOID where the mask is.

    A narrow gap between two objects is marked too, since a predicted mask often bridges it.

    Args:
        objects: (H, W) numbers of objects, with 0 for none, as `Dataset.read_objects` gives them.
        mask: The (H, W) class indices of the same pixels.
        reach: What `border_reach` gives, in these pixels.
    """
    target = near_two_objects(objects, reach).astype(np.uint8)
    target[mask == VOID] = VOID
    return target


def read_borders(dataset: Dataset, sample: Sample, mask: Array, reach: int) -> Array:
    """A sample's `border_target`, which is all VOID where its labels do not tell objects apart, as a teacher's do not.

    Args:
        dataset: The dataset.
        sample: One of its samples.
        mask: The sample's classes, at the size that the target is to have.
        reach: What `border_reach` gives, in the mask's pixels.
    """
    if sample.draw_objects is None and not sample.is_blank:
        return np.full_like(mask, VOID)
    return border_target(resize_mask(dataset.read_objects(sample), mask.shape), mask, reach)


def has_touching_objects(dataset: Dataset, samples: Sequence[Sample]) -> bool:
    """Whether the labels tell objects apart, and show two of one class that touch or nearly touch.

    Args:
        dataset: The dataset as it is stored.
        samples: Its training images, of which only some are examined.
    """

    def shows_contact(sample: Sample) -> bool:
        objects = dataset.read_objects(sample)
        classes = np.where(objects > 0, dataset.read_mask(sample, objects.shape) + 1, 0)
        return bool((near_two_objects(objects, LEAST_REACH) & ~near_two_objects(classes, LEAST_REACH)).any())

    with_objects = [sample for sample in samples if sample.draw_objects]
    return dataset.has_own_objects and any(thread_map(shows_contact, spaced_subset(with_objects, IMAGES_EXAMINED)))
