"""Pictures of a part of one image, to embed in the page."""

import base64
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from intarsia.classes import VOID, VOID_COLOUR, Array, Classes, Colour
from intarsia.evaluation.label_errors import Box
from intarsia.evaluation.report.regions import crop_around
from intarsia.evaluation.report.tables import NO_CLASS
from intarsia.imaging.drawing import overlay, thumbnail
from intarsia.imaging.masks import count_values
from intarsia.imaging.transforms import resize, resize_mask, scaled_shape, to_rgb8
from intarsia.imaging.write import jpeg_bytes

Legend = list[tuple[str, Colour]]

PANEL_SIDE = 800
WHOLE_SIDE = 560
WHOLE_SIDE_PER_THICKNESS = 70  # its frame has to show when the picture is very small
MOST_ENLARGED = 4  # beyond this, the browser enlarges as well for fewer bytes
JPEG_QUALITY = 75
MASK_OPACITY = 0.4
ERROR_OPACITY = 0.8
FRAME_MARGIN = 12  # pixels between a box and the frame drawn round it
FRAME_COLOUR = (255, 214, 10)
BLACK = (0, 0, 0)

# What became of a pixel. Orange and blue suit the common kinds of colour blindness, and other errors are dimmer.
UNMARKED, FOUND, MISSED, FALSE_ALARM, OTHER_ERROR = range(5)
OUTCOMES = Classes(
    names=("background", "found", "missed", "false alarm", "other error"),
    colours=(BLACK, (236, 240, 245), (255, 140, 0), (30, 170, 255), (125, 62, 110)),
)


class Panel(NamedTuple):
    """One picture.

    Args:
        source: Its data URI.
        legend: The names of the colours in it.
    """

    source: str
    legend: Legend


@dataclass(frozen=True)
class Scene:
    """An image with its two masks.

    Args:
        image: (H, W, bands) pixels.
        truth: The labelled mask.
        predicted: The predicted mask.
        classes: The masks' classes.
    """

    image: Array
    truth: Array
    predicted: Array
    classes: Classes

    def close_up(self, crop: Box) -> Scene:
        """A part of the scene as 8-bit RGB, at the size at which the page holds it.

        Args:
            crop: The part.
        """
        left, top, width, height = crop
        window = np.s_[top : top + height, left : left + width]
        shape = scaled_shape((height, width), min(MOST_ENLARGED, PANEL_SIDE / max(height, width)))
        return Scene(
            image=to_rgb8(resize(self.image[window], shape)),
            truth=resize_mask(self.truth[window], shape),
            predicted=resize_mask(self.predicted[window], shape),
            classes=self.classes,
        )


def draw_suspect(scene: Scene, box: Box) -> dict[str, Panel]:
    """Draw a region's photo, labels and prediction with a frame round it, and where it lies. The keys are captions.

    Args:
        scene: The whole image.
        box: The region.
    """
    crop = crop_around(box, scene.truth.shape)
    pictures = _draw_masks(scene.close_up(crop))
    for picture, _ in pictures.values():
        _draw_frame(picture, box, crop)
    return _encode(pictures | {"Whole image": _draw_whole(scene, box)})


def draw_errors(scene: Scene, box: Box, target: int) -> dict[str, Panel]:
    """Draw a region's photo, labels, prediction and errors, and where it lies. The keys are captions.

    Args:
        scene: The whole image.
        box: The region.
        target: The class whose misses and false alarms are told apart.
    """
    crop = crop_around(box, scene.truth.shape)
    close_up = scene.close_up(crop)
    errors = {"Errors": _draw_outcomes(close_up, target), "Whole image": _draw_whole(scene, crop)}
    return _encode(_draw_masks(close_up) | errors)


def draw_mask(photo: Array, mask: Array, classes: Classes) -> Array:
    """Tint a photo by class, with white boundaries that show whatever the colours are.

    Args:
        photo: (H, W, 3) uint8 pixels.
        mask: (H, W) class indices.
        classes: The classes.
    """
    picture = overlay(photo, mask, classes, legend=False, opacity=MASK_OPACITY)
    edges = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return cv2.copyTo(np.full_like(picture, 255), edges, picture)


def data_uri(rgb: Array) -> str:
    """Encode a picture as a JPEG that can stand in an `<img src>`.

    Args:
        rgb: (H, W, 3) uint8 pixels.
    """
    encoded = base64.b64encode(jpeg_bytes(rgb, JPEG_QUALITY)).decode()
    return f"data:image/jpeg;base64,{encoded}"


def _encode(pictures: dict[str, tuple[Array, Legend]]) -> dict[str, Panel]:
    return {caption: Panel(data_uri(picture), legend) for caption, (picture, legend) in pictures.items()}


def _draw_masks(scene: Scene) -> dict[str, tuple[Array, Legend]]:
    pictures: dict[str, tuple[Array, Legend]] = {"Photo": (scene.image.copy(), [])}
    for caption, mask in (("Labels", scene.truth), ("Prediction", scene.predicted)):
        pictures[caption] = draw_mask(scene.image, mask, scene.classes), _legend(mask, scene.classes)
    return pictures


def _draw_outcomes(scene: Scene, target: int) -> tuple[Array, Legend]:
    is_labelled_target = scene.truth == target
    is_predicted_target = scene.predicted == target
    outcomes = np.full(scene.truth.shape, UNMARKED, np.uint8)
    outcomes[is_labelled_target] = FOUND
    outcomes[scene.truth != scene.predicted] = OTHER_ERROR
    outcomes[is_labelled_target & ~is_predicted_target] = MISSED
    outcomes[is_predicted_target & ~is_labelled_target] = FALSE_ALARM
    outcomes[scene.truth == VOID] = UNMARKED

    dark_grey = cv2.cvtColor(scene.image, cv2.COLOR_RGB2GRAY) // 2
    picture = overlay(dark_grey[..., None], outcomes, OUTCOMES, legend=False, opacity=ERROR_OPACITY)
    return picture, _legend(outcomes, OUTCOMES)


def _draw_whole(scene: Scene, box: Box) -> tuple[Array, Legend]:
    height, width = scene.truth.shape
    photo = thumbnail(scene.image, WHOLE_SIDE)
    picture = photo.copy()  # a small image is its own thumbnail, and must stay as it is
    _draw_frame(picture, box, (0, 0, width, height), thickness=max(1, max(photo.shape) // WHOLE_SIDE_PER_THICKNESS))
    return picture, []


def _legend(mask: Array, classes: Classes) -> Legend:
    """The classes that are tinted in this mask."""
    legend = []
    present, _ = count_values(mask)
    for index in present.tolist():
        if index == VOID:
            legend.append((NO_CLASS, VOID_COLOUR))
        elif index != classes.background:
            legend.append((classes.names[index], classes.colours[index]))
    return legend


def _draw_frame(picture: Array, box: Box, crop: Box, thickness: int = 3) -> None:
    """Frame the box in place, in a picture that shows `crop`. A dark edge makes the frame show on any picture."""
    left, top, width, height = box
    crop_left, crop_top, crop_width, _ = crop
    scale = picture.shape[1] / crop_width
    frame = (
        round((left - crop_left) * scale - FRAME_MARGIN),
        round((top - crop_top) * scale - FRAME_MARGIN),
        round(width * scale + 2 * FRAME_MARGIN),
        round(height * scale + 2 * FRAME_MARGIN),
    )
    cv2.rectangle(picture, frame, BLACK, thickness + 2)
    cv2.rectangle(picture, frame, FRAME_COLOUR, thickness)
