"""Finding images that are the same picture, or nearly, without comparing every pair."""

import cv2
import numpy as np

from intarsia.classes import Array

SIDE = 24
LIKENESS = 0.985  # correlation of thumbnails; recompression, resizing and exposure stay above it
ORDERINGS, NEIGHBOURS, MOST_DIFFERING_BITS = 8, 6, 12
BLOCK = 8192


def fingerprint(image: Array) -> Array:
    """A tiny grey thumbnail, stretched to the full range."""
    picture = image if image.shape[2] in (1, 3) else np.ascontiguousarray(image[..., 0])
    small = cv2.resize(cv2.resize(picture, (4 * SIDE, 4 * SIDE)), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY) if small.ndim == 3 else small
    return cv2.normalize(grey, np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U).reshape(-1)


def _centred(thumbnails: Array) -> Array:
    values = thumbnails.astype(np.float32)
    values -= values.mean(1, keepdims=True)
    return values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-6)


def _hashes(thumbnails: Array) -> Array:
    """The signs of 64 coarse cosine components."""
    waves = np.cos(np.pi * np.arange(1, 9)[:, None] * (np.arange(SIDE) + 0.5) / SIDE)
    basis = np.kron(waves, waves).T.astype(np.float32)
    signs = [_centred(thumbnails[start : start + BLOCK]) @ basis > 0 for start in range(0, len(thumbnails), BLOCK)]
    return np.packbits(np.concatenate(signs), axis=1).view(">u8")[:, 0].astype(np.uint64)


def duplicate_groups(thumbnails: Array, likeness: float = LIKENESS) -> Array:
    """For each image, the index of the first image of its group of lookalikes.

    Sorting by hash brings lookalikes together unless they differ in an early bit, so each of several rotations of the
    hash gets a sort, and only close neighbours in a sort are compared.
    """
    hashes, candidates = _hashes(thumbnails), [np.empty((0, 2), np.int64)]
    for shift in range(0, 64, 64 // ORDERINGS):
        order = np.argsort(hashes << shift | hashes >> (64 - shift), kind="stable")
        for gap in range(1, NEIGHBOURS + 1):
            pairs = np.stack((order[:-gap], order[gap:]), axis=1)
            close = np.bitwise_count(hashes[pairs[:, 0]] ^ hashes[pairs[:, 1]]) <= MOST_DIFFERING_BITS
            candidates.append(np.sort(pairs[close], axis=1))
    codes = np.unique(np.concatenate(candidates) @ (len(hashes), 1))
    leaders = list(range(len(hashes)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = index = leaders[leaders[index]]
        return index

    for start in range(0, len(codes), BLOCK):
        first, second = np.divmod(codes[start : start + BLOCK], len(hashes))
        alike = (_centred(thumbnails[first]) * _centred(thumbnails[second])).sum(1) >= likeness
        for one, other in zip(first[alike].tolist(), second[alike].tolist(), strict=True):
            low, high = sorted((leader(one), leader(other)))
            leaders[high] = low
    return np.array([leader(index) for index in range(len(leaders))])
