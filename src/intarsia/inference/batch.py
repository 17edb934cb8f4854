"""`predict`: files to files, with reading, inference and writing overlapped."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from intarsia.classes import Array
from intarsia.console import log, track
from intarsia.data.formats import labelme
from intarsia.data.images import read_image
from intarsia.errors import FileError, require_choice
from intarsia.files import PathLike, atomic, csv_encoding, csv_text, require_absent, require_outside, write_file
from intarsia.inference.engines import callers_for
from intarsia.inference.inputs import Input, list_inputs
from intarsia.inference.predictor import Model, Prediction, Settings, load
from intarsia.inference.video import Video, video_writer
from intarsia.inference.writers import KINDS, Kind, Style
from intarsia.parallel import or_error, thread_map

COUNTS = "counts"
AddCounts = Callable[[str, int | str, dict[str, int]], None]


@dataclass
class Predicted:
    out: Path
    images: int = 0  # video frames included
    seconds: float = 0
    failures: list[FileError] = field(default_factory=list)


def predict(
    model: PathLike | Model,
    inputs: PathLike | int | Sequence[PathLike | int],
    *,
    out: PathLike,
    save: str | Sequence[str] = ("mask", "overlay"),
    mask_values: str = "index",
    background: str | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Predicted:
    """Predict on files, folders, videos or cameras. An unreadable input is listed in `failures`; the rest are done."""
    started, out = time.perf_counter(), Path(out)
    wanted = [word.strip().replace("color", "colour") for word in (save.split(",") if isinstance(save, str) else save)]
    for word in wanted or [""]:
        require_choice("--save kind", word, [*KINDS, COUNTS])
    sources = [inputs] if isinstance(inputs, str | os.PathLike | int) else list(inputs)
    for source in sources:
        if not isinstance(source, int) and os.path.isdir(source):
            require_outside(out, Path(source))
    items, model = list_inputs(sources), load(model)
    kinds = [kind for name, kind in KINDS.items() if name in wanted]
    job = Job(
        model, Settings(**settings), Style.choose(model.classes, mask_values, background), kinds, COUNTS in wanted, out
    )
    job.require_room(items, overwrite)

    result = Predicted(out)
    with _counts_file(job, items) as add_counts:
        if "labelme" in wanted:
            labelme.write_labels(out / KINDS["labelme"].folder, model.classes)
        job.do_images([item for item in items if not item.is_video], add_counts, result)
        for item in (item for item in items if item.is_video):
            job.do_video(item, add_counts, result)
    result.seconds = time.perf_counter() - started
    return result


@dataclass(frozen=True)
class Job:
    model: Model
    settings: Settings
    style: Style
    kinds: list[Kind]
    with_counts: bool
    out: Path

    @property
    def counts_path(self) -> Path:
        return self.out / "counts.csv"

    def _targets(self, item: Input) -> Iterator[Path]:
        for kind in self.kinds:
            video = (".mp4",) if kind.frame else ("",)
            for suffix in video if item.is_video else kind.suffixes:
                yield (
                    self.out / kind.folder / (item.stem + (os.path.splitext(item.name)[1] if suffix == "*" else suffix))
                )

    def require_room(self, items: list[Input], overwrite: bool) -> None:
        if not self.out.exists():
            return
        taken = [target for item in items for target in self._targets(item) if os.path.lexists(target)]
        require_absent([*taken, *[self.counts_path] * self.with_counts], overwrite)
        originals = {os.path.realpath(item.source) for item in items if isinstance(item.source, str)} if taken else ()
        for target in taken:
            if os.path.realpath(target) in originals:
                raise FileError(target, "is an input, and an output would replace it. Choose another --out.")
        labels = self.out / KINDS["labelme"].folder / labelme.LABELS_FILE
        if KINDS["labelme"] in self.kinds and labels.is_file():
            is_ours = labels.read_bytes() == labelme.labels_text(self.model.classes).encode()
            require_absent([labels], overwrite or is_ours)

    def _write(self, prediction: Prediction, stem: str, kinds: Sequence[Kind]) -> dict[str, int]:
        for kind in kinds:
            for suffix, content in kind.files(prediction, self.style, stem.rpartition("/")[2]):
                write_file(self.out / kind.folder / (stem + suffix), content)
        return prediction.counts() if self.with_counts else {}

    def do_images(self, items: list[Input], add_counts: AddCounts, result: Predicted) -> None:
        @or_error
        def segment(path: str) -> Prediction:
            return self.model.segment(read_image(path), path, self.settings, shared=len(items) > 1)

        def work(item: Input) -> dict[str, int] | FileError:
            prediction = segment(str(item.source))
            return prediction if isinstance(prediction, FileError) else self._write(prediction, item.stem, self.kinds)

        done = thread_map(work, items, threads=callers_for(self.model.engine))
        for item, counts in zip(items, track(done, "Predicting", len(items)), strict=True):
            if isinstance(counts, FileError):
                _fail(result, counts)
            else:
                add_counts(item.name, "", counts)
                result.images += 1

    def do_video(self, item: Input, add_counts: AddCounts, result: Predicted) -> None:
        def work(numbered: tuple[int, Array]) -> tuple[dict[str, int], list[Array]]:
            prediction = self.model.segment(numbered[1], video.name, self.settings, shared=True)
            prediction.name = ""  # a frame is no file
            counts = self._write(prediction, f"{item.stem}/{numbered[0]:06}", [k for k in self.kinds if not k.frame])
            return counts, [kind.frame(prediction, self.style) for kind in self.kinds if kind.frame]

        try:
            video = Video(item.source)
            with ExitStack() as stack:
                paths = [self.out / kind.folder / f"{item.stem}.mp4" for kind in self.kinds if kind.frame]
                writers = [stack.enter_context(video_writer(path, video.rate)) for path in paths]
                done = track(thread_map(work, enumerate(video.frames())), "Predicting", video.length or None)
                with suppress(*[KeyboardInterrupt] * isinstance(item.source, int)):  # the way to stop a camera
                    for number, (counts, frames) in enumerate(done):
                        for write, frame in zip(writers, frames, strict=True):
                            write(frame)
                        add_counts(item.name, number, counts)
                        result.images += 1
        except FileError as error:
            if isinstance(error.file, Path):  # an output: the next input would fail too
                raise
            _fail(result, error)


def _fail(result: Predicted, error: FileError) -> None:
    log.error("%s", error)
    result.failures.append(error)


@contextmanager
def _counts_file(job: Job, items: list[Input]) -> Iterator[AddCounts]:
    if not job.with_counts:
        yield lambda *_: None
        return
    encoding = csv_encoding("".join((*job.model.classes.names, *(item.name for item in items))))
    with (
        atomic(job.counts_path) as path,
        path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):

        def add(name: str, frame: int | str, counts: dict[str, int]) -> None:
            total = sum(counts.values())
            file.write(csv_text((name, frame, label, n, round(n / total, 6)) for label, n in counts.items()))

        file.write(csv_text([("image", "frame", "class", "pixels", "share")]))
        yield add
