"""A plan: everything that is settled before the first step. `planning` makes a new one, and `resuming` restores one."""

import json
import math
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from intarsia.classes import Array
from intarsia.data.dataset import CHUNK, Dataset
from intarsia.data.pairs import PairSample
from intarsia.data.sample import Sample
from intarsia.models.base import EncodingNetwork, NormalisedNetwork
from intarsia.storage.card import Card
from intarsia.storage.migrations import FORMAT_VERSION
from intarsia.training.borders import border_reach
from intarsia.training.few_labels.findings import Estimate, Findings
from intarsia.training.few_labels.taught import TaughtImage, file_checksum
from intarsia.training.losses import LossFunction
from intarsia.training.recipe import ResolvedRecipe
from intarsia.training.resolutions import RescaledDataset
from intarsia.utils.parallel import thread_map
from intarsia.utils.sequences import spaced_subset

# How many images are predicted during a run.
MOST_MONITORED = 500
MOST_CALIBRATING = 96
FEWEST_PREDICTED = 8
PREDICTED_PIXELS_A_MINUTE = 10e6  # of a timed run
DECODING_COST = 0.1  # of a stored pixel, where the default network's working pixel costs 1
ENCODING_SHARE = 0.5  # of a foundation model's cost: it encodes an image once, however often that is predicted


@dataclass(frozen=True)
class Division:
    """How a run is cross-validated.

    Args:
        held_out: The names of each fold's images.
        fields: What the user asked for. Each fold fits the rest to its own training images.
        normalisation: The mean and the standard deviation that the user gave for a module, if any.
    """

    held_out: list[list[str]]
    fields: dict[str, Any]
    normalisation: tuple[list[float], list[float]] | None = None


@dataclass
class Plan:
    """The data, the recipe and the network of a run.

    Args:
        dataset: The dataset as it is stored, on which the run is validated.
        train_data: The dataset with its training images at one magnification.
        train: The training samples.
        val: The validation samples, of which there are none where labels are too few to spare any.
        recipe: The run's settings.
        card: Describes the model that the run makes.
        module: The network.
        inherited_images: The digests of the images that the starting weights were trained on.
        findings: What was measured and done before the first step.
        taught: The images that a teacher has labelled.
        not_reusable: The fields of the recipe that its file leaves out, since another run should not take them over.
        division: The folds that `--folds` asked for.
        own_loss: The user's loss function, if the recipe has one.
        cost: The network's `relative_cost` in a timed run on a CPU, and otherwise 1.
    """

    dataset: Dataset
    train_data: RescaledDataset
    train: list[Sample]
    val: list[Sample]
    recipe: ResolvedRecipe
    card: Card
    module: NormalisedNetwork
    inherited_images: frozenset[str] = frozenset()
    findings: Findings = field(default_factory=Findings)
    taught: list[TaughtImage] = field(default_factory=list)
    not_reusable: set[str] = field(default_factory=set)
    division: Division | None = None
    own_loss: LossFunction | None = None
    cost: float = 1

    @property
    def estimate(self) -> Estimate | None:
        """The cross-validated score, where there are no validation images to give a better one."""
        return None if self.val else self.findings.estimate

    @property
    def is_teachers_estimate(self) -> bool:
        """Whether the run leads with its teacher's score, for want of images that its own network has not seen."""
        return bool(self.taught) and not self.val and not self.division

    @property
    def train_pixels(self) -> Array:
        """How many pixels of each class the training labels have."""
        return self.train_data.count_table(self.train).sum(axis=0)

    @property
    def class_shares(self) -> list[float]:
        """Each class's share of the labelled training pixels."""
        pixels = self.train_pixels
        return (pixels / pixels.sum()).tolist()

    @property
    def border_reach(self) -> int:
        """How far the borders between objects reach in working pixels, or 0 if the network does not learn them."""
        return border_reach(self.card.stride) if self.card.has_borders else 0

    @property
    def epoch_crops(self) -> int:
        """The number of crops in an epoch."""
        return count_epoch_crops(self.train_data, self.train, self.recipe)

    @property
    def monitored_samples(self) -> list[Sample]:
        """The validation images that choose the best checkpoint: all of them, or as many as the budget allows.

        A run without any watches some training images, which show only whether it learns at all.
        """
        if not self.val:
            labelled = [sample for sample in self.train if self.dataset.counts[sample.name].any()]
            return spaced_subset(labelled, FEWEST_PREDICTED)
        return self._affordable(self.val, MOST_MONITORED)

    @property
    def calibration_samples(self) -> list[Sample]:
        """The training images on which the logits' biases are fitted."""
        return self._affordable(self.train, MOST_CALIBRATING)

    def record(self) -> dict[str, Any]:
        """The content of run.json."""
        used = [*self.train, *self.val]
        used_names = {sample.name for sample in used}
        usable_names = [sample.name for sample in self.dataset.samples if sample.split != "test"]
        left_out = [name for name in usable_names if name not in used_names]  # validation images that were trained on
        return {
            "format_version": FORMAT_VERSION,
            "recipe": self.recipe.model_dump(mode="json"),
            "card": json.loads(self.card.to_json()),
            "data_options": self.dataset.convention.options.to_dict(),
            "left_out": left_out,
            "random_parameters": sorted(self.module.network.random_parameters),
            "cost": self.cost,
            "scales": dict(self.train_data.scales),
            "findings": self.findings.to_dict(),
            "taught": [asdict(image) for image in self.taught],
            "division": asdict(self.division) if self.division else None,
            "data_checksum": data_checksum(self.dataset, used),
            "counts_checksum": counts_checksum(self.dataset, used),
        }

    def _affordable(self, samples: list[Sample], most: int) -> list[Sample]:
        """As many of the samples as the run has time to predict, evenly spaced."""
        if self.recipe.minutes is None:
            return spaced_subset(samples, most)
        shapes = [self.dataset.mask_shapes[sample.name] for sample in samples]
        scale_for = self.card.preprocessing.scale_for
        pixel_cost = self.cost * (ENCODING_SHARE if isinstance(self.module.network, EncodingNetwork) else 1)
        image_cost = np.mean(
            [math.prod(shape) * (DECODING_COST + pixel_cost * scale_for(shape) ** 2) for shape in shapes]
        )
        affordable = self.recipe.minutes * PREDICTED_PIXELS_A_MINUTE / image_cost
        return spaced_subset(samples, int(np.clip(affordable, FEWEST_PREDICTED, most)))


def count_epoch_crops(dataset: Dataset, samples: Sequence[Sample], recipe: ResolvedRecipe) -> int:
    """An epoch is enough crops to cover the training images once, and at least one crop for each.

    Args:
        dataset: The dataset as training sees it.
        samples: Its training images.
        recipe: Gives the working scale and the crop.
    """
    if recipe.letterbox:
        return len(samples)
    working_pixels = [math.prod(dataset.mask_shapes[sample.name]) * recipe.scale**2 for sample in samples]
    crop_pixels = math.prod(recipe.crop)
    return round(sum(max(1, pixels / crop_pixels) for pixels in working_pixels))


def data_checksum(dataset: Dataset, samples: Sequence[Sample]) -> int:
    """A checksum of the files, classes and names that a run uses, by which resuming notices a change.

    Args:
        dataset: The dataset.
        samples: The training samples, followed by the validation samples.
    """
    if dataset.pairs:
        file_checksums = [sample.checksum for sample in samples if isinstance(sample, PairSample)]
    else:
        files = sorted({file for sample in samples for file in sample.files})
        file_checksums = list(thread_map(file_checksum, files, chunk=CHUNK))
    names = [sample.name for sample in samples]
    return zlib.crc32(json.dumps([file_checksums, dataset.classes.names, names]).encode())


def counts_checksum(dataset: Dataset, samples: Sequence[Sample]) -> int:
    """A checksum of each mask's pixels of each class. It notices a manifest that gives the same files a new meaning.

    Args:
        dataset: The dataset.
        samples: The training samples, followed by the validation samples.
    """
    return zlib.crc32(dataset.count_table(samples).astype("<i8").tobytes())
