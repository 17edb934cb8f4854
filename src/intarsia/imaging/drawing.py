"""Masks drawn in colour, over photos, with legends."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from intarsia.classes import VOID, Array, Classes, Colour, default_colour, voc_colour
from intarsia.errors import IntarsiaError
from intarsia.imaging.masks import BLOCK_PIXELS, count_values
from intarsia.imaging.transforms import resize, scaled_shape, to_rgb8
from intarsia.utils.console import printable

OPACITY = 0.4
PIXELS_PER_OUTLINE = 600  # an outline is one pixel thicker for each so many of the picture's side
FEWEST_LEGEND_LINES = 3  # a legend may have more, up to a third of the picture's height
LONGEST_LABEL = 40  # characters
SMALLEST_TEXT = 10  # pixels
TEXT_LINES_PER_SIDE = 45  # a legend's text grows with the picture's shorter side
# Pillow's own font has only Latin letters. These come with Linux, Windows and macOS.
WIDE_FONTS = ("NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "msyh.ttc", "Arial Unicode.ttf", "DejaVuSans.ttf")


def colourise(mask: Array, classes: Classes) -> Array:
    """A mask as an RGB picture.

    Args:
        mask: (H, W) class indices, as uint8.
        classes: The classes, which give the colours.
    """
    colour_map = classes.palette().reshape(256, 1, 3)
    return cv2.applyColorMap(mask, colour_map)


def require_opacity(opacity: float) -> None:
    """Refuse an opacity that is not from 0 to 1.

    Args:
        opacity: What the user gave.
    """
    if not 0 <= opacity <= 1:
        raise IntarsiaError(f"--opacity must be from 0 (outlines only) to 1, not {opacity:g}.")


def overlay(
    image: Array,
    mask: Array,
    classes: Classes,
    *,
    legend: bool = True,
    opacity: float = OPACITY,
    no_data: Array | None = None,
) -> Array:
    """A photo with each region tinted and outlined in its class's colour, as 8-bit RGB. The background stays as it is.

    Args:
        image: (H, W, bands) pixels of any depth.
        mask: (H, W) class indices, as uint8.
        classes: The classes, which give the colours and the names.
        legend: Whether to name the classes in a strip below the picture.
        opacity: The strength of the tint, from 0 to 1.
        no_data: The (H, W) pixels that have no data. They are drawn black.
    """
    require_opacity(opacity)
    classes = brightened(classes)
    height, width = mask.shape
    strip = legend_strip(mask, classes) if legend else np.empty((0, width, 3), np.uint8)
    canvas = np.concatenate((to_rgb8(image), strip))
    thickness = max(1, round(math.sqrt(mask.size) / PIXELS_PER_OUTLINE))
    rows_per_block = max(thickness, BLOCK_PIXELS // width)
    for top in range(0, height, rows_per_block):
        bottom = min(height, top + rows_per_block)
        above = min(top, thickness)
        outlines = _outlines(mask[top - above : bottom + thickness], classes, thickness)
        _paint(canvas[top:bottom], mask[top:bottom], outlines[above : above + bottom - top], classes, opacity)
    if no_data is not None:
        canvas[:height][no_data] = 0
    return canvas


def brightened(classes: Classes) -> Classes:
    """Bright colours in place of VOC's, which labelling tools give by default, and which are too dark on a photo."""
    bright = {voc_colour(index): default_colour(index) for index in range(len(classes))}
    if not bright.keys() >= set(classes.colours):
        return classes
    return replace(classes, colours=tuple(bright[colour] for colour in classes.colours))


def _outlines(mask: Array, classes: Classes, thickness: int) -> Array:
    """The class that outlines each pixel, or VOID. An outline lies outside its region, so that it hides no speck."""
    # Of two regions that meet, the one of higher rank draws the line. The background and void have rank 0.
    ranks = np.arange(1, 257).astype(np.uint8)
    if classes.background is not None:
        ranks[classes.background] = 0
    own_rank = cv2.LUT(mask, ranks)
    highest_near = cv2.dilate(own_rank, np.ones((2 * thickness + 1, 2 * thickness + 1), np.uint8))
    return highest_near * (highest_near != own_rank) - np.uint8(1)


def _paint(picture: Array, mask: Array, outlines: Array, classes: Classes, opacity: float) -> None:
    tinted = cv2.addWeighted(picture, 1 - opacity, colourise(mask, classes), opacity, 0)
    cv2.copyTo(tinted, (mask != classes.background).view(np.uint8), picture)
    cv2.copyTo(colourise(outlines, classes), (outlines != VOID).view(np.uint8), picture)


def legend_strip(mask: Array, classes: Classes) -> Array:
    """An RGB strip as wide as the mask that names the classes, or if they are too many, those that the mask shows.

    Its height does not depend on what the mask shows, so all frames of a video get the same.

    Args:
        mask: (H, W) class indices, as uint8.
        classes: The classes, which give the colours and the names.
    """
    height, width = mask.shape
    text_size = max(SMALLEST_TEXT, min(height, width) // TEXT_LINES_PER_SIDE)

    def lines_of(indices: Iterable[int]) -> list[list[Array]]:
        entries = {classes.names[index]: classes.colours[index] for index in indices if index != classes.background}
        return _wrap([text_label(name, text_size, colour) for name, colour in entries.items()], width)

    lines = lines_of(range(len(classes)))
    line_height = len(text_label("", text_size))
    line_count = min(len(lines), max(FEWEST_LEGEND_LINES, height // 3 // line_height))
    if len(lines) > line_count:
        present, areas = count_values(mask)
        lines = lines_of(index for index in present[np.argsort(-areas)] if index < len(classes))

    strip = np.full((line_count * line_height, width, 3), 255, np.uint8)
    for number, labels in enumerate(lines[:line_count]):
        paste(strip, np.hstack(labels), top=number * line_height, left=0)
    return strip


def _wrap(labels: list[Array], width: int) -> list[list[Array]]:
    lines: list[list[Array]] = []
    used = 0
    for label in labels:
        if not lines or used + label.shape[1] > width:
            lines.append([])
            used = 0
        lines[-1].append(label)
        used += label.shape[1]
    return lines


def paste(canvas: Array, patch: Array, top: int, left: int) -> None:
    """Copy a patch onto a canvas, cutting off what does not fit.

    Args:
        canvas: The picture to change.
        patch: The picture to copy.
        top: The canvas's row at which the patch begins.
        left: The canvas's column at which it begins.
    """
    window = canvas[top : top + patch.shape[0], left : left + patch.shape[1]]
    window[...] = patch[: window.shape[0], : window.shape[1]]


@lru_cache(maxsize=512)
def text_label(text: str, size: int, colour: Colour | None = None) -> Array:
    """An RGB picture of a line of text on white.

    Args:
        text: What to write. Long text is cut short.
        size: The font's size in pixels.
        colour: The colour of a square before the text, or None for no square.
    """
    text = printable(text).replace("\n", " ")[:LONGEST_LABEL]
    font = _font(size, is_latin=text.isascii())
    margin = size // 4
    square_width = size if colour else 0
    text_left = square_width + 2 * margin
    width = text_left + int(font.getlength(text)) + 2 * margin
    height = size + 2 * margin + 1

    picture = Image.new("RGB", (width, height), "white")
    draw = ImageDraw.Draw(picture)
    if colour:
        draw.rectangle((margin, margin, margin + size, margin + size), fill=colour)
    draw.text((text_left, height / 2), text, fill="black", font=font, anchor="lm")  # anchored at its left middle
    return np.asarray(picture)


@lru_cache(maxsize=32)
def _font(size: int, is_latin: bool) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    if not is_latin:
        for name in WIDE_FONTS:
            with suppress(OSError):  # it is not installed
                return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def fitted_shape(shape: tuple[int, ...], longest: int) -> tuple[int, int]:
    """The height and width of an image once it is shrunk to fit a square. A small image is not enlarged.

    Args:
        shape: The image's shape.
        longest: The square's side.
    """
    scale = min(1, longest / max(shape[:2]))
    return scaled_shape(shape, scale)


def thumbnail(image: Array, longest: int) -> Array:
    """A small 8-bit RGB copy of an image.

    Args:
        image: (H, W, bands) pixels of any depth.
        longest: The most pixels that a side may have.
    """
    return to_rgb8(resize(image, fitted_shape(image.shape, longest)))
