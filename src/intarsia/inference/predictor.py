"""The one predictor, which serves predict, evaluate, validation and export: prepare, run the network, decode."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from intarsia.classes import Array, Classes
from intarsia.data.options import GivenClasses
from intarsia.errors import IntarsiaError, memory_for
from intarsia.imaging.transforms import scaled_shape
from intarsia.imaging.video import is_video_name
from intarsia.inference.decode import Decoded, cleaned_up, decode
from intarsia.inference.engines import Engine, callers_for, engine_for_unknown_work, engine_for_work, open_engine
from intarsia.inference.forward import ForwardPass
from intarsia.inference.inputs import Source, is_single_image, list_inputs, load_source, single_images
from intarsia.inference.options import PredictOptions
from intarsia.inference.prediction import Prediction
from intarsia.inference.preprocess import NetworkInput, at_working_scale, fitted, letterboxed, to_model_pixels
from intarsia.inference.previews import preview_images, preview_video
from intarsia.inference.scale import Announcer, LazyImage, ScaleChooser
from intarsia.inference.stacks import StackPage, pages_to_predict
from intarsia.storage.card import Card
from intarsia.storage.run_folder import model_file
from intarsia.utils.files import PathLike
from intarsia.utils.parallel import thread_map

if TYPE_CHECKING:
    from torch import nn


class Model:
    """A trained model, ready to predict. `load` opens one.

    Args:
        card: The model's description.
        engine: Runs its network.
        file: Where it was loaded from. A model without one, as inside a training or an export, logs nothing.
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

    @cached_property
    def network(self) -> "nn.Module":
        """The trained network, on the CPU and in evaluation mode: from normalised images to logits."""
        from intarsia.inference.modules import trained_module  # loads torch

        return trained_module(self._stored_file())

    def load_into(self, module: "nn.Module") -> "nn.Module":
        """Give a module the model's weights, and return it. This is how your own module is restored.

        Args:
            module: A module of the same architecture.
        """
        from intarsia.inference.modules import load_weights

        load_weights(module, self._stored_file())
        return module.eval()

    def _stored_file(self) -> Path:
        if self.file is None:
            raise IntarsiaError("This model was not loaded from a file, so it has no weights to give.")
        return self.file

    def predict(self, source: Source | Iterable[Source], *, probabilities: bool = False, **settings: Any) -> Any:
        """Predict on one image or on many.

        Args:
            source: An image as a path, an array, a tensor or a PIL image, or anything that `stream` takes.
            probabilities: Whether to keep what `Prediction.probabilities` needs.
            **settings: The fields of `PredictOptions`.

        Returns:
            A `Prediction` for one image, and otherwise, as for a stack of pages, an iterator of them.
        """
        if not is_single_image(source) or pages_to_predict(source, self.card.preprocessing):
            return self.stream(source, probabilities=probabilities, **settings)
        return self.segment_source(source, PredictOptions(**settings), keep_logits=probabilities, keep_confidence=True)

    def stream(
        self, sources: Source | Iterable[Source], *, probabilities: bool = False, **settings: Any
    ) -> Iterator[Prediction]:
        """Predict lazily and in order, with several images in flight.

        Args:
            sources: A folder, a stack, a video, a camera's number, or an iterable of these and of images.
            probabilities: Whether to keep what `Prediction.probabilities` needs.
            **settings: The fields of `PredictOptions`.
        """
        options = PredictOptions(**settings)
        chooser = self.scale_chooser(options)
        if isinstance(sources, str | os.PathLike):
            sources = [item.source for item in list_inputs([sources])]
        previews = list(preview_images(self._page_by_page(sources))) if isinstance(sources, Sequence) else []
        if isinstance(sources, Sequence) and all(map(is_single_image, sources)):
            model = self.for_work(previews, options)
            callers = callers_for(model.engine, [preview.shape for preview in previews])
        else:  # there may be a video or a camera among them
            model = self.on_engine(engine_for_unknown_work(self.engine))
            callers = callers_for(model.engine)
        if isinstance(sources, Sequence):
            chooser.examine(previews)
            for source in sources:
                if isinstance(source, str) and is_video_name(source):
                    chooser.examine(preview_video(source))

        def examined_images() -> Iterator[Any]:
            for source in self._page_by_page(single_images(sources)):
                # Examined here, so that the first image of a size decides, and not the one on the fastest thread.
                chooser.examine(preview_images([source]))
                yield source

        predict_one = partial(
            model.segment_source,
            settings=options,
            chooser=chooser,
            shared=callers > 1,
            keep_logits=probabilities,
            keep_confidence=True,
        )
        return thread_map(predict_one, examined_images(), threads=callers)

    def _page_by_page(self, sources: Iterable[Any]) -> Iterator[Any]:
        """The same sources, with each stack replaced by its pages."""
        for source in sources:
            yield from pages_to_predict(source, self.card.preprocessing) or [source]

    def for_work(self, images: Sequence[LazyImage], settings: PredictOptions) -> "Model":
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

    def on_engine(self, engine: Engine) -> "Model":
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


def load(
    model: PathLike | Model,
    *,
    engine: str | None = None,
    device: str | None = None,
    classes: GivenClasses | None = None,
    options: Mapping[str, Any] | None = None,
) -> Model:
    """Open a model for prediction.

    Args:
        model: A run folder, a checkpoint, an exported file or `torchvision:NAME`. A loaded model is returned as it is.
        engine: `onnxruntime`, `openvino` or `torch`. By default it is chosen to suit the file and the machine.
        device: Where to run, such as `cpu` or `cuda`. By default a GPU is used if there is one.
        classes: For another project's checkpoint, the names of its classes or a class table file.
        options: For such a checkpoint, what its weights do not show, such as `{"output_stride": 8}`.
    """
    if isinstance(model, Model):
        if classes or options:
            raise IntarsiaError("A loaded model has its classes and options already. Give them to `load`.")
        return model
    file = model_file(Path(os.fspath(model)), classes, options)
    card, opened = open_engine(file, engine, device)
    return Model(card, opened, file)
