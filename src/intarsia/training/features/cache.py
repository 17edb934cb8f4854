"""The features of a frozen backbone, computed once for each view of a training image and each image that is scored."""

import copy
import hashlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from intarsia.classes import Array
from intarsia.imaging.masks import class_counts
from intarsia.models.base import NormalisedNetwork
from intarsia.models.layers import to_nchw, to_nhwc
from intarsia.training.features.store import ArrayStore, Stored
from intarsia.training.features.views import View
from intarsia.training.loader import classes_of
from intarsia.training.recipe import ResolvedRecipe
from intarsia.training.sampling import find_anchors
from intarsia.utils.devices import autocast

CPU = torch.device("cpu")
MOST_BYTES = 16e9  # of views, on disk
LARGEST_HALF = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class CachedView:
    """A view whose features are in the store.

    Args:
        name: The name of the sample that it shows.
        features: Each of its feature maps, as (rows, columns, channels), from the finest to the coarsest.
        mask: Its classes, at the size at which the loss is taken.
        counts: The pixels of each class in that mask.
        anchors: For each class in that mask, the x, y of some of its pixels.
    """

    name: str
    features: list[Stored]
    mask: Stored
    counts: Array
    anchors: dict[int, Array]


class FeatureCache:
    """Runs a network's frozen half on a CPU, and keeps what it gives in half precision.

    Args:
        module: A network that is an `EncodingNetwork`. Any copy of it may decode the features.
        recipe: Gives the precision to compute in, and the memory to use.
        folder: A folder on the disk that takes what memory cannot.

    Attributes:
        store: Holds the arrays.
        views: The training views so far.
    """

    def __init__(self, module: NormalisedNetwork, recipe: ResolvedRecipe, folder: Path) -> None:
        self._module = _fast_encoder(module, recipe.precision)
        self._precision = recipe.precision
        self._lock = threading.Lock()  # one image already takes every core
        self._by_pixels: dict[bytes, list[Stored]] = {}
        self.store = ArrayStore(recipe.cache_gb * 1e9, folder)
        self.views: list[CachedView] = []

    def close(self) -> None:
        """Free the memory and the disk."""
        self.store.close()

    @property
    def is_full(self) -> bool:
        """Whether the views take as much of the disk as they may."""
        return self.store.size > MOST_BYTES

    def add_view(self, view: View, num_classes: int) -> None:
        """Cache a view, unless it shows no labelled pixel.

        Args:
            view: The view.
            num_classes: The number of classes in its mask.
        """
        classes = np.ascontiguousarray(classes_of(view.mask))
        counts = class_counts(classes, num_classes)
        if counts.any():
            features = [self.store.add(array) for array in self._encode(view.image)]
            mask = self.store.add(view.mask)
            self.views.append(CachedView(view.name, features, mask, counts, find_anchors(classes)))

    def read(self, view: CachedView) -> tuple[list[Tensor], Array]:
        """A view's features, each as a batch of one, and its mask.

        Args:
            view: One of `views`.
        """
        return [as_float_batch([self.store.read(stored)]) for stored in view.features], self.store.read(view.mask)

    def features_of(self, image: Array, keep: bool) -> list[Tensor]:
        """An image's features, each as a batch of one.

        Args:
            image: (height, width, bands) pixels at the working scale.
            keep: Whether to cache them, because they will be asked for again.
        """
        key = hashlib.sha256(repr(image.shape).encode() + image.tobytes()).digest()
        if key in self._by_pixels:
            arrays = [self.store.read(stored) for stored in self._by_pixels[key]]
        else:
            arrays = self._encode(image)
            if keep and self.store.size <= 2 * MOST_BYTES:
                self._by_pixels[key] = [self.store.add(array) for array in arrays]
        return [as_float_batch([array]) for array in arrays]

    def _encode(self, image: Array) -> list[Array]:
        with self._lock, torch.inference_mode(), autocast(CPU, self._precision):
            features = self._module.encode(as_float_batch([image]))
            return [to_nhwc(maps)[0].float().clamp(-LARGEST_HALF, LARGEST_HALF).half().numpy() for maps in features]


def _fast_encoder(module: NormalisedNetwork, precision: str) -> NormalisedNetwork:
    """A copy of a network that only encodes, so that training cannot disturb it."""
    encoder = copy.deepcopy(module).eval()
    if precision == "bf16":
        for layer in encoder.modules():
            if isinstance(layer, nn.Linear):
                layer.bfloat16()  # autocast would convert the weights again for every image
            elif hasattr(layer, "fused_attn"):
                layer.fused_attn = False  # type: ignore[assignment]  # on a CPU, two matrix products measure faster
    return encoder


def as_float_batch(arrays: Sequence[Array]) -> Tensor:
    """Stack (rows, columns, channels) arrays into an (N, C, H, W) float32 tensor, with channels last in memory.

    Args:
        arrays: Arrays of one shape.
    """
    return to_nchw(torch.from_numpy(np.stack(arrays)).float())


class CachedEngine:
    """An engine that decodes cached features, so that scoring an image again costs little.

    Args:
        module: The network whose decoder is used.
        cache: The features of its frozen half.
        keep: Whether to cache the features of images that are new.
    """

    name = "cached"

    def __init__(self, module: NormalisedNetwork, cache: FeatureCache, keep: bool = True) -> None:
        self._module = module
        self._cache = cache
        self._keep = keep
        self._lock = threading.Lock()  # one image already takes every core

    def infer(self, batch: Array, shared: bool) -> Array:
        """See `Engine.infer`."""
        images = batch.transpose(0, 2, 3, 1)
        return np.concatenate([self.decode(self._cache.features_of(image, self._keep)) for image in images])

    def decode(self, features: list[Tensor]) -> Array:
        """The (N, outputs, rows, columns) logits.

        Args:
            features: What the cache gave.
        """
        with self._lock, torch.inference_mode():
            return self._module(features)[0].numpy()
