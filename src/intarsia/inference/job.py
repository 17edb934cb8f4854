"""The work of one `predict`, with reading, inference and writing overlapped on threads."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from intarsia.errors import FileError, OutOfMemoryError, memory_for
from intarsia.imaging.video import Frame, open_video
from intarsia.imaging.video_writer import video_writer
from intarsia.inference.engines import callers_for
from intarsia.inference.inputs import Input
from intarsia.inference.options import PredictOptions
from intarsia.inference.outputs import Outputs, frame_stem, video_name
from intarsia.inference.prediction import Prediction
from intarsia.inference.predictor import Model
from intarsia.inference.previews import preview_images, preview_video
from intarsia.inference.scale import LazyImage, ScaleChooser
from intarsia.inference.stacks import StackPage
from intarsia.inference.tables import TABLES
from intarsia.inference.writers import KINDS, Kind, Style
from intarsia.utils.console import log, track
from intarsia.utils.files import csv_text
from intarsia.utils.parallel import or_error, thread_map

LONG_VIDEO = 10_000  # frames; a longer video, or one that states no length, is planned for as if it had so many

Rows = list[str]  # what one image adds to each table


class Job:
    """Predicts on inputs and writes their results.

    An input that cannot be read or segmented is noted in `failures`, and the rest are done. A failure to write is
    raised, since the next input would meet it too.

    Args:
        model: The model to predict with.
        settings: How to predict.
        style: How the results look.
        outputs: The output folder, already prepared.
        add_to_tables: For each of the tables of `outputs`, a function that appends text to it.

    Attributes:
        images_done: How many images and frames have been predicted.
        failures: An error for each input that failed.
    """

    def __init__(
        self,
        model: Model,
        settings: PredictOptions,
        style: Style,
        outputs: Outputs,
        add_to_tables: Sequence[Callable[[str], object]],
    ) -> None:
        self._model = model
        self._settings = settings
        self._style = style
        self._outputs = outputs
        self._add_to_tables = add_to_tables
        self._keep_logits = KINDS["probabilities"] in outputs.kinds
        self._keep_confidence = TABLES["objects"] in outputs.tables
        self.images_done = 0
        self.failures: list[FileError] = []

    def predict_images(self, files: Sequence[Input]) -> None:
        """Predict on still images and on the pages of stacks, several at a time.

        Args:
            files: Images and stacks.
        """
        items = []
        for file in files:
            if file.pages:
                self._outputs.remove_frames(file, first=file.pages)
                items += [
                    Input(file.source, file.name, frame_stem(file, page), page=page) for page in range(file.pages)
                ]
            else:
                items.append(file)

        previews = list(preview_images(map(_image_of, items)))
        model = self._model.for_work(previews, self._settings)
        chooser = model.scale_chooser(self._settings)
        chooser.examine(previews)
        callers = callers_for(model.engine, [preview.shape for preview in previews])
        shared = callers > 1 and len(items) > 1

        predict_image = partial(self._predict_image, model=model, chooser=chooser, shared=shared)
        short_of_memory = []
        with closing(thread_map(predict_image, items, threads=callers)) as outcomes:
            for item, outcome in zip(items, track(outcomes, "Predicting", len(items)), strict=True):
                if shared and isinstance(outcome, OutOfMemoryError):
                    short_of_memory.append(item)
                else:
                    self._record(outcome)
        # The memory may have been held by another image, so each of these gets a turn alone.
        for item in short_of_memory:
            self._record(self._predict_image(item, model, chooser, shared=False))

    def predict_video(self, item: Input) -> None:
        """Predict on every frame of a video. A camera is read until the user presses Ctrl-C.

        Args:
            item: A video file or a camera.
        """
        try:
            self._predict_frames(item)
        except FileError as error:
            is_about_output = isinstance(error.file, Path)  # inputs are named by strings
            if is_about_output:
                raise
            self._record(error)

    def _predict_image(self, item: Input, model: Model, chooser: ScaleChooser, shared: bool) -> Rows | FileError:
        @or_error
        def segment(path: str) -> tuple[dict[str, bytes], Rows]:
            with memory_for(path):
                prediction = model.segment_source(
                    _image_of(item),
                    self._settings,
                    chooser,
                    shared=shared,
                    keep_logits=self._keep_logits,
                    keep_confidence=self._keep_confidence,
                )
                rows = self._rows(prediction, item.name, item.page)
                return self._encode(prediction, item.stem, self._outputs.kinds), rows

        outcome = segment(str(item.source))
        if isinstance(outcome, FileError):
            return outcome
        files, rows = outcome
        self._write(files)
        for name in self._outputs.names_for(item):
            if name not in files:  # such as the GeoTIFF mask of an earlier input of this name
                self._outputs.remove(name)
        return rows

    def _predict_frames(self, item: Input) -> None:
        video = open_video(item.source)
        chooser = self._model.scale_chooser(self._settings)
        if not item.is_camera:
            chooser.examine(preview_video(video.name))
        file_kinds = [kind for kind in self._outputs.kinds if not kind.draw_frame]
        drawers = {video_name(kind, item): kind.draw_frame for kind in self._outputs.kinds if kind.draw_frame}

        def predict_frame(model: Model, shared: bool, numbered: tuple[int, Frame]) -> tuple[Rows, list[Frame]]:
            """Write the frame's own files, and return its rows and a frame for each output video."""
            number, frame = numbered
            with memory_for(video.name):
                prediction = model.segment(
                    frame.pixels,
                    video.name,
                    self._settings,
                    chooser,
                    shared=shared,
                    keep_logits=self._keep_logits,
                    keep_confidence=self._keep_confidence,
                )
                prediction.name = ""  # a frame has no file of its own for a writer to read
                self._write(self._encode(prediction, frame_stem(item, number), file_kinds))
                drawn = [replace(frame, pixels=draw(prediction, self._style)) for draw in drawers.values()]
                return self._rows(prediction, item.name, number), drawn

        with memory_for(video.name), ExitStack() as stack:
            decoded = stack.enter_context(closing(video.frames()))
            first = next(decoded)  # before anything is removed: earlier results stay if the video cannot be decoded
            like_first = LazyImage(video.name, first.pixels.shape[:2], lambda: first.pixels)
            length = min(video.length or LONG_VIDEO, LONG_VIDEO)
            model = self._model.for_work([like_first] * length, self._settings)
            callers = callers_for(model.engine, [like_first.shape] * length)
            self._outputs.remove_frames(item)
            writers = []
            for name in drawers:
                path = stack.enter_context(self._outputs.writing(name))
                writers.append(stack.enter_context(video_writer(path, video)))

            numbered_frames = enumerate(chain([first], decoded))
            outcomes = thread_map(partial(predict_frame, model, callers > 1), numbered_frames, threads=callers)
            stack.enter_context(closing(outcomes))
            with suppress(KeyboardInterrupt) if item.is_camera else nullcontext():
                for rows, drawn in track(outcomes, "Predicting", video.length):
                    for write, frame in zip(writers, drawn, strict=True):
                        write(frame)
                    self._record(rows)

    def _encode(self, prediction: Prediction, stem: str, kinds: Sequence[Kind]) -> dict[str, bytes]:
        """The content of each result, by its path in the output folder."""
        file_stem = stem.rpartition("/")[2]
        files = {}
        for kind in kinds:
            for suffix, content in kind.files(prediction, self._style, file_stem):
                files[f"{kind.folder}/{stem}{suffix}"] = content
        return files

    def _write(self, files: dict[str, bytes]) -> None:
        for name, content in files.items():
            self._outputs.write(name, content)

    def _rows(self, prediction: Prediction, name: str, frame: int | None) -> Rows:
        return [csv_text(table.rows(prediction, name, frame)) for table in self._outputs.tables]

    def _record(self, outcome: Rows | FileError) -> None:
        if isinstance(outcome, FileError):
            log.error("%s", outcome)
            without_traceback = type(outcome)(outcome.file, outcome.cause)  # a traceback would hold on to pixels
            self.failures.append(without_traceback)
            return
        for add, rows in zip(self._add_to_tables, outcome, strict=True):
            add(rows)
        self.images_done += 1


def _image_of(item: Input) -> str | StackPage:
    path = str(item.source)
    return path if item.page is None else StackPage(path, item.page)
