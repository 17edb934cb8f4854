"""A teacher labels the unlabelled images."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from intarsia.classes import VOID, Array
from intarsia.imaging.read import read_raster
from intarsia.imaging.transforms import resize_mask, scaled_shape
from intarsia.imaging.write import png_bytes
from intarsia.inference.contested import CERTAIN
from intarsia.inference.prediction import Prediction
from intarsia.inference.predictor import Model, PredictOptions
from intarsia.inference.scale import LazyImage
from intarsia.training.features.views import LARGEST_VIEW
from intarsia.training.few_labels.taught import TaughtImage, cut_window, file_checksum
from intarsia.training.few_labels.unlabelled import Candidate
from intarsia.training.plan import Plan
from intarsia.training.seeds import view_generator
from intarsia.utils.console import track
from intarsia.utils.parallel import thread_map

MOST_WINDOWS = 8  # of one large image, which training must decode whole for each
LEAST_CONFIDENCE = 0.7  # of a pixel that is taught


@dataclass(frozen=True)
class Lesson:
    """A teacher's mask, until the run folder can take it.

    Args:
        image: What it is the mask of.
        digest: That image's `image_digest`.
        png: The content of the mask's file.
    """

    image: TaughtImage
    digest: str
    png: bytes


def label_images(teacher: Model, candidates: Sequence[Candidate], plan: Plan, seconds: float) -> list[Lesson]:
    """Label images in turn, until they end or the time is up.

    Args:
        teacher: The model that labels.
        candidates: The images.
        plan: That of the run which is to learn from them.
        seconds: The most time to spend.
    """
    deadline = time.monotonic() + seconds
    chooser = teacher.scale_chooser(PredictOptions())
    checksum_of = cache(file_checksum)  # the pages of a stack share one file
    previews = [LazyImage(each.image.image, each.shape, each.image.read_image) for each in candidates]

    def label(number: int) -> list[Lesson]:
        if number and time.monotonic() > deadline:
            return []
        candidate = candidates[number]
        scale = chooser.scale_of(previews[number])
        return _label_image(teacher, candidate, scale, checksum_of(candidate.image.image), plan, number)

    # Several images decide the scale of a common size. Each rare size is judged only if its turn comes.
    sizes = Counter(preview.shape for preview in previews)
    chooser.examine(preview for preview in previews if sizes[preview.shape] > 1)
    lessons = track(thread_map(label, range(len(candidates))), "Labelling", len(candidates))
    return [lesson for of_one_image in lessons for lesson in of_one_image]


def _label_image(
    teacher: Model, candidate: Candidate, scale: float, checksum: int, plan: Plan, number: int
) -> list[Lesson]:
    source = candidate.image
    raster = read_raster(source.image, page=source.page)
    root = plan.dataset.root.absolute()
    file = source.image.absolute()
    describe = partial(
        TaughtImage,
        file=str(file.relative_to(root) if file.is_relative_to(root) else file),
        page=source.page,
        scale=scale,
        checksum=checksum,
    )
    lessons = []
    largest_area = LARGEST_VIEW / (scale * teacher.card.preprocessing.scale) ** 2
    for window in _windows(candidate.shape, largest_area, view_generator(plan.recipe.seed, number)):
        no_data = None if raster.no_data is None else cut_window(raster.no_data, window)
        pixels = cut_window(raster.pixels, window)
        options = PredictOptions(scale=scale)
        mask = confident_mask(
            teacher.segment(pixels, file, options, shared=True, no_data=no_data, keep_confidence=True)
        )
        mask = resize_mask(mask, scaled_shape(mask.shape, min(1, scale * plan.recipe.scale)))
        lessons.append(Lesson(describe(window=window), candidate.digest, png_bytes(mask, plan.card.classes.palette())))
    return lessons


def confident_mask(prediction: Prediction) -> Array:
    """A mask that is void where the teacher is in doubt, since most of its errors lie there.

    The surer half of the pixels is always kept, because with many classes no probability may be high.

    Args:
        prediction: The teacher's, with its confidence kept.
    """
    confidence = np.asarray(prediction.confidence)
    least = min(LEAST_CONFIDENCE * CERTAIN, np.median(confidence))
    return np.where(confidence < least, np.uint8(VOID), prediction.mask)


def _windows(shape: tuple[int, int], largest_area: float, random: np.random.Generator) -> list[list[int]]:
    """The whole image or, where that would take the teacher too long, some parts of it at random."""
    area = math.prod(shape)
    if area <= 2 * largest_area:
        return [[0, 0, *shape]]
    height, width = (min(side, math.ceil(math.sqrt(largest_area))) for side in shape)
    count = min(MOST_WINDOWS, round(area / (height * width)))
    tops = random.integers(shape[0] - height + 1, size=count).tolist()
    lefts = random.integers(shape[1] - width + 1, size=count).tolist()
    return [[top, left, height, width] for top, left in zip(tops, lefts, strict=True)]
