"""What a model knows of the data that it came from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from intarsia.classes import name_key
from intarsia.data.options import Convention


@dataclass(frozen=True)
class Provenance:
    """How a model's data was read, and which images the model has met.

    Images are known only by their `image_digest`, so a model file holds neither their names nor their looks.

    Args:
        convention: How the training data was read.
        trained_on: The images that the model, or any model that it started from, was trained on.
        validated_on: The images that were held out for validation.
    """

    convention: Convention = field(default_factory=Convention)
    trained_on: frozenset[str] = field(default=frozenset(), repr=False)
    validated_on: frozenset[str] = field(default=frozenset(), repr=False)

    def including(self, trained_on: Iterable[str], validated_on: Iterable[str]) -> Provenance:
        """The provenance after a further training. An image that was ever trained on is no longer held out.

        Args:
            trained_on: The digests of its training images.
            validated_on: The digests of its validation images.
        """
        trained = self.trained_on.union(trained_on)
        held_out = self.validated_on.union(validated_on) - trained
        return replace(self, trained_on=trained, validated_on=held_out)

    def read_as(self, convention: Convention, class_names: Iterable[str]) -> Provenance:
        """The provenance of a further training on data that is read this way. Ignored classes stay ignored.

        Args:
            convention: How the new data is read.
            class_names: The new data's classes, which are no longer ignored if they were.
        """
        learnt = {name_key(name) for name in class_names}
        still_ignored = [name for name in self.convention.ignored_names if name_key(name) not in learnt]
        void = [*convention.options.void, *still_ignored]
        void_without_repeats = tuple(dict.fromkeys(void))
        options = replace(convention.options, void=void_without_repeats)
        return replace(self, convention=replace(convention, options=options))

    def to_dict(self) -> dict[str, Any]:
        """The provenance as JSON values."""
        return {
            "convention": self.convention.to_dict(),
            "trained_on": " ".join(sorted(self.trained_on)),
            "validated_on": " ".join(sorted(self.validated_on)),
        }

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Provenance:
        """The reverse of `to_dict`.

        Args:
            fields: The stored values.
        """
        return cls(
            convention=Convention.from_dict(fields["convention"]),
            trained_on=frozenset(fields["trained_on"].split()),
            validated_on=frozenset(fields["validated_on"].split()),
        )
