"""The card: what travels with every stored model, so that nothing about the model is ever typed twice."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from intarsia.classes import Classes
from intarsia.errors import FileError, IntarsiaError
from intarsia.storage.decisions import Decisions
from intarsia.storage.migrations import CARD_STEPS, FORMAT_VERSION, upgrade
from intarsia.storage.provenance import Provenance
from intarsia.storage.resolution import Resolution

CARD_KEY = "intarsia"  # the card's key in the metadata of a checkpoint or an ONNX file
OWN_MODULE = "module"  # in place of a network's name: a user's own module, whose code is not stored
LETTERBOX_GREY = 128

Fit = Literal["letterbox", "stretch", "shorter"]


class InvalidCardError(FileError):
    """A model file has no card, or one that cannot be parsed."""


@dataclass(frozen=True)
class Fitting:
    """How another project brings every image to one size. Its weights give its masks only if this is done as there.

    Args:
        fit: `letterbox` keeps the image's shape and adds bars, `stretch` does neither, and `shorter` keeps its shape
            and sets its shorter side.
        size: The height and width. `shorter` takes the smaller of them.
    """

    fit: Fit
    size: tuple[int, int]

    def resized_shape(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """An image's height and width once it is resized, without any bars. The other projects round down.

        Args:
            shape: The image's shape, which begins with its height and width.
        """
        height, width = shape[:2]
        if self.fit == "stretch":
            return self.size
        if self.fit == "shorter":
            side = min(self.size)
            return side * height // min(height, width), side * width // min(height, width)
        factor = min(self.size[0] / height, self.size[1] / width)
        return max(1, int(height * factor)), max(1, int(width * factor))


@dataclass(frozen=True)
class Preprocessing:
    """How an image becomes a network's input.

    Args:
        bands: The number of channels in an image.
        dtype: The NumPy name of the training images' type, such as `uint8`.
        mean: The mean of each band, in the image's own units. The network's first step applies it and `std`.
        std: The standard deviation of each band, in the same units.
        scale: The factor by which images are resized.
        multiple: The input's sides are stretched to a multiple of this, so that the logits cover the image exactly.
        letterbox: A fixed input height and width, which replaces `scale`. Bars fill what the image leaves free.
        tile: The side of the largest square that the network takes at once, if that is less than for most networks.
        fitting: How an imported model's own project resizes images, which replaces `scale`.
        smallest_side: A shorter side is stretched to this, where the network takes any size but a tiny one.
    """

    bands: int
    dtype: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    scale: float
    multiple: int
    letterbox: tuple[int, int] | None = None
    tile: int | None = None
    fitting: Fitting | None = None
    smallest_side: int = 1

    def input_shape(self, shape: tuple[int, ...], scale: float | None = None) -> tuple[int, int]:
        """The height and width at which the network sees an image.

        Args:
            shape: The image's shape, which begins with its height and width.
            scale: A factor to use in place of the model's own.
        """
        if scale is None:
            scale = self.scale
        height, width = shape[:2]
        return self._input_side(height, scale), self._input_side(width, scale)

    def _input_side(self, side: int, scale: float) -> int:
        scaled = max(self.smallest_side, round(side * scale))
        return math.ceil(scaled / self.multiple) * self.multiple

    def scale_for(self, shape: tuple[int, ...]) -> float:
        """The factor by which an image is resized: the model's `scale`, or the one that gives it a fixed size.

        Args:
            shape: The image's shape, which begins with its height and width.
        """
        if self.fitting:
            return math.sqrt(math.prod(self.fitting.resized_shape(shape)) / math.prod(shape[:2]))
        if not self.letterbox:
            return self.scale
        height, width = shape[:2]
        box_height, box_width = self.letterbox
        return min(box_height / height, box_width / width)

    @property
    def softmax_first(self) -> bool:
        """Whether probabilities are resized to the image, and not logits, as after bubbliiiing's letterbox."""
        return self.fitting is not None and self.fitting.fit == "letterbox"

    @property
    def bar_value(self) -> float:
        """The pixel value of a letterbox's bars."""
        if self.dtype == "uint8":
            return LETTERBOX_GREY
        return sum(self.mean) / self.bands


@dataclass(frozen=True)
class Card:
    """All that is needed, beside its weights, to rebuild a model and to use it.

    Args:
        model: The network's name.
        options: Every one of the network's options, so that a change of default cannot change a stored network.
        stride: Input pixels for each logit, along one side.
        classes: The classes, in the order of the logits.
        preprocessing: How an image becomes the network's input.
        precision: `fp32`, or `int8` for a quantised model.
        provenance: What the model knows of the data that it came from.
        resolution: What its training images were like. Format version 1 did not record this.
        decisions: The thresholds and minimum areas of a tuned model, or None if it was not tuned.
        has_borders: Whether one more logit follows those of the classes. It is no class and takes no part in their
            softmax. Where it is above zero, two objects touch. An ONNX graph gives it as the mean of the others.
        end_to_end_scale: In an end-to-end file, the factor by which its graph brings every image to the training
            images' magnification. None in any other file.
    """

    model: str
    options: dict[str, Any]
    stride: int
    classes: Classes
    preprocessing: Preprocessing
    precision: str = "fp32"
    provenance: Provenance = field(default_factory=Provenance)
    resolution: Resolution | None = None
    decisions: Decisions | None = None
    has_borders: bool = False
    end_to_end_scale: float | None = None

    def __post_init__(self) -> None:
        if self.decisions is not None:
            self.decisions.require_valid(self.classes)

    @property
    def outputs(self) -> int:
        """How many logits the network gives for each place: one for each class, and perhaps one for borders."""
        return len(self.classes) + self.has_borders

    def to_json(self) -> str:
        """The card as it is stored, in the current format version."""
        fields = asdict(self)
        fields["provenance"] = self.provenance.to_dict()
        return json.dumps({"format_version": FORMAT_VERSION, **fields})

    @classmethod
    def from_json(cls, text: str | None, file: Path) -> Card:
        """Parse a stored card, of this format version or an older one.

        Args:
            text: What a model file's metadata holds under `CARD_KEY`, or None if it has no such key.
            file: The file to name in an error.
        """
        if text is None:
            cause = "is not an intarsia model. Give a run folder, or a checkpoint or ONNX file from one."
            raise InvalidCardError(file, cause)
        try:
            fields = upgrade(json.loads(text), CARD_STEPS, file)
            del fields["format_version"]
            fields["classes"] = Classes(**_with_tuples(fields["classes"]))
            preprocessing = _with_tuples(fields["preprocessing"])
            if preprocessing.get("fitting"):
                preprocessing["fitting"] = Fitting(**preprocessing["fitting"])
            fields["preprocessing"] = Preprocessing(**preprocessing)
            fields["provenance"] = Provenance.from_dict(fields["provenance"])
            if fields["resolution"]:
                fields["resolution"] = Resolution.from_dict(fields["resolution"])
            if fields.get("decisions") is not None:
                fields["decisions"] = Decisions(**fields["decisions"])
            return cls(**fields)
        except FileError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, IntarsiaError) as error:
            raise InvalidCardError(file, f"has a damaged description ({error}). Restore or export it again.") from None


def _with_tuples(value: Any) -> Any:
    """Turn JSON's lists back into the tuples that the frozen dataclasses hold, at every depth."""
    if isinstance(value, Mapping):
        return {key: _with_tuples(item) for key, item in value.items()}
    if isinstance(value, list):
        return tuple(_with_tuples(item) for item in value)
    return value
