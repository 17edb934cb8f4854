"""What a run finds out before its first step. It is stored, so that resuming need not repeat the work."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from intarsia.evaluation.metrics import Scores
from intarsia.evaluation.ratios import nan_to_none
from intarsia.utils.console import percent


@dataclass(frozen=True)
class Estimate:
    """A score on images that the network was not trained on.

    Args:
        label: The name of the score, such as "mIoU" or "IoU of defect".
        value: The score, from 0 to 1.
        interval: The ends of its 95% confidence interval, or None if there are too few images for one.
        miou: The mIoU, whichever score leads.
        labelled_share: The share of the pixels that have a label, where the score covers only few. Otherwise None.
    """

    label: str
    value: float
    interval: tuple[float, float] | None
    miou: float
    labelled_share: float | None = None

    @classmethod
    def of(cls, scores: Scores) -> Self:
        """Keep the headline of an evaluation.

        Args:
            scores: The evaluation.
        """
        headline = scores.headline
        low, high = scores.headline_interval
        interval = None if nan_to_none(low) is None else (low, high)
        labelled_share = scores.labelled_share if scores.is_sparse else None
        return cls(headline.label, headline.value, interval, scores.miou, labelled_share)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Read an estimate that was stored as JSON.

        Args:
            fields: The stored values.
        """
        estimate = cls(**fields)
        return replace(estimate, interval=fields["interval"] and tuple(fields["interval"]))

    def __str__(self) -> str:
        text = f"{self.label} {percent(self.value)}"
        if self.interval:
            low, high = self.interval
            text += f" (95% interval {percent(low)} to {percent(high)})"
        return text


@dataclass
class Findings:
    """The results of cross-validation and of teaching.

    Args:
        estimate: The cross-validated score, where no image is held out for good.
        teacher_score: The teacher's headline score, if one was tried.
        own_score: That of the run's own network on the labels alone, after a short training.
        notes: What was done, a sentence each.
        views: How many views of the training images had their features cached.
    """

    estimate: Estimate | None = None
    teacher_score: float | None = None
    own_score: float | None = None
    notes: list[str] = field(default_factory=list)
    views: int = 0

    def to_dict(self) -> dict[str, Any]:
        """The findings as JSON values."""
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """The reverse of `to_dict`.

        Args:
            fields: The stored values.
        """
        if fields.get("estimate"):
            fields = fields | {"estimate": Estimate.from_dict(fields["estimate"])}
        return cls(**fields)
