"""Finding the unlabelled images that a model may be taught from: none that is held out, nor a near-copy of one."""

import math
import posixpath
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from intarsia.classes import Array
from intarsia.data.digests import image_digest
from intarsia.data.duplicates import LIKENESS, duplicate_groups, fingerprint
from intarsia.data.naming import FolderSplits
from intarsia.data.sample import Sample, UnlabelledImage
from intarsia.errors import FileError, list_some
from intarsia.imaging.read import read_raster
from intarsia.inference.inputs import list_inputs, with_stacks
from intarsia.inference.preprocess import to_model_pixels
from intarsia.training.plan import Plan
from intarsia.training.seeds import shuffle_generator
from intarsia.utils.console import log, track
from intarsia.utils.parallel import or_error, thread_map
from intarsia.utils.sequences import spaced_subset

HELD_OUT = ("val", "test")
MOST_IMAGES = 20_000  # that one run is taught from
# Where most of the training images look like held-out ones too, the camera is fixed, and looking alike means nothing.
FIXED_CAMERA_SHARE = 0.5
TRAINING_IMAGES_COMPARED = 30

Image = Sample | UnlabelledImage


@dataclass(frozen=True)
class Candidate:
    """An unlabelled image that has been read once.

    Args:
        image: Where it is.
        shape: Its height and width.
        digest: Its `image_digest`.
        thumbnail: Its `fingerprint`.
    """

    image: UnlabelledImage
    shape: tuple[int, int]
    digest: str
    thumbnail: Array


def list_unlabelled(plan: Plan) -> list[UnlabelledImage]:
    """The dataset's images without labels and those of `--unlabelled`, held out or not. None of them is read.

    Where the labels are only strokes, the training images count too, since most of their pixels have none.

    Args:
        plan: Gives the dataset and the recipe.
    """
    images = list(plan.dataset.unlabelled)
    if plan.recipe.unlabelled:
        images += _images_in(Path(plan.recipe.unlabelled), plan)
    if plan.recipe.smoothness:
        with_files = [sample for sample in plan.train if not sample.embedded]
        images += [UnlabelledImage(sample.name, sample.image, page=sample.page) for sample in with_files]
    return images


def _images_in(folder: Path, plan: Plan) -> list[UnlabelledImage]:
    items = [item for item in list_inputs([folder]) if not item.is_video]
    if not items:
        raise FileError(folder, "holds only videos. Save some of their frames as images.")
    splits = FolderSplits({posixpath.dirname(item.name) for item in items}, shared_depth=0)
    images = []
    for item in with_stacks(items, plan.card.preprocessing):
        split = splits.split_of(posixpath.dirname(item.name))
        pages = range(item.pages) if item.pages else [None]
        images += [UnlabelledImage(item.name, Path(str(item.source)), split, page) for page in pages]
    return images


def choose_candidates(plan: Plan, most: float, seconds: float, guarding_seconds: float) -> tuple[list[Candidate], int]:
    """Read a random selection of the unlabelled images, and keep those that may be taught from.

    Args:
        plan: Gives the images and the seed.
        most: The most images to read.
        seconds: The most time to spend on them.
        guarding_seconds: The most time to spend on reading the held-out images, to which they are compared.

    Returns:
        The images in a random order, and how many were left out because they are held out or look like one that is.

    Raises:
        TimeoutError: The held-out images take longer than that, so no image is known to be allowed.
    """
    images = list_unlabelled(plan)
    held_out: list[Image] = [image for image in images if image.split in HELD_OUT]
    free = [image for image in images if image.split not in HELD_OUT]
    order = shuffle_generator(plan.recipe.seed, 0).permutation(len(free))[: int(min(most, MOST_IMAGES))]
    candidates = _examine(plan, [free[index] for index in order], deadline=time.monotonic() + seconds)
    num_left_out = len(held_out)

    held_out += [*plan.val, *(sample for sample in plan.dataset.samples if sample.split in HELD_OUT)]
    guarded = _thumbnails(held_out, deadline=time.monotonic() + guarding_seconds)
    is_near = _is_near_any(candidates, guarded, plan.train)
    validated_on = plan.card.provenance.validated_on  # by a model that this one starts from, too
    allowed = [
        candidate
        for candidate, near in zip(candidates, is_near, strict=True)
        if not near and candidate.digest not in validated_on
    ]
    distinct = {candidate.digest: candidate for candidate in allowed}
    return list(distinct.values()), num_left_out + len(candidates) - len(allowed)


def _examine(plan: Plan, images: Sequence[UnlabelledImage], deadline: float) -> list[Candidate]:
    def examine(image: UnlabelledImage) -> Candidate:
        raster = read_raster(image.image, page=image.page)
        to_model_pixels(raster.pixels, plan.card.preprocessing, image.image)  # refuses another kind of image
        return Candidate(image, raster.pixels.shape[:2], image_digest(raster.digested), fingerprint(raster.pixels))

    candidates = []
    faults = []
    for result in track(thread_map(or_error(examine), images), "Reading unlabelled images", len(images)):
        if isinstance(result, FileError):
            faults.append(str(result))
        else:
            candidates.append(result)
        if candidates and time.monotonic() > deadline:
            break
    if faults:
        log.warning("%d unlabelled image(s) cannot be used: %s", len(faults), list_some(faults, 2))
    return candidates


def _is_near_any(candidates: Sequence[Candidate], guarded: list[Array], train: Sequence[Sample]) -> Array:
    """For each candidate, whether it is a copy of a held-out image or, like a neighbouring frame, very like one."""
    if not guarded or not candidates:
        return np.zeros(len(candidates), bool)

    def is_grouped_with_guarded(thumbnails: list[Array], likeness: float | None) -> Array:
        groups = duplicate_groups(np.stack([*guarded, *thumbnails]), likeness)
        return groups[len(guarded) :] < len(guarded)  # a group goes by its first image

    thumbnails = [candidate.thumbnail for candidate in candidates]
    is_copy = is_grouped_with_guarded(thumbnails, likeness=None)
    train_thumbnails = _thumbnails(spaced_subset(train, TRAINING_IMAGES_COMPARED))
    if is_grouped_with_guarded(train_thumbnails, LIKENESS).mean() > FIXED_CAMERA_SHARE:
        return is_copy
    return is_copy | is_grouped_with_guarded(thumbnails, LIKENESS)


def _thumbnails(images: Sequence[Image], deadline: float = math.inf) -> list[Array]:
    """The `fingerprint` of each distinct image that can be read."""
    distinct = {(image.image, image.name, image.page): image for image in images}.values()
    thumbnails = []
    for result in thread_map(or_error(lambda image: fingerprint(image.read_image())), distinct):
        if time.monotonic() > deadline:
            raise TimeoutError
        if not isinstance(result, FileError):
            thumbnails.append(result)
    return thumbnails
