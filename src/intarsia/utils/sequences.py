"""Small helpers for sequences."""

from collections.abc import Sequence


def spaced_subset[Item](samples: Sequence[Item], most: int) -> list[Item]:
    """All of the samples, or some of them at even intervals.

    Args:
        samples: What to choose from.
        most: The largest number to return.
    """
    count = min(most, len(samples))
    return [samples[step * len(samples) // count] for step in range(count)]


def common_start(*paths: Sequence[str]) -> int:
    """How many leading parts all of the paths share.

    Args:
        paths: Each path as a sequence of its parts.
    """
    shared = 0
    for parts in zip(*paths, strict=False):
        if len(set(parts)) > 1:
            break
        shared += 1
    return shared
