"""Which images a score covers, given what the models were trained and validated on."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from intarsia.data.dataset import Dataset
from intarsia.data.digests import image_digest, read_digests
from intarsia.data.sample import SPLIT_WORDS, SPLITS, Sample
from intarsia.errors import FileError, list_some
from intarsia.storage.provenance import Provenance
from intarsia.utils.console import log


class Role(Enum):
    """What becomes of one image."""

    UNSEEN = auto()  # scored, and never trained on
    TRAINED_ON = auto()  # scored, since the split does not claim to be held out
    LEFT_OUT = auto()  # in a held-out split, but trained on
    OTHER_SPLIT = auto()  # on the other side of the split that training made

    @property
    def is_scored(self) -> bool:
        """Whether the image counts towards the score."""
        return self in (Role.UNSEEN, Role.TRAINED_ON)


@dataclass(frozen=True)
class Selection:
    """The images of a split. Their pixels decide their roles, so that scoring need decode each only once.

    Args:
        root: The dataset's folder.
        split: `train`, `val`, `test` or `all`.
        candidates: The samples that may belong to the split.
        trained_on: The digests of the images that any of the models was trained on.
        validated_on: The digests that make up the validation split, or None if the dataset has its own.
        chosen_on: The digests of the images that chose any of the models or its thresholds.
    """

    root: Path
    split: str
    candidates: list[Sample]
    trained_on: frozenset[str]
    validated_on: frozenset[str] | None = None
    chosen_on: frozenset[str] = frozenset()

    @classmethod
    def of(cls, dataset: Dataset, split: str, provenances: Sequence[Provenance]) -> Selection:
        """A split of the dataset or, where it has no validation split, the one that training made.

        Args:
            dataset: The dataset.
            split: The split, as the user named it.
            provenances: What each of the models knows of its images.
        """
        split = SPLIT_WORDS.get(split, split)
        trained_on = frozenset[str]().union(*(provenance.trained_on for provenance in provenances))
        chosen_on = frozenset[str]().union(*(provenance.validated_on for provenance in provenances))
        is_undivided = dataset.pairs and not dataset.splits  # a program gives just the pairs to score
        candidates = [sample for sample in dataset.samples if sample.split != "test"]
        if split in ("train", "val") and "val" not in dataset.splits and trained_on and candidates:
            # Training divided these images itself, and only their digests tell which side each was on.
            if split == "val" and not _has_any(candidates, chosen_on):
                return cls._without_validation(dataset.root, candidates, trained_on)
            validated_on = None if split == "val" and is_undivided else chosen_on  # pairs that are new count too
        else:
            candidates = dataset.select("all" if is_undivided and split in SPLITS else split)
            validated_on = None
        return cls(
            dataset.root, split, candidates, trained_on=trained_on, validated_on=validated_on, chosen_on=chosen_on
        )

    @classmethod
    def _without_validation(cls, root: Path, candidates: list[Sample], trained_on: frozenset[str]) -> Selection:
        """Where no image is one that the model held out: those that are new to it, or else its own."""
        if trained_on.issuperset(read_digests(candidates)):
            return cls(root, "train", candidates, trained_on)
        return cls(root, "val", candidates, trained_on)

    def role_of(self, digest: str) -> Role:
        """What becomes of an image.

        Args:
            digest: Its `image_digest`.
        """
        if self.validated_on is not None:
            own_split = "val" if digest in self.validated_on else "train"
            if own_split != self.split:
                return Role.OTHER_SPLIT
        if digest not in self.trained_on:
            return Role.UNSEEN
        return Role.LEFT_OUT if self.split in ("val", "test") else Role.TRAINED_ON

    def require_scored(self, roles: Sequence[Role]) -> None:
        """Refuse, with the remedy, if no image is left to score.

        Args:
            roles: The role of each candidate.
        """
        if any(role.is_scored for role in roles):
            return
        if Role.LEFT_OUT in roles:
            cause = (
                f"all {roles.count(Role.LEFT_OUT)} of its {self.split} images were trained on, so none gives a "
                "held-out score. Add images that are new to the model, or train again after `intarsia split`, "
                "without --init. --split all scores every image, trained on or not."
            )
        else:
            cause = (
                f"has no {self.split} split, and none of the model's own {self.split} images. "
                "Use --split all, or make a split with `intarsia split`."
            )
        raise FileError(self.root, cause)

    def samples(self) -> list[Sample]:
        """The samples to score, found beforehand by a caller that goes over them several times."""
        if self.validated_on is None and self.split in ("train", "all"):
            return self.candidates
        roles = [self.role_of(digest) for digest in read_digests(self.candidates)]
        self.require_scored(roles)
        pairs = list(zip(self.candidates, roles, strict=True))
        left_out = [sample.name for sample, role in pairs if role is Role.LEFT_OUT]
        if left_out:
            log.warning("%s", left_out_note(left_out))
        return [sample for sample, role in pairs if role.is_scored]


def _has_any(samples: list[Sample], digests: frozenset[str]) -> bool:
    """It stops at the first, so a model's own dataset costs only a few more decoded images."""
    return bool(digests) and any(image_digest(sample.read_raster().digested) in digests for sample in samples)


def left_out_note(names: Sequence[str]) -> str:
    """The sentence that tells of images left out of a held-out score.

    Args:
        names: Their names.
    """
    return f"{len(names)} image(s) are left out because they were trained on: {list_some(names, 3)}."
