"""`predict`: from image and video files to files of results."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from intarsia.data.options import GivenClasses
from intarsia.errors import FileError, IntarsiaError, require_choice
from intarsia.imaging.drawing import OPACITY
from intarsia.inference.inputs import Input, list_inputs, with_stacks
from intarsia.inference.job import Job
from intarsia.inference.options import PredictOptions
from intarsia.inference.outputs import Outputs
from intarsia.inference.predictor import Model, load
from intarsia.inference.tables import TABLES, open_table
from intarsia.inference.units import stated_pixel_size
from intarsia.inference.writers import KINDS, Style
from intarsia.utils.files import PathLike, require_outside


@dataclass
class PredictResult:
    """What `predict` did.

    Args:
        out: The folder that holds the results.
        images: How many images were predicted, video frames and stacks' pages included.
        seconds: How long it took.
        failures: An error for each input that could not be predicted.
    """

    out: Path
    images: int = 0
    seconds: float = 0
    failures: list[FileError] = field(default_factory=list)


def predict(
    model: PathLike | Model,
    inputs: PathLike | int | Sequence[PathLike | int],
    *,
    out: PathLike,
    save: str | Sequence[str] = ("mask", "overlay"),
    mask_values: str = "index",
    opacity: float = OPACITY,
    legend: bool = True,
    overwrite: bool = False,
    engine: str | None = None,
    device: str | None = None,
    classes: GivenClasses | None = None,
    options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> PredictResult:
    """Predict on files, folders, videos or cameras. An input that fails is listed in `failures`; the rest are done.

    Args:
        model: A run folder, a checkpoint, an exported file or a loaded model.
        inputs: One or more images, stacks, folders, videos or cameras' numbers.
        out: The folder for the results.
        save: The kinds of result to write. A tuned model adds `verdicts`.
        mask_values: `index`, or `dataset` for the training masks' own ids or colours.
        opacity: The strength of an overlay's tint, from 0 to 1.
        legend: Whether an overlay has a strip below it that names the classes.
        overwrite: Whether to replace earlier results. A file that we did not write, or that was changed, never is.
        engine: `onnxruntime`, `openvino` or `torch`, as for `load`.
        device: Where to run, as for `load`.
        classes: For another project's checkpoint, as for `load`.
        options: For another project's checkpoint, as for `load`.
        **settings: The fields of `PredictOptions`.
    """
    started = time.perf_counter()
    out = Path(out)
    wanted = _parse_save(save)
    sources = [inputs] if isinstance(inputs, str | os.PathLike | int) else list(inputs)
    for source in sources:
        if not isinstance(source, int) and os.path.isdir(source):
            require_outside(out, Path(source))
    items = list_inputs(sources)
    model = load(model, engine=engine, device=device, classes=classes, options=options)
    items = with_stacks(items, model.card.preprocessing)

    style = Style(mask_values, opacity, legend)
    chosen = PredictOptions(**settings)
    decisions = chosen.decisions_for(model.card)
    if "verdicts" in wanted and decisions.background_in(model.classes) is None:
        raise IntarsiaError("The model has no background, so every image has objects. Name one with --background.")
    if model.card.decisions is not None:
        wanted.append("verdicts")
    words = [*model.classes.names, *(item.name for item in items)]
    if "objects" in wanted:
        words += _units(items, chosen)

    kinds = [kind for name, kind in KINDS.items() if name in wanted]
    tables = [table for name, table in TABLES.items() if name in wanted]
    outputs = Outputs(out, kinds, tables)
    outputs.prepare(items, model.classes, overwrite=overwrite)

    with ExitStack() as stack:
        add_to_tables = [stack.enter_context(open_table(outputs, table, words)).write for table in tables]
        job = Job(model, chosen, style, outputs, add_to_tables)
        job.predict_images([item for item in items if not item.is_video])
        for item in items:
            if item.is_video:
                job.predict_video(item)
    return PredictResult(out, images=job.images_done, seconds=time.perf_counter() - started, failures=job.failures)


def _parse_save(save: str | Sequence[str]) -> list[str]:
    """The kinds that --save names. There must be at least one."""
    words = save.split(",") if isinstance(save, str) else save
    kinds = [word.strip().replace("color", "colour") for word in words]
    for kind in kinds or [""]:
        require_choice("--save kind", kind, [*KINDS, *TABLES])
    return kinds


def _units(items: Sequence[Input], options: PredictOptions) -> set[str]:
    """Every pixel size that is given or stated. A faulty manifest is thus refused before any work is done."""
    if options.pixel_size:
        return {options.pixel_size}
    return {stated_pixel_size(str(item.source)) or "" for item in items}
