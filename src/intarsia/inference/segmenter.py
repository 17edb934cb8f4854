"""From one image to its mask: prepare, run the network, decode. Every command and validation goes through this."""

import math
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any, Self

import numpy as np

from intarsia.classes import Array, Classes
from intarsia.errors import memory_for
from intarsia.imaging.transforms import scaled_shape
from intarsia.inference.decode import Decoded, cleaned_up, decode
from intarsia.inference.engines import Engine, engine_for_work
from intarsia.inference.forward import ForwardPass
from intarsia.inference.inputs import load_source
from intarsia.inference.options import PredictOptions
from intarsia.inference.prediction import Prediction
from intarsia.inference.preprocess import NetworkInput, at_working_scale, fitted, letterboxed, to_model_pixels
from intarsia.inference.scale import Announcer, LazyImage, ScaleChooser
from intarsia.inference.stacks import StackPage
from intarsia.storage.card import Card


class Segmenter:
    """The steps from one image to its `Prediction`. `Model` adds what users call.

    Args:
        card: The model's description.
        engine: Runs its network.
        file: Where it was loaded from. Without one, nothing is logged.
    """

    def __init__(self, card: Card, engine: Engine, file: Path | None = None) -> None:
        self.card = card
        self.engine = engine
        self.file = file
        self._announcer = Announcer() if file else None

    @property
    def classes(self) -> Classes:
        """The classes that the model predicts."""
        return self.card.classes

    def for_work(self, images: Sequence[LazyImage], settings: PredictOptions) -> Self:
        """The same model, on the engine that suits some images.

        Args:
            images: All that it is going to predict. Their pixels are not read.
            settings: How they will be predicted.
        """
        sizes = [image.shape for image in images]
        different_sizes = 1 if self._letterbox(settings) else len(set(sizes))
        pixels = sum(map(math.prod, sizes))
        shapes = different_sizes * len(settings.scales)
        # `tune` gives an opened model thresholds, which must be chosen in the precision that they will be used in.
        return self.on_engine(engine_for_work(self.engine, pixels, shapes, allow_bfloat16=self.card.decisions is None))

    def on_engine(self, engine: Engine) -> Self:
        """The same model, with another engine.

        Args:
            engine: One that runs the same network.
        """
        model = copy(self)
        model.engine = engine
        return model

    def scale_chooser(self, settings: PredictOptions) -> ScaleChooser:
        """A chooser for one batch of inputs. It has nothing to choose if the scale is given, or set by a letterbox.

        Args:
            settings: How the batch will be predicted.
        """
        preprocessing = self.card.preprocessing
        is_settled = settings.scale or self.card.end_to_end_scale or self._letterbox(settings) is not None
        resolution = None if is_settled else self.card.resolution
        return ScaleChooser(resolution, preprocessing.bands, preprocessing.dtype, self._announcer)

    def segment_source(
        self,
        source: Any,
        settings: PredictOptions,
        chooser: ScaleChooser | None = None,
        *,
        shared: bool = False,
        keep_logits: bool = False,
        keep_confidence: bool = False,
    ) -> Prediction:
        """Read one image and predict on it. Where it has no data, the mask is void.

        Args:
            source: A path, a stack's page, an array or a PIL image.
            settings: How to predict.
            chooser: As for `segment`.
            shared: Whether other threads are predicting too.
            keep_logits: Whether to keep the logits in the result.
            keep_confidence: Whether to keep what the confidence of its objects needs.
        """
        raster, name = load_source(source, self.card.preprocessing)
        prediction = self.segment(
            raster.pixels,
            name,
            settings,
            chooser,
            shared=shared,
            keep_logits=keep_logits,
            keep_confidence=keep_confidence,
            no_data=raster.no_data,
        )
        prediction.page = source.page if isinstance(source, StackPage) else None
        return prediction

    def segment(
        self,
        image: Array,
        name: str | Path,
        settings: PredictOptions,
        chooser: ScaleChooser | None = None,
        *,
        shared: bool = False,
        keep_logits: bool = False,
        keep_confidence: bool = False,
        no_data: Array | None = None,
    ) -> Prediction:
        """Predict on decoded pixels.

        Args:
            image: (height, width, bands), upright.
            name: Its file, or a name for messages.
            settings: How to predict.
            chooser: The chooser of the batch that the image is part of. By default the image alone decides its scale.
            shared: Whether other threads are predicting too.
            keep_logits: Whether to keep the logits in the result.
            keep_confidence: Whether to keep what the confidence of its objects needs.
            no_data: The (height, width) pixels that have no data, which become void.
        """
        with memory_for(name):
            prepared = self.prepare(image, name, settings, chooser or self.scale_chooser(settings))
            decisions = settings.decisions_for(self.card, prepared.scale)
            forward = ForwardPass(self.card, self.engine, settings, shared)
            shape = image.shape[:2]
            softmax_first = self.card.preprocessing.softmax_first
            logits = None
            needs_logits = keep_logits or keep_confidence or decisions.thresholds
            mask = None if needs_logits else forward.mask_from_device(prepared, shape)
            if mask is not None:
                decoded = cleaned_up(Decoded(mask, None, None), self.classes, decisions, no_data)
            else:
                grid, strips = forward.logit_strips(prepared)
                if keep_logits:
                    strips = [np.concatenate(list(strips))]
                    logits = strips[0][..., : len(self.classes)]
                decoded = decode(
                    strips,
                    grid,
                    shape,
                    self.classes,
                    decisions,
                    no_data=no_data,
                    with_confidence=keep_confidence,
                    softmax_first=softmax_first,
                )
        return Prediction(
            decoded.mask,
            image,
            self.classes,
            name=str(name),
            logits=logits,
            scale=prepared.scale,
            no_data=no_data,
            decisions=decisions,
            confidence=decoded.confidence,
            borders=None if settings.separate is False else decoded.borders,
            split_at_necks=bool(settings.separate),
            pixel_size=settings.pixel_size,
            softmax_first=softmax_first,
        )

    def prepare(self, image: Array, name: str | Path, settings: PredictOptions, chooser: ScaleChooser) -> NetworkInput:
        """The image as the network is to see it.

        Args:
            image: (height, width, bands), upright.
            name: Its file, or a name for messages.
            settings: How it will be predicted.
            chooser: What `scale_chooser` gave for these settings.
        """
        pixels = to_model_pixels(image, self.card.preprocessing, name)
        fitting = self.card.preprocessing.fitting
        if fitting and settings.takes_fixed_size:
            return fitted(pixels, self.card.preprocessing, fitting)
        box = self._letterbox(settings)
        if box is not None:
            return letterboxed(pixels, self.card, box)
        scale = settings.scale or self._end_to_end_scale(pixels.shape)
        scale = scale or chooser.scale_of(LazyImage(name, pixels.shape[:2], read=lambda: pixels))
        return at_working_scale(pixels, self.card, scale)

    def _end_to_end_scale(self, shape: tuple[int, ...]) -> float | None:
        """The scale that an end-to-end file's graph gives every image, with a word where the size casts doubt on it."""
        scale = self.card.end_to_end_scale
        resolution = self.card.resolution
        if scale and resolution and self._announcer and not resolution.is_familiar(scaled_shape(shape, scale)):
            self._announcer(
                f"Images of {shape[1]}×{shape[0]} may have another magnification than the model expects. "
                f"An end-to-end file does not estimate it, and predicts at scale {scale:g}."
            )
        return scale

    def _letterbox(self, settings: PredictOptions) -> tuple[int, int] | None:
        """The size of the model's letterbox, unless it has none or the settings ask for tiles or another scale."""
        return self.card.preprocessing.letterbox if settings.takes_fixed_size else None
