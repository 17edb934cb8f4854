"""Finding images that are the same picture, or nearly, without comparing every pair."""

import math
from collections.abc import Hashable, Iterator, Sequence

import cv2
import numpy as np

from intarsia.classes import Array

SIDE = 24  # of a thumbnail, in pixels
LIKENESS = 0.985  # correlation of thumbnails; recompression, resizing and exposure stay above it
FREQUENCIES = 8  # of the hash's cosines, along each axis
HASH_BITS = FREQUENCIES**2
ROTATIONS = 8  # of the hash, each of which gets a sort
NEIGHBOURS = 6  # how far apart in a sort two images are still compared
MOST_DIFFERING_BITS = 12
BLOCK = 8192  # thumbnails held as floats at a time

# Finding the copies among lookalikes.
PARTNERS = 3  # how many of its likest neighbours an image is examined against
CROWD = 512  # lookalikes that are all compared with each other
DETAIL_SCALE = 400  # spreads a row of unit length over the range of int8
CALM_CONTRAST = 20  # grey levels; detail counts less where the contrast around it is higher
NOISE = 4  # grey levels by which a copy's thumbnail may differ anywhere
EDGE_NOISE = 0.1  # of the local contrast, by which it may differ further
LEAST_USUAL_DIFFERENCE = 0.25  # in units of that noise
CHANGED_PIXELS = 3  # of a thumbnail: the smallest subject that is told from noise
# How many times the usual difference the largest ones are. Noise is spread evenly, and a subject is not.
SUSPECT_PEAK = 3.5
CERTAIN_PEAK = 7
LEAST_DETAIL_LIKENESS = 0.85  # a correlation, which clears a pair with a suspect peak


def fingerprint(image: Array) -> Array:
    """A tiny grey thumbnail, stretched to the full range.

    Args:
        image: (H, W, bands) pixels of any depth.

    Returns:
        SIDE × SIDE uint8 values, flattened.
    """
    if image.shape[2] not in (1, 3):
        image = np.ascontiguousarray(image[..., 0])
    # Averaging over a whole image is slow, so only the last step averages.
    sampled = cv2.resize(image, (4 * SIDE, 4 * SIDE))
    small = cv2.resize(sampled, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY) if small.ndim == 3 else small
    stretched = cv2.normalize(grey, np.empty(0), alpha=0, beta=255, norm_type=cv2.NORM_MINMAX, dtype=cv2.CV_8U)
    return stretched.reshape(-1)


def duplicate_groups(thumbnails: Array, likeness: float | None = None) -> Array:
    """Group the images that are copies of one picture, though recompressed, resized or exposed differently.

    Args:
        thumbnails: Each image's `fingerprint`, one in each row.
        likeness: Group all whose thumbnails correlate this well instead. That takes in neighbouring frames of a video,
            which a split should keep together, and different subjects before one fixed camera.

    Returns:
        For each image, the index of the first image of its group.
    """
    if likeness is not None:
        return _lookalike_groups(thumbnails, likeness)
    lookalikes = _lookalike_groups(thumbnails, LIKENESS)
    return _copy_groups(thumbnails, lookalikes)


def joined_groups(*groupings: Sequence[Hashable]) -> Array:
    """For each image, a number that it shares with all that any of the groupings links it to.

    Args:
        groupings: Each has a key for each image.
    """
    count = len(groupings[0])
    sets = _DisjointSets(count)
    for keys in groupings:
        first_with: dict[Hashable, int] = {}
        for index, key in enumerate(keys):
            sets.join(first_with.setdefault(key, index), index)
    return np.array([sets.root_of(index) for index in range(count)])


def _copy_groups(thumbnails: Array, lookalikes: Array) -> Array:
    """The first of each image's copies. Only images with the same number in `lookalikes` can be copies."""
    order = np.argsort(lookalikes, kind="stable")
    pairs = [np.empty((0, 2), np.int64)]
    for members in np.split(order, np.flatnonzero(np.diff(lookalikes[order])) + 1):
        if len(members) > 1:
            pairs.append(members[_likest_pairs(thumbnails[members])])
    candidates = np.concatenate(pairs)

    groups = _DisjointSets(len(thumbnails))
    for start in range(0, len(candidates), CROWD):
        block = candidates[start : start + CROWD]
        for one, other in block[_are_copies(thumbnails[block[:, 0]], thumbnails[block[:, 1]])].tolist():
            groups.join(one, other)
    roots = np.array([groups.root_of(index) for index in range(len(thumbnails))])

    # In a large group, all of an image's partners are its own copies, so such groups have not met each other yet.
    large = np.flatnonzero(np.bincount(roots) > PARTNERS)
    if len(large) < 2:
        return roots
    merged = np.arange(len(thumbnails))
    merged[large] = large[_copy_groups(thumbnails[large], lookalikes[large])]
    return merged[roots]


def _lookalike_groups(thumbnails: Array, likeness: float) -> Array:
    firsts, seconds = _candidate_pairs(_hashes(thumbnails))
    groups = _DisjointSets(len(thumbnails))
    for start in range(0, len(firsts), BLOCK):
        first = firsts[start : start + BLOCK]
        second = seconds[start : start + BLOCK]
        correlations = (_standardise(thumbnails[first]) * _standardise(thumbnails[second])).sum(axis=1)
        is_alike = correlations >= likeness
        for one, other in zip(first[is_alike].tolist(), second[is_alike].tolist(), strict=True):
            groups.join(one, other)
    return np.array([groups.root_of(index) for index in range(len(thumbnails))])


def _likest_pairs(thumbnails: Array) -> Array:
    """A (pairs, 2) table of each lookalike with the few that share most of the detail which sets it apart."""
    count = len(thumbnails)
    if count <= PARTNERS + 1:
        return np.transpose(np.triu_indices(count, 1))
    details = np.empty(thumbnails.shape, np.int8)
    for start in range(0, count, CROWD):
        block = thumbnails[start : start + CROWD]
        details[start : start + CROWD] = (DETAIL_SCALE * _calm_detail(block, _contrast(block))).clip(-127, 127)
    shared_detail = details.mean(axis=0, dtype=np.float32)

    partners = []
    likenesses = []
    for crowds in _divisions(details, shared_detail):
        partner = np.empty((count, PARTNERS), np.int64)
        likeness = np.empty((count, PARTNERS), np.float32)
        for crowd in crowds:
            own_details = _standardise(details[crowd] - shared_detail)
            correlations = own_details @ own_details.T
            rows = np.arange(len(crowd))
            correlations[rows, rows] = -np.inf
            for rank in range(PARTNERS):
                best = correlations.argmax(axis=1)
                partner[crowd, rank] = crowd[best]
                likeness[crowd, rank] = correlations[rows, best]
                correlations[rows, best] = -np.inf
        partners.append(partner)
        likenesses.append(likeness)

    best = np.argsort(-np.hstack(likenesses), axis=1, kind="stable")[:, :PARTNERS]
    seconds = np.take_along_axis(np.hstack(partners), best, axis=1).reshape(-1)
    firsts = np.repeat(np.arange(count), PARTNERS)
    codes = np.unique(np.minimum(firsts, seconds) * count + np.maximum(firsts, seconds))
    return np.transpose(np.divmod(codes, count))


def _divisions(details: Array, shared_detail: Array) -> Iterator[list[Array]]:
    """Several ways to divide lookalikes into crowds, in each of which two copies are likely to meet."""
    count = len(details)
    if count <= CROWD:
        yield [np.arange(count)]
        return
    directions = np.random.default_rng(0).standard_normal((SIDE * SIDE, HASH_BITS), np.float32)
    signs = [(details[start : start + BLOCK] - shared_detail) @ directions > 0 for start in range(0, count, BLOCK)]
    for hashes in np.packbits(np.concatenate(signs), axis=1).T:
        yield np.array_split(np.argsort(hashes, kind="stable"), math.ceil(count / CROWD))


def _are_copies(firsts: Array, seconds: Array) -> Array:
    """For each pair of thumbnails, whether they differ only by exposure and by evenly spread noise."""
    contrast = np.maximum(_contrast(firsts), _contrast(seconds))
    differences = np.abs(_exposed_like(firsts, seconds) - seconds) / (NOISE + EDGE_NOISE * contrast)
    differences.sort(axis=1)
    upper_quartile = differences[:, 3 * SIDE * SIDE // 4]
    peak = differences[:, -CHANGED_PIXELS] / (LEAST_USUAL_DIFFERENCE + upper_quartile)

    detail_likeness = (_calm_detail(firsts, contrast) * _calm_detail(seconds, contrast)).sum(axis=1)
    has_same_subject = peak < np.where(detail_likeness < LEAST_DETAIL_LIKENESS, SUSPECT_PEAK, CERTAIN_PEAK)
    return has_same_subject & ((_standardise(firsts) * _standardise(seconds)).sum(axis=1) >= LIKENESS)


def _exposed_like(thumbnails: Array, targets: Array) -> Array:
    """Each thumbnail under the cubic tone curve that brings it closest to its target."""
    levels = thumbnails / 127.5 - 1
    squares = levels * levels
    powers = np.stack((np.ones_like(levels), levels, squares, squares * levels), axis=1)
    normal_matrices = powers @ powers.mT + 1e-6 * np.eye(4)  # a picture of two levels fits many curves
    coefficients = np.linalg.solve(normal_matrices, powers @ targets[..., None].astype(float))
    return (coefficients.mT @ powers)[:, 0]


def _neighbourhoods(thumbnails: Array, combine: np.ufunc) -> Array:
    """Each pixel combined with its eight neighbours."""
    padded = np.pad(thumbnails.reshape(-1, SIDE, SIDE), ((0, 0), (1, 1), (1, 1)), mode="reflect")
    columns = combine(combine(padded[:, :-2], padded[:, 1:-1]), padded[:, 2:])
    squares = combine(combine(columns[..., :-2], columns[..., 1:-1]), columns[..., 2:])
    return squares.reshape(thumbnails.shape)


def _contrast(thumbnails: Array) -> Array:
    """The range of the levels around each pixel."""
    return (_neighbourhoods(thumbnails, np.maximum) - _neighbourhoods(thumbnails, np.minimum)).astype(np.float32)


def _calm_detail(thumbnails: Array, contrast: Array) -> Array:
    """Fine detail as rows of unit length. Strong edges are played down, since a fixed camera repeats them."""
    levels = thumbnails.astype(np.float32)
    detail = levels - _neighbourhoods(levels, np.add) / 9
    damping = CALM_CONTRAST + contrast
    return _standardise(detail / (damping * np.sqrt(damping)))


def _standardise(thumbnails: Array) -> Array:
    """Rows of zero mean and unit length, whose dot products are correlations."""
    values = thumbnails.astype(np.float32)
    values -= values.mean(axis=1, keepdims=True)
    return values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-6)


def _hashes(thumbnails: Array) -> Array:
    """A perceptual hash of each thumbnail: the signs of its coarse cosine components, as one uint64."""
    frequencies = np.arange(1, FREQUENCIES + 1)[:, None]
    pixel_centres = np.arange(SIDE) + 0.5
    waves = np.cos(np.pi * frequencies * pixel_centres / SIDE)
    basis = np.kron(waves, waves).T.astype(np.float32)
    signs = [_standardise(thumbnails[start : start + BLOCK]) @ basis > 0 for start in range(0, len(thumbnails), BLOCK)]
    hash_bytes = np.packbits(np.concatenate(signs), axis=1)
    return hash_bytes.view(">u8")[:, 0].astype(np.uint64)


def _candidate_pairs(hashes: Array) -> tuple[Array, Array]:
    """The first and second index of each pair of images that is worth comparing.

    Sorting by hash brings lookalikes together unless they differ in an early bit, so each of several rotations of the
    hash gets a sort, and only close neighbours in a sort are candidates.
    """
    candidates = []
    for shift in range(0, HASH_BITS, HASH_BITS // ROTATIONS):
        rotated = (hashes << shift) | (hashes >> (HASH_BITS - shift))
        order = np.argsort(rotated, kind="stable")
        for gap in range(1, NEIGHBOURS + 1):
            pairs = np.stack((order[:-gap], order[gap:]), axis=1)
            differing_bits = np.bitwise_count(hashes[pairs[:, 0]] ^ hashes[pairs[:, 1]])
            candidates.append(np.sort(pairs[differing_bits <= MOST_DIFFERING_BITS], axis=1))
    # Repeats are dropped much faster from single numbers than from rows.
    pairs = np.concatenate(candidates)
    codes = np.unique(pairs[:, 0] * len(hashes) + pairs[:, 1])
    return np.divmod(codes, len(hashes))


class _DisjointSets:
    """Union-find over indices. The root of each set is its lowest index."""

    def __init__(self, count: int) -> None:
        self.parents = list(range(count))

    def root_of(self, index: int) -> int:
        while self.parents[index] != index:
            grandparent = self.parents[self.parents[index]]
            self.parents[index] = grandparent  # shortens the path for the next search
            index = grandparent
        return index

    def join(self, one: int, other: int) -> None:
        low, high = sorted((self.root_of(one), self.root_of(other)))
        self.parents[high] = low
