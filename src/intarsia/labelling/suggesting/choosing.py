"""Which images to label next: each is the one least like any that is labelled or already chosen."""

import heapq
import zlib
from collections.abc import Iterable, Mapping

import numpy as np

from intarsia.classes import Array

MOST_COMPARED = 200  # of the candidates, and of the labelled images


def shortlist(keys: Iterable[str]) -> list[str]:
    """A random sample that barely changes as images come and go, so that few need a new look.

    Args:
        keys: Any number of images.
    """
    return heapq.nsmallest(MOST_COMPARED, keys, key=lambda key: zlib.crc32(key.encode(errors="replace")))


def farthest_first(candidates: Mapping[str, Array], labelled: list[Array], count: int) -> list[str]:
    """Choose images for their variety.

    Args:
        candidates: The glimpse of each image that may be chosen.
        labelled: The glimpses of the labelled images.
        count: The most images to choose.
    """
    if not candidates:
        return []
    keys = list(candidates)
    vectors = np.stack([*candidates.values(), *labelled])
    vectors -= vectors.mean(axis=0)  # what all images share says nothing
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
    similarities = vectors @ vectors[: len(keys)].T
    nearest = similarities[len(keys) :].max(axis=0, initial=-1)

    chosen = []
    for _ in range(min(count, len(keys))):
        index = int(nearest.argmin())
        chosen.append(keys[index])
        nearest = np.maximum(nearest, similarities[index])
        nearest[index] = np.inf
    return chosen
