"""`load`, and the `Model` that it gives, which predicts on anything from one image to a camera."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from intarsia.data.options import GivenClasses
from intarsia.errors import IntarsiaError, list_some
from intarsia.imaging.video import is_video_name
from intarsia.inference.engines import callers_for, engine_for_unknown_work, open_engine
from intarsia.inference.inputs import Source, is_single_image, list_inputs, single_images
from intarsia.inference.options import PredictOptions
from intarsia.inference.prediction import Prediction
from intarsia.inference.previews import preview_images, preview_video
from intarsia.inference.segmenter import Segmenter
from intarsia.inference.stacks import pages_to_predict
from intarsia.storage.run_folder import model_file
from intarsia.utils.console import printable
from intarsia.utils.files import PathLike
from intarsia.utils.parallel import thread_map

if TYPE_CHECKING:
    from torch import nn


class Model(Segmenter):
    """A trained model, ready to predict. `load` opens one.

    Args:
        card: The model's description.
        engine: Runs its network.
        file: Where it was loaded from. A model without one, as inside a training or an export, logs nothing.
    """

    def __repr__(self) -> str:
        return printable(f"<Model {self.file or self.card.model} of {list_some(self.classes.names)}>")

    @cached_property
    def network(self) -> "nn.Module":  # noqa: UP037 (torch is not imported, and signatures must be readable)
        """The trained network, on the CPU and in evaluation mode: from normalised images to logits."""
        from intarsia.inference.modules import trained_module  # loads torch

        return trained_module(self._stored_file())

    def load_into(self, module: "nn.Module") -> "nn.Module":  # noqa: UP037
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
        previews = []
        if isinstance(sources, Sequence):  # whereas an iterator can be read only once
            previews = list(preview_images(self._page_by_page(sources)))
            chooser.examine(previews)
            for source in sources:
                if isinstance(source, str) and is_video_name(source):
                    chooser.examine(preview_video(source))

        if isinstance(sources, Sequence) and all(map(is_single_image, sources)):
            model = self.for_work(previews, options)
            callers = callers_for(model.engine, [preview.shape for preview in previews])
        else:  # there may be a video or a camera among them
            model = self.on_engine(engine_for_unknown_work(self.engine))
            callers = callers_for(model.engine)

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
        model: A run folder, a checkpoint, an exported file or `torchvision:NAME`. A loaded model is returned as it is,
            or opened again if an engine or a device is named.
        engine: `onnxruntime`, `openvino` or `torch`. By default it is chosen to suit the file and the machine.
        device: Where to run, such as `cpu` or `cuda`. By default a GPU is used if there is one.
        classes: For another project's checkpoint, the names of its classes or a class table file.
        options: For such a checkpoint, what its weights do not show, such as `{"output_stride": 8}`.
    """
    if isinstance(model, Model):
        if classes or options:
            raise IntarsiaError("A loaded model has its classes and options already. Give them to `load`.")
        if model.file and (engine is not None or device is not None):
            return load(model.file, engine=engine, device=device)
        return model
    file = model_file(model, classes, options)
    card, opened = open_engine(file, engine, device)
    return Model(card, opened, file)
