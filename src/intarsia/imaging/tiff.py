"""Decoding TIFF files, which may have any depth and any number of bands. tifffile is imported only for them."""

import logging
import math
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from PIL import Image

from intarsia.classes import Array
from intarsia.imaging.tiff_pages import Page, axes_of, main_series

if TYPE_CHECKING:
    from tifffile import TiffPage

TIFF_STARTS = (b"II", b"MM")  # little-endian and big-endian
ORIENTATION_TAG = 274  # EXIF, which other formats embed, uses TIFF's tags
NO_DATA_TAG = 42113  # GDAL's


def quieten_tifffile() -> None:
    """Keep tifffile's own messages off the terminal. Damage is raised instead, with the file's name."""
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class TiffDecoder:
    """One image of a TIFF file. Only its header is read until `decode` is called.

    Args:
        file: The open file.
        page: A page of a stack. Without one, the whole stack is one image, and its pages count as bands.

    Attributes:
        stored_shape: The height and width before the orientation is applied.
        bands: How many values a pixel has.
        orientation: The EXIF orientation, from 1 to 8.
        lossy: Whether compression may have changed the values.
        no_data_value: The value that is declared to mean no data, if there is one.
        is_float: Whether the values are floating-point.
    """

    def __init__(self, file: BinaryIO, page: Page | None = None) -> None:
        import tifffile

        file.seek(0)
        self._tiff = tifffile.TiffFile(file)
        self._page = page
        if page is None:
            self._series = main_series(self._tiff)
            self._header = self._series.keyframe
            sizes = dict(zip(axes_of(self._series), self._series.shape, strict=True))
            self.stored_shape = (sizes.get("Y", 1), sizes.get("X", 1))
            values = self._series.size
        else:
            self._header = self._plane_at(page.headers[0])
            self.stored_shape = (self._header.imagelength, self._header.imagewidth)
            values = self._header.size * len(page.headers)
        self.bands = values // max(1, math.prod(self.stored_shape))
        self.orientation = int(self._header.tags.valueof(ORIENTATION_TAG, 1))
        self.lossy = self._header.compression == tifffile.COMPRESSION.JPEG
        self.no_data_value = _declared_no_data(self._header, self._tiff.pages.first)
        self.is_float = self._header.sampleformat == tifffile.SAMPLEFORMAT.IEEEFP

    def decode(self) -> tuple[Array, Array | None]:
        """The (H, W, bands) values as they are stored and, where they are indices, their (N, 3) palette."""
        from tifffile import PHOTOMETRIC

        height, width = self.stored_shape
        if self._page is None:
            values = self._series.asarray()
            axes = axes_of(self._series)
        else:
            values = np.stack(self._read_planes(self._page))
            axes = "C" + self._header.axes
        values = np.moveaxis(values, (axes.index("Y"), axes.index("X")), (0, 1))
        values = values.reshape(height, width, -1)

        photometric = self._header.photometric
        if photometric == PHOTOMETRIC.PALETTE and self._header.colormap is not None:
            palette: Array = self._header.colormap.T
            if palette.max() > 255:  # the standard asks for 16 bits, but some writers store 8
                palette = palette >> 8
            return values, palette.astype(np.uint8)
        if photometric == PHOTOMETRIC.SEPARATED and values.dtype == np.uint8:
            inks = Image.frombytes("CMYK", (width, height), values[..., :4].tobytes())
            return np.asarray(inks.convert("RGB")), None
        if photometric == PHOTOMETRIC.MINISWHITE and values.dtype.kind == "u":
            return ~values, None
        return values, None

    def _plane_at(self, offset: int) -> TiffPage:
        """Read one header directly. Asking tifffile for it by number would walk all those before it."""
        from tifffile import TiffPage

        self._tiff.filehandle.seek(offset)
        return TiffPage(self._tiff, index=0)

    def _read_planes(self, page: Page) -> list[Array]:
        if page.raw_offsets is None:
            return [self._plane_at(offset).asarray() for offset in page.headers]
        stored_type = np.dtype(self._header.dtype).newbyteorder(self._tiff.byteorder)
        planes = []
        for offset in page.raw_offsets:
            self._tiff.filehandle.seek(offset)
            flat = self._tiff.filehandle.read_array(stored_type, self._header.size)
            planes.append(flat.reshape(self._header.shape))
        return planes


def _declared_no_data(header: TiffPage, first_header: TiffPage) -> float | None:
    """tifffile's own `nodata` will not do, since it is 0 where nothing is declared."""
    text = header.tags.valueof(NO_DATA_TAG) or first_header.tags.valueof(NO_DATA_TAG)
    if text is not None:
        with suppress(ValueError):  # not a number, so it matches no pixel
            return float(str(text).replace(",", "."))
    return None
