"""How a dataset's raw mask values map to class indices."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from intarsia.classes import VOID, Array, Classes, unpack
from intarsia.data.class_tables.entries import Entry
from intarsia.errors import FileError, list_some
from intarsia.imaging.masks import MaskValues, RawMask, run_length_encode

UNKNOWN = -1  # in place of a class index: the value is an error
RGB_SHIFTS = (16, 8, 0)  # where red, green and blue lie in a packed colour

# What tells the classes apart: the stored numbers, the grey levels that a palette shows, or colours.
Reading = Literal["id", "grey", "colour"]


def grey_level[Packed: (int, Array)](packed: Packed) -> Packed:
    """The level of a grey colour, whose three channels are equal.

    Args:
        packed: A packed colour, or an array of them.
    """
    return packed & 0xFF


def read_as(values: MaskValues, reading: Reading) -> Array:
    """A mask's distinct values as numbers, as grey levels, or as packed colours.

    Args:
        values: The mask's distinct values.
        reading: Which of the three to give. An RGB mask always gives colours.
    """
    if reading == "colour" or values.ids is None:
        return values.colours
    if reading == "grey" and values.has_palette:
        return grey_level(values.colours)
    return values.ids


@dataclass(frozen=True)
class LabelMapping:
    """Turns the raw values of a dataset's masks into class indices.

    Args:
        classes: The classes, in the order of their indices.
        reading: Whether a raw value is a number, a grey level or a packed colour.
        indices: The class index, or VOID, of each raw value.
        otherwise: What any other value becomes: VOID, the objects' class, or UNKNOWN to make it an error.
        threshold: For binary masks with soft edges, the lowest value of the upper class. A value outside `indices`
            goes with white if it reaches this, and otherwise with black.
        remedy: What an error about an unknown value advises.
        entries: Each class with its raw value, the ignored ones and void included.
        numbers_objects: Whether each raw value other than 0 and void is one object, of the last class.
    """

    classes: Classes
    reading: Reading
    indices: dict[int, int] = field(default_factory=dict)
    otherwise: int = UNKNOWN
    threshold: int | None = None
    remedy: str = ""
    entries: tuple[Entry, ...] = ()
    numbers_objects: bool = False

    def decode(self, raw: RawMask, file: Path | str) -> Array:
        """Turn a whole mask into class indices.

        Args:
            raw: The mask as it is stored.
            file: Its file, for messages.

        Returns:
            An (H, W) uint8 mask of class indices and VOID.
        """
        # A mask has far fewer runs of equal pixels than pixels, so translating the runs is the fast way.
        run_values, run_lengths = run_length_encode(raw.values)
        distinct, position_of_run = np.unique(run_values, return_inverse=True)
        pixel_counts = np.bincount(position_of_run, weights=run_lengths)
        indices = self.translate(raw.describe(distinct.astype(np.int64), pixel_counts), file)
        if raw.values.dtype == np.uint8 and np.array_equal(indices, distinct):
            return raw.values
        return np.repeat(indices[position_of_run], run_lengths).reshape(raw.values.shape)

    def translate(self, values: MaskValues, file: Path | str) -> Array:
        """The class index, or VOID, of each of a mask's distinct values.

        Args:
            values: The mask's distinct values.
            file: Its file, for messages.
        """
        found = read_as(values, self.reading)
        if self.threshold is not None:
            return self._cut_at_threshold(found, self.threshold)
        if self.reading == "colour" and values.lossy:
            return self._nearest_classes(found)

        indices = [self.indices.get(value, VOID if value < 0 else self.otherwise) for value in found.tolist()]
        if UNKNOWN in indices:
            strays = [value for value, index in zip(found.tolist(), indices, strict=True) if index == UNKNOWN]
            shown = self._describe(strays)
            raise FileError(file, f"holds the {shown}, outside the {len(self.classes)} classes. {self.remedy}")
        return np.array(indices, np.uint8)

    def _cut_at_threshold(self, levels: Array, threshold: int) -> Array:
        white = 2 * threshold - 1
        indices = np.where(levels >= threshold, self.indices[white], self.indices[0]).astype(np.uint8)
        indices[levels < 0] = VOID
        for value, index in self.indices.items():
            indices[levels == value] = index
        return indices

    def _describe(self, raw_values: list[int]) -> str:
        if self.reading == "colour":
            return f"colour {list_some(map(unpack, raw_values))}"
        return f"value {list_some(raw_values)}"

    def _nearest_classes(self, packed: Array) -> Array:
        """Snap colours that compression has shifted to the nearest listed one."""
        colours = ((packed[:, None] >> RGB_SHIFTS) & 0xFF).astype(np.float32)
        listed = np.array([unpack(value) for value in self.indices], np.float32)
        # The squared distance, without the term that is the same for every listed colour.
        distances = (listed**2).sum(axis=1) - 2 * colours @ listed.T
        indices = np.array(list(self.indices.values()), np.uint8)
        return indices[distances.argmin(axis=1)]
