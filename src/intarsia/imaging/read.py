"""The one image reader: upright, at full depth, with every band."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import BmpImagePlugin, GifImagePlugin, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from intarsia.classes import Array
from intarsia.errors import FileError, memory_for
from intarsia.imaging.raster import Raster, find_missing, wholly_missing
from intarsia.imaging.tiff import ORIENTATION_TAG, TIFF_STARTS, TiffDecoder, quieten_tifffile
from intarsia.imaging.tiff_pages import Page, find_pages
from intarsia.utils.files import require_regular

MAX_PIXELS = 500_000_000
MAX_VALUES = 2_000_000_000  # pixels times bands
MAX_BANDS = 256
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif")

# The EXIF orientations that need each of the three steps to an upright image.
TRANSPOSED = (5, 6, 7, 8)
FLIPPED_LEFT_RIGHT = (2, 3, 6, 7)
FLIPPED_TOP_BOTTOM = (3, 4, 7, 8)

# What a file's first bytes say, which Pillow does not pass on.
HEADER_BYTES = 26
PNG_BIT_DEPTH = 24
WEBP_CODEC = slice(8, 16)

# By the first two bytes. They are called directly, since `Image.open` applies a process-wide size limit
# that is not ours to change.
OPENERS: dict[bytes, Callable[[BinaryIO], Image.Image]] = {
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"\x89P": PngImagePlugin.PngImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    b"RI": WebPImagePlugin.WebPImageFile,
    b"GI": GifImagePlugin.GifImageFile,
}


class ImageFile:
    """An open image whose header has been read and whose size is within the limits. Get one from `open_image`.

    Args:
        file: The open file.
        name: Its name, for errors.
        page: Which page of a stack, from 0.

    Attributes:
        picture: Pillow's image, or None for a TIFF.
        stored_shape: The height and width before the orientation is applied.
        orientation: The EXIF orientation, from 1 to 8.
        bands: How many values a TIFF stores for each pixel, or how many Pillow finds in another format.
        lossy: Whether compression may have changed the values.
        no_data_value: The value that a TIFF declares to mean no data, if any.
        may_lack_data: Whether any value can be missing, through that declaration or as NaN.
    """

    def __init__(self, file: BinaryIO, name: Path | str, page: int | None = None) -> None:
        self.file = file
        self.no_data_value: float | None = None
        self.may_lack_data = False
        self.picture: Image.Image | None = None
        header = file.read(HEADER_BYTES)
        file.seek(0)
        signature = header[:2]
        if signature in TIFF_STARTS:
            quieten_tifffile()
            self._tiff = TiffDecoder(file, _locate_page(file, name, page))
            self.stored_shape = self._tiff.stored_shape
            self.bands = self._tiff.bands
            require_size(name, *self.stored_shape, bands=self.bands)
            self.orientation = self._tiff.orientation
            self.lossy = self._tiff.lossy
            self.no_data_value = self._tiff.no_data_value
            self.may_lack_data = self._tiff.is_float or self.no_data_value is not None
        elif page:
            raise FileError(name, f"is a single image, so it has no page {page}.")
        elif signature in OPENERS:
            self.picture = OPENERS[signature](file)
            self.stored_shape = (self.picture.height, self.picture.width)
            self.bands = len(self.picture.getbands())
            require_size(name, *self.stored_shape)
            self.orientation = orientation_of(self.picture)
            self.lossy = self.picture.format == "JPEG" or header[WEBP_CODEC] == b"WEBPVP8 "
            self._is_16_bit_png = self.picture.format == "PNG" and header[PNG_BIT_DEPTH] == 16
        else:
            cause = "is not a JPEG, PNG, TIFF, BMP, WebP or GIF image" if header else "is empty"
            raise FileError(name, f"{cause}. Replace or remove it.")

    @property
    def shape(self) -> tuple[int, int]:
        """The upright height and width."""
        height, width = self.stored_shape
        return (width, height) if self.orientation in TRANSPOSED else (height, width)

    def decode(self) -> tuple[Array, Array | None]:
        """Upright (H, W, bands) values and, where they are indices, their (N, 3) palette."""
        if self.picture is None:
            values, palette = self._tiff.decode()
        elif self._is_16_bit_png or (self.picture.format == "JPEG" and self.picture.mode != "CMYK"):
            values = self._decode_with_opencv(self.picture.mode)
            palette = None
        elif self.picture.format == "PNG" and self.picture.mode == "RGB" and "transparency" not in self.picture.info:
            values = self._decode_rgb_png(self.picture)
            palette = None
        else:
            values, palette = picture_values(self.picture)
        return upright(np.atleast_3d(values), self.orientation), palette

    def _decode_rgb_png(self, picture: Image.Image) -> Array:
        """libspng is a quarter faster than Pillow, but stricter, so Pillow has the last word on a faulty file."""
        import imagecodecs

        self.file.seek(0)
        try:
            return imagecodecs.spng_decode(self.file.read())
        except imagecodecs.SpngError:
            return np.asarray(picture)

    def _decode_with_opencv(self, mode: str) -> Array:
        """OpenCV is faster than Pillow on JPEG, and keeps all 16 bits of a colour PNG."""
        if mode == "RGB":
            flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
        else:
            flags = cv2.IMREAD_UNCHANGED
        self.file.seek(0)
        values = cv2.imdecode(np.frombuffer(self.file.read(), np.uint8), flags)
        if values is None:
            raise OSError("the data ends early or is corrupt")
        if values.ndim == 3 and values.shape[2] == 4:
            return cv2.cvtColor(values, cv2.COLOR_BGRA2RGBA)
        return values


def _locate_page(file: BinaryIO, name: Path | str, page: int | None) -> Page | None:
    if page is None:
        return None
    pages = find_pages(file)
    if not 0 <= page < max(1, len(pages)):
        raise FileError(name, f"has {len(pages)} page(s), numbered from 0, so it has no page {page}.")
    return pages[page] if len(pages) > 1 else None


@contextmanager
def open_image(path: Path | str, content: bytes | None = None, page: int | None = None) -> Iterator[ImageFile]:
    """Open an image and read its header. Any failure to decode inside the block becomes a FileError.

    Args:
        path: The file.
        content: Its bytes, where `path` only names them.
        page: Which page of a stack, from 0. Without it, all of a stack's pages are the bands of one image.
    """
    with open_bytes(path, content) as file:
        yield ImageFile(file, path, page)


@contextmanager
def open_bytes(path: Path | str, content: bytes | None = None) -> Iterator[BinaryIO]:
    """Open a file of pixels. Any failure inside the block becomes a FileError.

    Args:
        path: The file.
        content: Its bytes, where `path` only names them.
    """
    try:
        if content is None:
            require_regular(path)
        with memory_for(path), open(path, "rb") if content is None else io.BytesIO(content) as file:
            yield file
    except FileError:
        raise
    except FileNotFoundError:
        raise FileError(path, "does not exist.") from None
    except PermissionError as error:
        raise FileError(path, f"cannot be read: {error.strerror}.") from None
    except Exception as error:  # decoders raise all manner of types on damaged files
        raise FileError(path, f"is truncated or damaged ({error}). Replace or remove it.") from None


def require_size(name: Path | str, height: int, width: int, bands: int = 1) -> None:
    """Refuse an image that is empty or past the limits, before any memory is taken for it.

    Args:
        name: The image's file, for the error.
        height: Its height in pixels.
        width: Its width in pixels.
        bands: How many values a pixel has.
    """
    if min(height, width, bands) < 1:
        raise FileError(name, f"has no pixels: its size is {width}×{height}.")
    if height * width > MAX_PIXELS or height * width * bands > MAX_VALUES or bands > MAX_BANDS:
        raise FileError(
            name,
            f"is {width}×{height} with {bands} band(s), past the limit of {MAX_PIXELS:,} pixels, {MAX_BANDS} bands "
            f"or {MAX_VALUES:,} values. Cut it into smaller images.",
        )


def orientation_of(picture: Image.Image) -> int:
    """An image's EXIF orientation. It is 1, which means upright, if none is stated.

    Args:
        picture: An open Pillow image.
    """
    if "exif" not in picture.info:  # asking a PNG for EXIF that its header lacks would decode the whole file
        return 1
    orientation = picture.getexif().get(ORIENTATION_TAG, 1)
    return orientation if isinstance(orientation, int) else 1


def upright(values: Array, orientation: int) -> Array:
    """Turn an image or a mask the way that it is meant to be seen.

    Args:
        values: The pixels as they are stored.
        orientation: Their EXIF orientation, from 1 to 8.
    """
    if orientation in TRANSPOSED:
        values = values.swapaxes(0, 1)
    if orientation in FLIPPED_LEFT_RIGHT:
        values = values[:, ::-1]
    if orientation in FLIPPED_TOP_BOTTOM:
        values = values[::-1]
    return np.ascontiguousarray(values)


def picture_values(picture: Image.Image) -> tuple[Array, Array | None]:
    """A Pillow image's values and, where they are indices, their (N, 3) palette.

    Args:
        picture: The image. Colour spaces such as CMYK are converted to RGB.
    """
    if picture.mode == "P":
        indices = np.asarray(picture)
        palette = np.array(picture.getpalette() or [], np.uint8).reshape(-1, 3)
        return indices, palette
    if picture.mode in ("CMYK", "YCbCr", "HSV", "LAB", "PA", "RGBX"):
        picture = picture.convert("RGB")
    return np.asarray(picture), None


def read_raster(path: Path | str, content: bytes | None = None, page: int | None = None) -> Raster:
    """An image's upright pixels, together with where it has no data.

    Args:
        path: The file.
        content: Its bytes, where `path` only names them.
        page: Which page of a stack, from 0. Without it, all of a stack's pages are the bands of one image.
    """
    with open_image(path, content, page) as image:
        values, palette = image.decode()
        return Raster.of(values, palette, image.no_data_value)


def read_image(path: Path | str, content: bytes | None = None, page: int | None = None) -> Array:
    """An image's upright (H, W, bands) pixels, as uint8, uint16 or finite float32.

    Args:
        path: The file.
        content: Its bytes, where `path` only names them.
        page: Which page of a stack, from 0. Without it, all of a stack's pages are the bands of one image.
    """
    return read_raster(path, content, page).pixels


def read_missing(path: Path | str, page: int | None = None) -> Array | None:
    """Which of an image's (H, W, bands) stored values are missing, or None if none is.

    Only a TIFF that declares a no-data value, or whose floats may be NaN, is decoded.

    Args:
        path: The file.
        page: Which page of a stack, from 0.
    """
    if not is_tiff_name(path):
        return None
    with open_image(path, page=page) as image:
        if not image.may_lack_data:
            return None
        values, _ = image.decode()
        return find_missing(values, image.no_data_value)


def read_no_data(path: Path | str, page: int | None = None) -> Array | None:
    """The (H, W) pixels that lack data in every band, or None if there are none. It costs what `read_missing` does.

    Args:
        path: The file.
        page: Which page of a stack, from 0.
    """
    return wholly_missing(read_missing(path, page))


def image_shape(path: Path | str, content: bytes | None = None, page: int | None = None) -> tuple[int, int]:
    """An image's upright height and width, from its header alone.

    Args:
        path: The file.
        content: Its bytes, where `path` only names them.
        page: Which page of a stack, from 0. Without it, all of a stack's pages are the bands of one image.
    """
    with open_image(path, content, page) as image:
        return image.shape


def count_pages(path: Path | str) -> int:
    """How many pages a TIFF stack has, from its headers alone. Any other image has 1.

    Args:
        path: The file. Only a TIFF is opened.
    """
    if not is_tiff_name(path):
        return 1
    with open_bytes(path) as file:
        if file.read(2) not in TIFF_STARTS:
            return 1
        quieten_tifffile()
        return max(1, len(find_pages(file)))


def is_image_name(name: str) -> bool:
    """Whether a file's extension is that of an image that we read.

    Args:
        name: The file's name or path.
    """
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_tiff_name(name: Path | str) -> bool:
    """Whether a file's extension is that of a TIFF.

    Args:
        name: The file's name or path.
    """
    return str(name).lower().endswith((".tif", ".tiff"))
