"""How an ONNX graph carries the logit of the borders between objects: as the mean of the classes' logits.

Adding one number to every class's logit changes neither their argmax nor their softmax. So a graph has one output with
a plane for each class, and a program that knows nothing of borders gets the right mask from it.
"""

from typing import Any

import numpy as np

from intarsia.classes import Array


def fold_borders(logits: Any) -> Any:
    """The classes' logits alone, shifted so that their mean is the border's logit.

    Args:
        logits: An (N, classes + 1, H, W) tensor or array, whose last plane is that of the borders.
    """
    of_classes = logits[:, :-1]
    return of_classes + (logits[:, -1:] - of_classes.mean(1, keepdims=True))


def unfold_borders(logits: Array) -> Array:
    """The same logits, followed by that of the borders.

    Args:
        logits: (rows, columns, classes), as `fold_borders` shifted them.
    """
    classes = logits.shape[2]
    # A product is several times faster than a mean along a short axis.
    return np.dstack((logits, logits @ np.full(classes, 1 / classes, logits.dtype)))
