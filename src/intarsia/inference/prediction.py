"""What a model gives for one image."""

import base64
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from intarsia.classes import Array, Classes, hex_colour
from intarsia.errors import IntarsiaError
from intarsia.imaging.drawing import OPACITY, colourise, overlay
from intarsia.imaging.geo import read_georeference
from intarsia.imaging.masks import class_counts
from intarsia.imaging.transforms import resize, resize_mask, scaled_shape
from intarsia.imaging.write import png_bytes
from intarsia.inference.contested import CERTAIN
from intarsia.inference.decode import decode
from intarsia.inference.measure import Row, measure
from intarsia.inference.objects import Objects, number_objects
from intarsia.inference.touching import with_touching_objects_apart
from intarsia.inference.units import PixelSize, stated_pixel_size
from intarsia.inference.upsampling import class_probabilities
from intarsia.storage.decisions import Decisions
from intarsia.utils.console import percent, printable
from intarsia.utils.notebook import html_table

LONGEST_SHOWN_SIDE = 800  # in a notebook


@dataclass(repr=False)
class Prediction:
    """An image, its predicted mask, and the objects in that.

    Args:
        mask: (height, width) uint8 class indices. It is VOID (255) where the image has no data, and where every
            class has a threshold and none reaches it.
        image: (height, width, bands), upright.
        classes: The classes that the indices refer to.
        name: The image's file, or a name for messages.
        logits: (rows, columns, classes) at the network's stride, if probabilities were asked for.
        scale: The factor that brought the image to the training images' magnification.
        page: Which page of its file the image is, from 0, or None if the file is not a stack.
        no_data: (height, width) booleans that say where the image has no data, or None if it has data everywhere.
        decisions: The thresholds and minimum areas that made the mask, in this image's pixels.
        confidence: (height, width) uint16: the probability of each pixel's class, times 65535, if it was kept.
        borders: (height, width) booleans that say where objects touch, if the model has learnt that.
        split_at_necks: Whether a region is split into objects where it narrows, too.
        pixel_size: The side of a pixel with its unit, if the user gave it.
        softmax_first: Whether the probabilities were brought to the image's size, and not the logits.
    """

    mask: Array
    image: Array
    classes: Classes
    name: str
    logits: Array | None = None
    scale: float = 1
    page: int | None = None
    no_data: Array | None = None
    decisions: Decisions = field(default_factory=Decisions)
    confidence: Array | None = None
    borders: Array | None = None
    split_at_necks: bool = False
    pixel_size: str | None = None
    softmax_first: bool = False

    @property
    def background(self) -> int | None:
        """The index of the class that forms no objects, or None if every class does."""
        return self.decisions.background_in(self.classes)

    @property
    def probabilities(self) -> Array:
        """Each class's probability at each pixel, as (classes, height, width) float32. It is NaN without data."""
        probabilities = class_probabilities(self._kept_logits(), self.mask.shape, self.softmax_first)
        if self.no_data is not None:
            probabilities[:, self.no_data] = np.nan
        return probabilities

    def with_decisions(self, decisions: Decisions) -> Prediction:
        """What a model that carried these decisions would have predicted. The network is not run again.

        Args:
            decisions: They replace those in force. As on a card, areas are at the training images' magnification.
        """
        logits = self._kept_logits()
        decisions.require_valid(self.classes)
        decisions = decisions.at_scale(self.scale)
        decoded = decode(
            [logits],
            logits.shape[:2],
            self.mask.shape,
            self.classes,
            decisions,
            no_data=self.no_data,
            with_confidence=self.confidence is not None,
            softmax_first=self.softmax_first,
        )
        return replace(self, mask=decoded.mask, confidence=decoded.confidence, decisions=decisions)

    def counts(self) -> dict[str, int]:
        """The number of pixels of each class, by its name."""
        pixels = class_counts(self.mask, len(self.classes)).tolist()
        return dict(zip(self.classes.names, pixels, strict=True))

    def object_counts(self) -> dict[str, int]:
        """The number of objects of each class, by its name. The background has none."""
        counts = Counter(self.regions.classes.tolist())
        return {name: counts[index] for index, name in enumerate(self.classes.names)}

    @property
    def has_data(self) -> bool:
        """Whether any pixel has data. A tile outside a survey has none, and nor has a wholly transparent image."""
        return self.no_data is None or not self.no_data.all()

    @property
    def found(self) -> bool:
        """The verdict: whether the image has any object. Without data there is none, as False would read as a pass."""
        if not self.has_data:
            raise IntarsiaError(f"{self.name} has no data at all, so it has no verdict. Check `has_data` first.")
        return any(pixels for index, pixels in enumerate(self.counts().values()) if index != self.background)

    @cached_property
    def regions(self) -> Objects:
        """The pixels of the objects, in the order of `objects()`. They are found when first asked for."""
        return number_objects(
            self.mask,
            self.background,
            borders=self.borders,
            split_at_necks=self.split_at_necks,
            min_areas=self.classes.by_index(self.decisions.min_areas),
        )

    def objects(self, pixel_size: str | None = None) -> list[Row]:
        """A dictionary for each object, whose keys are the columns of `objects.csv`.

        Args:
            pixel_size: The side of a pixel, such as "0.05mm". By default it is the one that `predict` was given, or
                else a manifest above the image's file or its georeferencing gives it.
        """
        size = pixel_size or self.pixel_size or stated_pixel_size(self.name)
        return measure(
            self.regions,
            self.classes,
            image=self.name,
            frame=self.page,
            confidences=None if self.confidence is None else self.regions.mean(self.confidence) / CERTAIN,
            pixel_size=PixelSize.parse(size) if size else None,
            place=read_georeference(self.name),
        )

    def colour(self) -> Array:
        """The mask as an RGB image in the classes' colours."""
        return colourise(self.mask, self.classes)

    def overlay(self, *, legend: bool = True, opacity: float = OPACITY) -> Array:
        """The objects tinted and outlined on the image, as RGB.

        Args:
            legend: Whether to name the classes in a strip below the picture.
            opacity: The strength of the tint, from 0 to 1. With 0 there are only outlines.
        """
        mask, classes = self.to_outline()
        return overlay(self.image, mask, classes, legend=legend, opacity=opacity, no_data=self.no_data)

    def to_outline(self) -> tuple[Array, Classes]:
        """A mask whose regions are the objects, and what its values mean. A class may have several values."""
        if self.borders is None and not self.split_at_necks:
            return self.mask, self.classes
        return with_touching_objects_apart(self.mask, self.classes, self.regions)

    def __repr__(self) -> str:
        height, width = self.mask.shape
        return printable(f"<Prediction of {self.name}, {width}×{height}: {self.counts()}>")

    def _repr_html_(self) -> str:
        """What a notebook shows: the overlay, and each class's share of the pixels."""
        shape = scaled_shape(self.mask.shape, min(1, LONGEST_SHOWN_SIDE / max(self.mask.shape)))
        mask, classes = self.to_outline()
        no_data = None if self.no_data is None else resize_mask(self.no_data, shape)
        picture = overlay(resize(self.image, shape), resize_mask(mask, shape), classes, legend=False, no_data=no_data)
        encoded = base64.b64encode(png_bytes(picture)).decode()

        counts = self.counts()
        shown = {name: colour for name, colour in zip(counts, self.classes.colours, strict=True) if counts[name]}
        rows = [[name, f"{counts[name]:,}", percent(counts[name] / self.mask.size)] for name in shown]
        colours = [hex_colour(colour) for colour in shown.values()]
        table = html_table(["class", "pixels", "%"], rows, caption=self.name, colours=colours)
        return f'<img src="data:image/png;base64,{encoded}" alt="The predicted mask on its image">{table}'

    def _kept_logits(self) -> Array:
        if self.logits is None:
            raise IntarsiaError("Probabilities are kept only on request: call predict(..., probabilities=True).")
        return self.logits
