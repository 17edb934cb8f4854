"""How an imported network takes its images: what the user states, or else what its project does."""

import re
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from intarsia.errors import IntarsiaError, require_choice
from intarsia.models.base import Network
from intarsia.storage.card import Fit, Fitting, Preprocessing
from intarsia.storage.importers.base import Reading
from intarsia.storage.importers.normalisation import NAMED, UNIT, Normalisation, likeliest_normalisation, name_of

NATIVE = "native"
SMALLEST_SIDE = 32
LARGEST_SIDE = 4096
FITS = {
    "letterbox": "the image keeps its shape, between grey bars",
    "stretch": "both sides are resized to that size",
    "shorter": "the image keeps its shape, and its shorter side gets that size",
}
Positive = Annotated[float, Field(gt=0)]


class InputOptions(BaseModel):
    """The options that describe a checkpoint's input.

    Args:
        input_size: `WIDTHxHEIGHT`, one side, or `native` for each image's own size.
        fit: How an image is brought to that size.
        normalisation: One of the named ones.
        mean: One value, or one for each band. For 8-bit images it is for pixels from 0 to 1, as torchvision takes it.
        std: The standard deviation, given in the same way.
        dtype: The type of the training images' pixels.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    input_size: object = None  # `_parse_size` says what it takes
    fit: Fit | None = None
    normalisation: str | None = None
    mean: float | tuple[float, ...] | None = None
    std: Positive | tuple[Positive, ...] | None = None
    dtype: Literal["uint8", "uint16", "float32"] = "uint8"


def choose_inputs(stated: InputOptions, reading: Reading, network: Network) -> tuple[Preprocessing, list[str]]:
    """A checkpoint's preprocessing, and a line for each setting that was assumed.

    Args:
        stated: What the user gave.
        reading: What the checkpoint's project does.
        network: Its network, with its weights.
    """
    assumed = []
    multiple = network.output_stride if reading.needs_whole_strides else 1
    fitting = _fitting(stated, reading.fitting, multiple)
    if stated.input_size is None and not reading.is_fitting_fixed:
        assumed.append(f"input_size={_size_text(fitting)}: its project's default")
    if stated.fit is None and fitting and not reading.is_fitting_fixed:
        assumed.append(f"fit={fitting.fit}: {FITS[fitting.fit]}")

    bands = network.channels
    normalisation = _stated_normalisation(stated, bands) or reading.normalisation
    is_stated = (stated.normalisation, stated.mean, stated.std) != (None, None, None)
    if not is_stated and not reading.is_normalisation_fixed:
        default = reading.normalisation if bands in (1, 3) else UNIT
        normalisation, reason = likeliest_normalisation(network, bands, default)
        assumed.append(f"normalisation={name_of(normalisation)}: {reason}")

    mean, std = (values * (255 if stated.dtype == "uint8" else 1) for values in normalisation.for_bands(bands))
    preprocessing = Preprocessing(
        bands=bands,
        dtype=stated.dtype,
        mean=tuple(mean.tolist()),
        std=tuple(std.tolist()),
        scale=1,
        multiple=multiple,
        fitting=fitting,
        smallest_side=network.output_stride,
    )
    return preprocessing, assumed


def _fitting(stated: InputOptions, default: Fitting | None, multiple: int) -> Fitting | None:
    if stated.input_size == NATIVE or (stated.input_size is None and default is None):
        if stated.fit:
            raise IntarsiaError("The option fit needs a size, such as input_size=512x512.")
        return None
    size = default.size if default and stated.input_size is None else _parse_size(str(stated.input_size))
    fit = default.fit if default else "stretch"
    if fit == "shorter" and "x" in str(stated.input_size):
        fit = "stretch"
    fit = stated.fit or fit
    if fit != "shorter" and any(side % multiple for side in size):
        raise IntarsiaError(f"The sides of the option input_size must be multiples of {multiple} for this network.")
    return Fitting(fit, size)


def _parse_size(text: str) -> tuple[int, int]:
    """From WIDTHxHEIGHT, or one side, to a height and a width."""
    match = re.fullmatch(r"(\d{1,5})(?:x(\d{1,5}))?", text)
    size = (int(match[2] or match[1]), int(match[1])) if match else (0, 0)
    if not SMALLEST_SIDE <= min(size) <= max(size) <= LARGEST_SIDE:
        raise IntarsiaError(
            f"The option input_size cannot be '{text}'. Give {NATIVE}, one side or WIDTHxHEIGHT, "
            f"from {SMALLEST_SIDE} to {LARGEST_SIDE}."
        )
    return size


def _size_text(fitting: Fitting | None) -> str:
    if fitting is None:
        return NATIVE
    height, width = fitting.size
    return str(min(height, width)) if fitting.fit == "shorter" else f"{width}x{height}"


def _stated_normalisation(stated: InputOptions, bands: int) -> Normalisation | None:
    if stated.mean is None and stated.std is None and stated.dtype == "uint8":
        if stated.normalisation is None:
            return None
        require_choice("normalisation", stated.normalisation, NAMED)
        return NAMED[stated.normalisation]

    if stated.mean is None or stated.std is None or stated.normalisation:
        raise IntarsiaError("Give both mean and std, without normalisation. Images that are not 8-bit need them.")
    mean, std = (tuple(np.ravel(values).tolist()) for values in (stated.mean, stated.std))
    if not {len(mean), len(std)} <= {1, bands}:
        raise IntarsiaError(f"The options mean and std take one number, or one for each of the {bands} band(s).")
    return Normalisation(mean, std)
