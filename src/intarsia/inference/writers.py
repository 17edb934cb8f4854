"""Each `--save` kind, as the files that it makes of one prediction."""

import io
import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from intarsia.classes import VOID, Array, Classes
from intarsia.errors import FileError, require_choice
from intarsia.imaging.drawing import OPACITY, require_opacity
from intarsia.imaging.geo import feature_collection, read_georeference
from intarsia.imaging.masks import NAMES_KEY
from intarsia.imaging.polygons import simplified
from intarsia.imaging.transforms import to_rgb8
from intarsia.imaging.write import jpeg_bytes, plain_tiff_bytes, png_bytes
from intarsia.inference.prediction import Prediction

MASK_VALUES = ("index", "dataset")
INPUT_SUFFIX = "*"  # stands for the input's own suffix
LABELME_JPEG_QUALITY = 95  # high, since the picture may be trained on
MOST_PROBABILITIES = 500_000_000  # of one image; they take 2 GB, and as much again while they are written

Files = Iterator[tuple[str, bytes]]  # the suffix and the content of each


@dataclass(frozen=True)
class Style:
    """The user's choices of how results look.

    Args:
        mask_values: `index`, or `dataset` for the training masks' own ids or colours.
        opacity: The strength of an overlay's tint, from 0 to 1.
        legend: Whether an overlay has a strip below it that names the classes.
    """

    mask_values: str = "index"
    opacity: float = OPACITY
    legend: bool = True

    def __post_init__(self) -> None:
        require_choice("--mask-values", self.mask_values, MASK_VALUES)
        require_opacity(self.opacity)


@dataclass(frozen=True)
class Kind:
    """One kind of result.

    Args:
        folder: Its folder within --out.
        suffixes: Every suffix that it may write.
        files: Makes the files of one prediction. It is also given the style, and the stem that the files will have.
        draw_frame: Draws a frame of an output video. A kind without it writes its files for each frame instead.
    """

    folder: str
    suffixes: tuple[str, ...]
    files: Callable[[Prediction, Style, str], Files]
    draw_frame: Callable[[Prediction, Style], Array] | None = None


def compact_json(document: object) -> bytes:
    """JSON without spaces, since polygons make large files.

    Args:
        document: Plain dictionaries, lists and values.
    """
    return json.dumps(document, separators=(",", ":"), check_circular=False).encode()


def labelme_class_list(classes: Classes) -> tuple[str, bytes]:
    """The list of classes that labelme needs beside the drafts: its path within --out, and its content.

    Args:
        classes: The model's classes.
    """
    from intarsia.data.formats import labelme  # loads every dataset format

    return f"{KINDS['labelme'].folder}/{labelme.LABELS_FILE}", labelme.labels_text(classes).encode()


def _mask_files(prediction: Prediction, style: Style, stem: str) -> Files:
    """A PNG, and for a georeferenced input a GeoTIFF too."""
    classes = prediction.classes
    no_data: int | Array | None
    palette = None
    text = {}
    if style.mask_values == "index":
        values = prediction.mask
        no_data = VOID
        palette = classes.palette()
        text = {NAMES_KEY: json.dumps(classes.names)}
    elif classes.ids is None:
        values = prediction.colour()
        no_data = prediction.no_data
    else:
        values, no_data = _as_ids(prediction.mask, classes.ids)
    yield ".png", png_bytes(values, palette, text)

    georeference = read_georeference(prediction.name)
    if georeference:
        yield ".tif", georeference.tiff_bytes(values, palette, no_data)


def _as_ids(mask: Array, ids: Sequence[int]) -> tuple[Array, int]:
    """The mask in the ids that the training masks had, and its value for void: the largest that no class has."""
    dtype = np.uint8 if max(ids) < 256 else np.uint16
    void_id = next(value for value in range(np.iinfo(dtype).max, -1, -1) if value not in ids)
    table = np.full(VOID + 1, void_id, dtype)
    table[: len(ids)] = np.array(ids).astype(dtype)
    return table[mask], void_id


def _overlay_files(prediction: Prediction, style: Style, stem: str) -> Files:
    yield ".jpg", jpeg_bytes(_overlay_frame(prediction, style))


def _overlay_frame(prediction: Prediction, style: Style) -> Array:
    return prediction.overlay(legend=style.legend, opacity=style.opacity)


def _colour_files(prediction: Prediction, style: Style, stem: str) -> Files:
    yield ".png", png_bytes(prediction.colour())


def _colour_frame(prediction: Prediction, style: Style) -> Array:
    return prediction.colour()


def _cutout_files(prediction: Prediction, style: Style, stem: str) -> Files:
    opaque = cv2.cvtColor(to_rgb8(prediction.image), cv2.COLOR_RGB2RGBA)
    yield ".png", png_bytes(_without_background(opaque, prediction, style))


def _cutout_frame(prediction: Prediction, style: Style) -> Array:
    return _without_background(prediction.image, prediction, style)


def _without_background(image: Array, prediction: Prediction, style: Style) -> Array:
    """The image with zeros on the background, which is then black, or clear if there is an alpha band."""
    is_foreground = prediction.mask != (prediction.background or 0)
    if prediction.no_data is not None:
        is_foreground &= ~prediction.no_data
    return cv2.copyTo(image, is_foreground.view(np.uint8))


def _labelme_files(prediction: Prediction, style: Style, stem: str) -> Files:
    """The image goes beside its polygons, so that the folder opens in labelme and trains as it is."""
    from intarsia.data.formats import labelme

    if os.path.isfile(prediction.name):
        source = Path(prediction.name)
        suffix = source.suffix
        yield suffix, source.read_bytes() if prediction.page is None else plain_tiff_bytes(prediction.image)
    else:
        suffix = ".jpg"
        yield suffix, jpeg_bytes(prediction.image, LABELME_JPEG_QUALITY)
    draft = labelme.document(*prediction.to_outline(), stem + suffix)
    for shape in draft["shapes"]:
        shape["points"] = simplified(np.array(shape["points"])).tolist()
    yield ".json", compact_json(draft)


def _geojson_files(prediction: Prediction, style: Style, stem: str) -> Files:
    georeference = read_georeference(prediction.name)
    yield ".geojson", compact_json(feature_collection(*prediction.to_outline(), georeference))


def _probability_files(prediction: Prediction, style: Style, stem: str) -> Files:
    """An array for NumPy, and for a georeferenced input a GeoTIFF with a band for each class too."""
    count = prediction.mask.size * len(prediction.classes)
    if count > MOST_PROBABILITIES:
        cause = f"would have {count:,} probabilities, and the most is {MOST_PROBABILITIES:,}."
        raise FileError(prediction.name, f"{cause} Cut it into smaller images, or leave them out of --save.")
    probabilities = prediction.probabilities
    file = io.BytesIO()
    np.save(file, probabilities)
    yield ".npy", file.getvalue()

    georeference = read_georeference(prediction.name)
    if georeference:
        yield ".tif", georeference.tiff_bytes(probabilities.transpose(1, 2, 0), None, prediction.no_data)


KINDS = {
    "mask": Kind("masks", (".png", ".tif"), _mask_files),
    "overlay": Kind("overlays", (".jpg",), _overlay_files, draw_frame=_overlay_frame),
    "colour": Kind("colour", (".png",), _colour_files, draw_frame=_colour_frame),
    "cutout": Kind("cutouts", (".png",), _cutout_files, draw_frame=_cutout_frame),
    "labelme": Kind("labelme", (".json", INPUT_SUFFIX), _labelme_files),
    "geojson": Kind("geojson", (".geojson",), _geojson_files),
    "probabilities": Kind("probabilities", (".npy", ".tif"), _probability_files),
}
