"""Edits: what the page sends for each stroke, fill or undo. `page/js/edits.js` writes them.

An edit covers the whole mask, row by row, as runs. A run is two little-endian 32-bit numbers: its length, and then
256 × the value that the page saw there + the value that it wants. Where the two are equal, the run changes nothing.
A request may hold several edits, one after another.
"""

import numpy as np

from intarsia.classes import VOID, Array
from intarsia.errors import IntarsiaError

RUN = np.dtype([("length", "<u4"), ("after", "u1"), ("before", "u1"), ("unused", "<u2")])
MOST_EDITS = 200  # in one request


def apply_edits(mask: Array, content: bytes, class_count: int) -> Array:
    """The mask after some edits. A pixel changes only if it still holds what the page saw there.

    So a tab never overwrites what another has painted meanwhile, and an edit that is sent twice does no harm.

    Args:
        mask: The (H, W) mask as it is saved.
        content: The edits.
        class_count: How many classes there are.
    """
    pixels = mask.flatten()
    for runs in _split(content, mask.size, class_count):
        before = np.repeat(runs["before"], runs["length"])
        after = np.repeat(runs["after"], runs["length"])
        np.copyto(pixels, after, where=pixels == before)
    return pixels.reshape(mask.shape)


def _split(content: bytes, size: int, class_count: int) -> list[Array]:
    """The runs of each edit."""
    misfit = IntarsiaError("The edit does not fit the image. Reload the page.")
    if not content or len(content) % RUN.itemsize:
        raise misfit
    runs = np.frombuffer(content, RUN)
    ends = np.cumsum(runs["length"], dtype=np.int64)
    last_runs = np.flatnonzero(ends % size == 0)
    if not runs["length"].all() or ends[-1] != len(last_runs) * size or len(last_runs) > MOST_EDITS:
        raise misfit
    painted = runs["after"][runs["after"] != runs["before"]]
    if ((painted >= class_count) & (painted != VOID)).any():
        raise IntarsiaError("The edit has a class that does not exist. Reload the page.")
    return np.split(runs, last_runs[:-1] + 1)
