"""The scale at which a network sees the images: as small as its time demands, and as large as thin classes need."""

import math

from intarsia.training.data_stats import DataStats

# The width of the thinnest class, in working pixels.
THINNEST_KEPT = 4  # shrinking stops here
THINNEST_WANTED = 12  # enlarging stops here
THINNEST_ENCODED = 32  # two patches of a foundation model, whose enlarging stops here

ENLARGEMENTS = (1.0, 1.5, 2.0)
SMALLEST_SCALE = 0.01
WORTH_SHRINKING = 0.9  # a scale nearer to 1 saves too little


def working_scale(stats: DataStats, pixels: int, encodes: bool) -> float:
    """Shrink large images as far as the thinnest class allows, and enlarge small ones as far as it gains.

    Args:
        stats: The measurements of the training data.
        pixels: How many pixels an image can afford to have.
        encodes: Whether the network is a foundation model, which gains more from larger images.
    """
    affordable = math.sqrt(pixels / math.prod(stats.shape))
    if stats.is_sparse:  # the width of a stroke is that of the brush
        scale = min(affordable, ENLARGEMENTS[-1] if encodes else 1)
    elif affordable < WORTH_SHRINKING:
        scale = min(1, max(affordable, THINNEST_KEPT / stats.thinnest))
    elif encodes:
        scale = max(1, min(affordable, THINNEST_ENCODED / stats.thinnest, ENLARGEMENTS[-1]))
    else:
        largest = max(1, min(affordable, THINNEST_WANTED / stats.thinnest))
        scale = max(enlargement for enlargement in ENLARGEMENTS if enlargement <= largest)
    return max(SMALLEST_SCALE, round(scale, 2))
