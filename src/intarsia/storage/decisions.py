"""The thresholds and minimum areas with which a model's probabilities become a mask."""

import math
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real

from intarsia.classes import Classes
from intarsia.errors import IntarsiaError, require_choice

EVERY_CLASS = "*"  # in place of a class's name: each class that is not named, apart from the background
THRESHOLD_RULE = "--threshold is a probability from 0 to 1, such as 0.8"
MIN_AREA_RULE = "--min-area is a number of pixels, such as 20"

ByClass = float | Mapping[str, float]  # one value for every class but the background, or values by name


@dataclass(frozen=True)
class Decisions:
    """How probabilities become a mask, by class name. With none, the likeliest class wins and every object stays.

    A tuned model's card holds one of these. `Prediction.with_decisions` applies one.

    Args:
        thresholds: The probability from which a pixel is given a class.
        min_areas: The fewest pixels that an object of a class may have. On a card, these are pixels at the training
            images' magnification.
        background: The class that forms no objects, if it is not the one whose name says so.
    """

    thresholds: Mapping[str, float] = field(default_factory=dict)
    min_areas: Mapping[str, float] = field(default_factory=dict)
    background: str | None = None

    def background_in(self, classes: Classes) -> int | None:
        """The index of the class that forms no objects, or None if every class does.

        Args:
            classes: The model's classes.
        """
        if self.background is None:
            return classes.background
        require_choice("class", self.background, classes.names)
        return classes.names.index(self.background)

    def require_valid(self, classes: Classes) -> None:
        """Refuse a class that the model lacks, or a value that makes no sense.

        Args:
            classes: The model's classes.
        """
        self.background_in(classes)
        for name, threshold in self.thresholds.items():
            require_choice("class", name, classes.names)
            if not 0 <= _number(threshold, THRESHOLD_RULE) <= 1:
                raise IntarsiaError(f"{THRESHOLD_RULE}, and not {float(threshold):g}.")
        for name, area in self.min_areas.items():
            require_choice("class", name, classes.names)
            if not 0 <= _number(area, MIN_AREA_RULE) < math.inf:
                raise IntarsiaError(f"{MIN_AREA_RULE}, and not {float(area):g}.")

    def at_scale(self, scale: float) -> Decisions:
        """A card's decisions in the pixels of an image that has another magnification than the training images.

        Args:
            scale: The factor that brings that image to the training images' magnification.
        """
        return replace(self, min_areas={name: area / scale**2 for name, area in self.min_areas.items()})

    def overridden(
        self,
        classes: Classes,
        *,
        threshold: ByClass | None = None,
        min_area: ByClass | None = None,
        background: str | None = None,
    ) -> Decisions:
        """These decisions with a user's own on top, checked against the model's classes.

        Args:
            classes: The model's classes.
            threshold: One for every class but the background, or some by name, where `*` stands for the rest.
            min_area: The same, in pixels.
            background: The name of the class that forms no objects.
        """
        decisions = replace(self, background=self.background if background is None else background)
        index = decisions.background_in(classes)
        foreground = [name for position, name in enumerate(classes.names) if position != index]
        decisions = replace(
            decisions,
            thresholds={**self.thresholds, **_by_name(threshold, foreground, THRESHOLD_RULE)},
            min_areas={**self.min_areas, **_by_name(min_area, foreground, MIN_AREA_RULE)},
        )
        decisions.require_valid(classes)
        return decisions


def _number(value: object, rule: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise IntarsiaError(f"{rule}, and not the {type(value).__name__} {reprlib.repr(value)}.")
    return float(value)


def _by_name(given: ByClass | None, foreground: list[str], rule: str) -> dict[str, float]:
    if given is None:
        return {}
    values = dict(given) if isinstance(given, Mapping) else {EVERY_CLASS: given}
    values = {name: _number(value, rule) for name, value in values.items()}
    if EVERY_CLASS not in values:
        return values
    return dict.fromkeys(foreground, values.pop(EVERY_CLASS)) | values
