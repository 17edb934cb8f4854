"""Which planes of a TIFF make up each page of a stack, and where in the file they lie.

A plane is what TIFF itself calls a page. Ours is one position in depth or time, with all of its channels.
"""

import math
import os
import struct
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPageSeries

BAND_AXES = "CSE"  # tifffile's letters for channels, the samples of a pixel, and wavelengths
MOST_TRAILING_BANDS = 16
STACKS_REMEMBERED = 4096


@dataclass(frozen=True, slots=True)
class Page:
    """Where one page of a stack is stored.

    Args:
        headers: The file offset of the header that describes each of its planes.
        raw_offsets: The offset of each plane's values, if they are uncompressed. Such planes share one header, since
            ImageJ writes no others in a large file.
    """

    headers: tuple[int, ...]
    raw_offsets: tuple[int, ...] | None = None


@dataclass(frozen=True)
class _FileVersion:
    """A file as it is at present, so that a changed one is indexed again."""

    path: str
    size: int
    modified: int


def find_pages(file: BinaryIO) -> tuple[Page, ...]:
    """A TIFF's pages in order. Finding them walks the whole file, so the answer is remembered.

    Args:
        file: The open file, or its bytes in memory.
    """
    import tifffile

    path = getattr(file, "name", None)
    if path is None:
        file.seek(0)
        return _index(tifffile.TiffFile(file))
    status = os.fstat(file.fileno())
    return _index_file(_FileVersion(os.path.abspath(path), status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=STACKS_REMEMBERED)
def _index_file(version: _FileVersion) -> tuple[Page, ...]:
    import tifffile

    with tifffile.TiffFile(version.path) as tiff:
        return _index(tiff)


def main_series(tiff: TiffFile) -> TiffPageSeries:
    """A file's first run of like planes that is not marked as a preview.

    Args:
        tiff: The open file.
    """
    return next((series for series in tiff.series if not series.keyframe.is_reduced), tiff.series[0])


def axes_of(series: TiffPageSeries) -> str:
    """A letter for each axis of a series, with Y and X for the rows and columns.

    Args:
        series: A run of like planes.
    """
    # Unless told otherwise, tifffile saves a (height, width, bands) array as one narrow plane for each row.
    if series.axes == "QYX" and series.shape[2] <= MOST_TRAILING_BANDS < min(series.shape[:2]):
        return "YXS"
    return series.axes


def _index(tiff: TiffFile) -> tuple[Page, ...]:
    main = main_series(tiff)
    if _is_cut_short(tiff, main):
        raise OSError("some of its pages are missing")
    parts = [series for series in tiff.series if series is main or _continues(main, series)]
    pages = [page for series in parts for page in _pages_of(series, tiff)]
    if len(parts) > 1 and main.kind == "generic":  # tifffile has grouped the planes by their size
        position = {plane.offset: number for number, plane in enumerate(tiff.pages)}
        pages = [page for page in pages if page.headers[0] in position]
        pages.sort(key=lambda page: position[page.headers[0]])
    return tuple(pages)


def _is_cut_short(tiff: TiffFile, main: TiffPageSeries) -> bool:
    """Whether a stack has lost its end. tifffile reads such a file as a shorter one."""
    first = main.keyframe
    file_size = tiff.filehandle.size
    links_past_end = _links_past_end(tiff)
    if len(tiff.pages) > 1:
        return links_past_end
    promised = tiff.imagej_metadata.get("images", 1) if tiff.imagej_metadata else 1
    lacks_promised = first.is_final and promised > 1 and promised * first.nbytes > file_size
    if file_size < 2 * sum(first.databytecounts):
        # A lone image may have rubbish in its link to the next, or the description of the stack that it came from.
        return links_past_end and lacks_promised
    return links_past_end or lacks_promised


def _links_past_end(tiff: TiffFile) -> bool:
    last_link = tiff.pages.next_page_offset
    if last_link is None:
        return False
    tiff.filehandle.seek(last_link)
    (next_header,) = struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))
    return bool(next_header >= tiff.filehandle.size)


def _continues(main: TiffPageSeries, other: TiffPageSeries) -> bool:
    """Whether a series holds further pages, and not an overview, a thumbnail or a transparency mask."""
    first = main.keyframe
    plane = other.keyframe
    if plane.is_reduced or plane.is_mask:
        return False
    half_height = math.ceil(first.imagelength / 2)
    half_width = math.ceil(first.imagewidth / 2)
    is_small = plane.imagelength <= half_height and plane.imagewidth <= half_width
    return not is_small and plane.dtype == first.dtype and plane.samplesperpixel == first.samplesperpixel


def _pages_of(series: TiffPageSeries, tiff: TiffFile) -> list[Page]:
    keyframe = series.keyframe
    groups = _plane_numbers(series)
    start = None if series.is_multifile else series.dataoffset
    if start is not None:
        return [
            Page((keyframe.offset,) * len(group), tuple(start + number * keyframe.nbytes for number in group))
            for group in groups
        ]
    # An OME-TIFF may describe planes that lie in other files, or that were never recorded.
    headers = {number: plane.offset for number, plane in enumerate(series) if plane and plane.parent is tiff}
    complete = [group for group in groups if all(number in headers for number in group)]
    return [Page(tuple(headers[number] for number in group)) for group in complete]


def _plane_numbers(series: TiffPageSeries) -> list[list[int]]:
    """For each page, the numbers of its planes within the series."""
    axes = axes_of(series)
    planes = series.size // max(1, series.keyframe.size)
    outer_axes = 0  # how many of the first axes run across planes, and not within one
    while math.prod(series.shape[:outer_axes]) < planes:
        outer_axes += 1
    if "Y" in axes[:outer_axes]:
        return [list(range(planes))]

    numbers = np.arange(planes).reshape(series.shape[:outer_axes])
    page_axes = [axis for axis in range(outer_axes) if axes[axis] not in BAND_AXES]
    pages = math.prod(series.shape[axis] for axis in page_axes)
    pages_first = np.moveaxis(numbers, page_axes, range(len(page_axes)))
    return [list(group) for group in pages_first.reshape(pages, -1).tolist()]
