"""The argmax in contested cells: those of `upsampling` whose four corners do not agree on the winning class."""

import numpy as np

from intarsia.classes import Array
from intarsia.inference.upsampling import Band, softmax

CERTAIN = 65535  # a confidence of 1, as it is kept in uint16
LEAST_ODDS = 1e-30  # keeps their logarithm finite
MOST_VALUES_AT_ONCE = 1 << 19
USUAL_CONTENDERS = 4  # a pixel's winner and its index take as much room as so many classes
WORTH_NARROWING = 2000  # values in a cell that leaving out classes must stand to save, for the search to pay


def settle_contested(band: Band, winners: Array, mask: Array, confidence: Array | None) -> None:
    """Interpolate the logits in a band's contested cells, in chunks that bound the memory.

    Args:
        band: The logits.
        winners: The winning class at each of the band's corners.
        mask: The whole image's classes, in which those cells' pixels are set.
        confidence: Its confidences likewise, if they are wanted.
    """
    y, x = _contested_cells(band, winners)
    for cells in _chunks(len(y), values_per_cell=4 * band.logits.shape[2]):
        _settle(band, y[cells], x[cells], mask, confidence)


def _settle(band: Band, y: Array, x: Array, mask: Array, confidence: Array | None) -> None:
    """Set the pixels of the cells whose top left corners are (y, x)."""
    rows = band.rows
    columns = band.columns
    corners = _corners(band, y, x)
    values = softmax(corners) if band.softmax_first else corners

    pixels_per_cell = len(rows.pixels) * len(columns.pixels)
    likely_saving = pixels_per_cell * (corners.shape[-1] - USUAL_CONTENDERS)
    contenders = None
    if likely_saving > WORTH_NARROWING and confidence is None:  # a confidence depends on every class
        contenders = _contenders(corners)
        values = np.take_along_axis(values, contenders[None, None], axis=-1)

    for cells in _chunks(len(y), values_per_cell=pixels_per_cell * max(USUAL_CONTENDERS, values.shape[-1])):
        cell_rows = y[cells] + band.first_cell
        cell_columns = x[cells]
        row_fractions = rows.fractions.take(cell_rows, axis=1)
        column_fractions = columns.fractions.take(cell_columns, axis=1)
        blended = _interpolate(values[:, :, cells], row_fractions, column_fractions)
        if band.softmax_first:
            blended = np.log(blended + LEAST_ODDS)

        best = blended.max(axis=0)
        chosen = _first_true(blended == best)
        if contenders is not None:
            chosen = contenders[cells][np.arange(len(cell_rows)), chosen]
        row_starts = rows.pixels.take(cell_rows, axis=1) * mask.shape[1]
        flat_pixels = row_starts[:, None] + columns.pixels.take(cell_columns, axis=1)
        mask.reshape(-1)[flat_pixels] = chosen
        if confidence is not None:
            blended -= best
            confidence.reshape(-1)[flat_pixels] = CERTAIN / np.exp(blended, out=blended).sum(axis=0)


def _chunks(cell_count: int, values_per_cell: int) -> list[slice]:
    size = max(1, MOST_VALUES_AT_ONCE // values_per_cell)
    return [slice(start, start + size) for start in range(0, cell_count, size)]


def _contested_cells(band: Band, winners: Array) -> tuple[Array, Array]:
    """The row within the band, and the column, of each contested cell that holds any pixel."""
    top_left = winners[:-1, :-1]
    is_contested = (top_left != winners[1:, :-1]) | (top_left != winners[:-1, 1:]) | (top_left != winners[1:, 1:])
    has_pixels = band.rows.has_pixels[band.first_cell :][: len(top_left), None] & band.columns.has_pixels
    return np.divmod(np.flatnonzero(is_contested & has_pixels), top_left.shape[1])


def _corners(band: Band, y: Array, x: Array) -> Array:
    """(top and bottom, left and right, cells, classes): the logits of the cells whose top left corners are (y, x)."""
    _, width, classes = band.logits.shape
    corner_offsets = np.array([[0, 1], [width, width + 1]])
    return band.logits.reshape(-1, classes).take(corner_offsets[..., None] + y * width + x, axis=0)


def _contenders(corners: Array) -> Array:
    """(cells, some classes): the uint8 classes that may win in each cell, in order, and then others as padding.

    A class that one corner's winner beats at all four corners loses in every blend of them.
    """
    corners = corners.reshape(4, *corners.shape[2:])
    cells = np.arange(corners.shape[1])
    is_beaten = np.zeros(corners.shape[1:], bool)
    for winner in corners.argmax(axis=2):
        is_beaten |= (corners < corners[:, cells, winner, None]).all(axis=0)
    most = np.count_nonzero(~is_beaten, axis=1).max()
    return is_beaten.argsort(axis=1, kind="stable")[:, :most].astype(np.uint8)


def _interpolate(corners: Array, row_fractions: Array, column_fractions: Array) -> Array:
    """(classes, height, width, cells): the values at each pixel of some cells.

    The cells come last because they are the longest axis, and NumPy is quick only along the last.
    """
    top, bottom = np.ascontiguousarray(corners.swapaxes(2, 3))[:, :, :, None]  # (left and right, classes, 1, cells)

    # Blend the top corners with the bottom ones, and then the left edge with the right one.
    left, right = (top + (bottom - top) * row_fractions)[:, :, :, None]
    blended = (right - left) * column_fractions
    blended += left
    return blended


def _first_true(flags: Array) -> Array:
    """`flags.argmax(0)` as uint8, for 3-D flags of each class. This is many times faster than `argmax` itself."""
    last = len(flags) - 1
    places_from_end = np.arange(last, -1, -1, dtype=np.uint8)[:, None, None, None]
    return last - (flags.view(np.uint8) * places_from_end).max(axis=0)
