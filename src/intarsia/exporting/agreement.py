"""The check that a file gives the masks of the model that it was made from."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from intarsia.classes import Array
from intarsia.data.dataset import Dataset
from intarsia.errors import FileError
from intarsia.inference.inputs import synthetic_image
from intarsia.inference.predictor import Model, PredictOptions
from intarsia.inference.preprocess import to_model_pixels
from intarsia.storage.card import Card
from intarsia.utils.sequences import spaced_subset

LEAST_AGREEMENT = 0.999  # rounding decides a few pixels where two classes tie
IMAGES_COMPARED = 8
SYNTHETIC_SHAPES = ((97, 131), (256, 192), (360, 480))

Segmenter = Callable[[Array], Array]  # from an image to its mask


def images_to_compare(card: Card, dataset: Dataset | None) -> Iterator[Array]:
    """A few images with the model's bands and pixel type.

    Args:
        card: The model's description.
        dataset: Where to take them from. Without one, they are synthetic.
    """
    if dataset:
        samples = spaced_subset(dataset.samples, IMAGES_COMPARED)
        return (to_model_pixels(sample.read_image(), card.preprocessing, sample.image) for sample in samples)
    return (synthetic_image(card.preprocessing, shape) for shape in SYNTHETIC_SHAPES)


def masks_of(model: Model) -> Segmenter:
    """What `predict` does by default.

    Args:
        model: The model that predicts.
    """
    return lambda image: model.segment(image, "an image of --data", PredictOptions()).mask


def require_agreement(out: Path, whose: str, expected: Segmenter, found: Segmenter, images: Iterable[Array]) -> float:
    """The share of pixels that get the expected class, with an error if it is too low.

    Args:
        out: The file that is to be written.
        whose: Whose the expected masks are, for the error.
        expected: Gives the right masks.
        found: Gives the file's masks.
        images: What to compare them on.
    """
    same = 0
    total = 0
    for image in images:
        is_same = expected(image) == found(image)
        same += int(is_same.sum())
        total += is_same.size
    agreement = same / total
    if agreement < LEAST_AGREEMENT:
        raise FileError(out, f"was not written: its masks agree with {whose} on only {agreement:.2%} of the pixels.")
    return agreement
