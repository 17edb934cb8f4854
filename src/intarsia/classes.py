"""Class names and colours, and void: the index of pixels that are neither learnt from nor scored."""

import colorsys
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intarsia.errors import IntarsiaError, list_some

Array = NDArray[Any]
Colour = tuple[int, int, int]  # red, green and blue, from 0 to 255

VOID = 255
MAX_CLASSES = 255  # a mask is uint8, and its last value is void
VOID_COLOUR: Colour = (224, 224, 192)
BACKGROUND_NAMES = {"background", "bg", "背景"}
BINARY_IDS = (0, 255)  # the values of a black-and-white mask
BRIGHT_COLOURS = (
    0x000000,
    0xFF2878,  # rose
    0x00E5FF,  # cyan
    0xFFE100,  # yellow
    0x2EE63C,  # green
    0x3C6EFF,  # blue
    0xFF8C00,  # orange
    0xC850FF,  # violet
    0xA0FFC8,  # mint
    0xFFB4DC,  # pink
    0xFF3C14,  # red
    0x00B496,  # teal
)
SHADES = ((0.95, 1.0), (0.5, 1.0), (0.9, 0.8))  # the saturation and brightness of further colours, in turn


def voc_colour(index: int) -> Colour:
    """A colour of PASCAL VOC's palette.

    The index's bits, lowest first, are dealt to red, green and blue in turn, and fill each from its top bit down.

    Args:
        index: A class index, from 0 to 255.
    """
    red = green = blue = 0
    for position in (7, 6, 5):
        red |= (index & 1) << position
        green |= ((index >> 1) & 1) << position
        blue |= ((index >> 2) & 1) << position
        index = index >> 3
    return red, green, blue


def default_colour(index: int) -> Colour:
    """The colour of a class that was given none: black for the first, which is often the background, and then bright.

    Args:
        index: A class index, from 0 to 254.
    """
    if index < len(BRIGHT_COLOURS):
        return unpack(BRIGHT_COLOURS[index])
    # Steps of the golden ratio keep the hues of any run of classes far apart.
    hue = index * (math.sqrt(5) - 1) / 2 % 1
    saturation, brightness = SHADES[index % len(SHADES)]
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue, saturation, brightness))
    return red, green, blue


def pack(colour: Colour) -> int:
    """A colour as the one number 0xRRGGBB, which is called a packed colour.

    Args:
        colour: Red, green and blue.
    """
    return (colour[0] << 16) | (colour[1] << 8) | colour[2]


def unpack(value: int) -> Colour:
    """The red, green and blue of a packed colour.

    Args:
        value: The number 0xRRGGBB.
    """
    red = (value >> 16) & 0xFF
    green = (value >> 8) & 0xFF
    blue = value & 0xFF
    return red, green, blue


def hex_colour(colour: Colour) -> str:
    """A colour as `#rrggbb`.

    Args:
        colour: Red, green and blue.
    """
    return f"#{pack(colour):06x}"


def name_key(name: str) -> str:
    """The form in which names are compared, without case or separators: `Traffic_Light` is `traffic light`.

    Args:
        name: A class name. One that has only separators stays as it is.
    """
    return re.sub(r"[\s_-]+", "", name).casefold() or name


@lru_cache(maxsize=1024)
def is_background(name: str) -> bool:
    """Whether a name is one that datasets give to their background.

    Args:
        name: A class name.
    """
    return name_key(name) in BACKGROUND_NAMES


@dataclass(frozen=True)
class Classes:
    """The classes of a dataset or a model, in the order of their indices.

    Args:
        names: Each class's name.
        colours: The colour in which each is drawn.
        ids: Each class's value in the dataset's own masks, or None where those hold colours.
        named: False where the dataset gave no names, so that they were generated from its mask values.
    """

    names: tuple[str, ...]
    colours: tuple[Colour, ...]
    ids: tuple[int, ...] | None = None
    named: bool = True

    def __len__(self) -> int:
        return len(self.names)

    @property
    def background(self) -> int | None:
        """The index of the background class, or None if there is none."""
        for index, name in enumerate(self.names):
            if is_background(name):
                return index
        return None

    def by_index(self, values: Mapping[str, float]) -> dict[int, float]:
        """The same values, with each class's index in place of its name.

        Args:
            values: A value for some of the classes.
        """
        return {self.names.index(name): value for name, value in values.items()}

    def palette(self) -> Array:
        """A (256, 3) table from index to colour."""
        table = np.zeros((256, 3), np.uint8)
        table[: len(self)] = self.colours
        table[VOID] = VOID_COLOUR
        return table

    def lookup_in(self, model: Classes, used: Array) -> Array:
        """A (256,) table from these indices to a model's. A class that the model lacks becomes void.

        Args:
            model: The model's classes.
            used: For each of these classes, whether any mask shows it.

        Raises:
            IntarsiaError: If the model lacks a class that is used.
        """
        table = np.full(256, VOID, np.uint8)
        missing = []
        for index, (name, is_used) in enumerate(zip(self.names, used, strict=True)):
            position = self._position_in(model, index)
            if position is not None:
                table[index] = position
            elif is_used:
                missing.append(name)
        if missing:
            raise IntarsiaError(
                f"The data has classes that the model lacks: {list_some(missing)}. "
                f"The model has {list_some(model.names, 30)}. "
                "Name the data's classes with --classes, or leave some out of the score with --void."
            )
        return table

    def judged_in(self, model: Classes, ignored: Collection[int]) -> Array:
        """For each of the model's classes, whether a dataset with these classes can judge it.

        Args:
            model: The model's classes.
            ignored: The mask values, or packed colours, that are void in the dataset.
        """
        judged = np.zeros(len(model), bool)
        if not self.named:  # without a class table, a class that no mask shows is merely absent
            values = [pack(colour) for colour in model.colours] if self.ids is None else model._ids_or_indices()
            judged[:] = [value not in ignored for value in values]
        for index in range(len(self)):
            position = self._position_in(model, index)
            if position is not None:
                judged[position] = True
        return judged

    def _ids_or_indices(self) -> Sequence[int]:
        return self.ids or range(len(self))

    def _position_in(self, model: Classes, index: int) -> int | None:
        """The model's index for one of these classes, or None if the model lacks it."""
        name = self.names[index]
        if self.named and model.named:
            return model._find_name(name)

        if self.ids == BINARY_IDS and len(model) == 2:
            return index
        # Generated names say little, so where none matches, the masks' own values decide.
        position = model._find_name(name)
        if position is not None:
            return position
        if self.ids is None:
            return _find(self.colours[index], model.colours)
        return _find(self.ids[index], model._ids_or_indices())

    def _find_name(self, name: str) -> int | None:
        """The class with exactly this name, or else the first that differs only in case and separators."""
        if name in self.names:
            return self.names.index(name)
        return _find(name_key(name), [name_key(other) for other in self.names])


def _find(value: object, among: Sequence[object]) -> int | None:
    return among.index(value) if value in among else None
