"""`tune`: choose thresholds and minimum areas on images that the model has not learnt, and store them with it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from intarsia.classes import Array, Classes
from intarsia.data.dataset import Data, Dataset
from intarsia.data.sample import Sample
from intarsia.errors import FileError, IntarsiaError, list_some, require_choice
from intarsia.evaluation.detection import Detection, Tally
from intarsia.evaluation.evaluator import Evaluator, model_evaluator
from intarsia.evaluation.operating_point import choose_setting
from intarsia.evaluation.sweep import THRESHOLDS, sweep
from intarsia.evaluation.tuning_images import tuning_images
from intarsia.inference.options import PredictOptions
from intarsia.inference.predictor import Model, load
from intarsia.storage.card import Card
from intarsia.storage.decisions import Decisions
from intarsia.storage.onnx_file import is_checkpoint, read_onnx
from intarsia.storage.onnx_writing import require_replaceable, with_card
from intarsia.storage.recall import open_for_models
from intarsia.storage.run_folder import model_file
from intarsia.utils.console import percent, track
from intarsia.utils.files import PathLike, write_file
from intarsia.utils.parallel import thread_map

MIN_AREAS = (0, *(digit * 10**power for power in range(6) for digit in (2, 3, 5, 10)))  # pixels
UNTUNED_THRESHOLD = 0.5
TRUE_SIZE = 1.15  # areas within this factor of the labelled ones need no remark
LEAST_USEFUL = 0.1  # of the objects' F1, or of the share of bad images flagged less that of good ones
FEWEST_IMAGES = 5  # of each kind, for a choice that means anything
DOUBT = 0.05  # bounds on a rate of mistakes have 95% confidence
ENOUGH_IMAGES = 60  # of each kind: the fewest that can show an error rate of 5%


@dataclass(frozen=True)
class TuneResult:
    """What `tune` chose, and how that does on the images that chose it.

    Args:
        path: The tuned model's file.
        by: `image` or `object`: which kind of error the choice kept down.
        thresholds: Each class's threshold.
        min_areas: Each class's minimum area, in pixels at the training images' magnification.
        images: The names of the images that it was tuned on.
        before: The scores by object and by image with no thresholds.
        after: The tuned model's.
        notes: Sentences on how far to trust the choice.
        shortfall: Why the tuned model is of no use, or None if it may be.
    """

    path: Path
    by: str
    thresholds: dict[str, float]
    min_areas: dict[str, float]
    images: list[str]
    before: Detection
    after: Detection
    notes: list[str]
    shortfall: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return {
            "path": str(self.path),
            "by": self.by,
            "thresholds": self.thresholds,
            "min_areas": self.min_areas,
            "images": len(self.images),
            "before": {"by_object": self.before.by_object, "by_image": self.before.by_image},
            "after": {"by_object": self.after.by_object, "by_image": self.after.by_image},
            "notes": self.notes,
            "shortfall": self.shortfall,
        }


def tune(
    model: PathLike | Model,
    data: Data,
    *,
    out: PathLike,
    good: PathLike | None = None,
    recall: float | None = None,
    by: str | None = None,
    background: str | None = None,
    scale: float | None = None,
    overwrite: bool = False,
    **data_options: Any,
) -> TuneResult:
    """Choose each class's threshold and minimum area, and write a model that carries them.

    Args:
        model: A run folder, a checkpoint, an exported file or a loaded model.
        data: A folder or an open dataset. Every image counts that is not for testing and was not trained on.
        out: The file to write, which ends in `.onnx`.
        good: A folder of further images that show no object, such as good parts. They need no labels.
        recall: The share of each class's images or objects that must be found. By default errors are balanced.
        by: `image` for right verdicts or `object` for right objects. By default it is `image` with `good`, or
            if a tenth of the images have no object.
        background: The name of the class that forms no objects. By default its name must say that it is one.
        scale: The factor that brings the images to the training images' magnification. By default it is chosen.
        overwrite: Whether to replace an earlier model at `out`.
        **data_options: `format`, `classes` and `void`, as for `open_dataset`.
    """
    if recall is not None and not 0 < recall <= 1:
        raise IntarsiaError(f"--recall is a share above 0 and up to 1, such as 0.95, and not {recall:g}.")
    if by is not None:
        require_choice("--by", by, ("image", "object"))
    out = Path(out)
    file = model.file if isinstance(model, Model) else model_file(model)
    if file is None:
        raise IntarsiaError("Only a model that was loaded from a file can be tuned.")
    require_replaceable(out, file, overwrite)
    loaded = model if isinstance(model, Model) else load(file)
    options = PredictOptions(scale=scale, background=background)
    untuned = Decisions(background=options.decisions_for(loaded.card).background)
    if untuned.background_in(loaded.classes) is None:
        raise IntarsiaError("The model has no background, so every image has objects. Name one with --background.")

    dataset, (provenance,) = open_for_models(data, [(loaded.card, file)], **data_options)
    has_test_split = "test" in dataset.splits
    dataset, digests = tuning_images(dataset, provenance, None if good is None else Path(good))
    samples = dataset.samples

    def evaluator_with(decisions: Decisions) -> Evaluator:
        deciding = Model(replace(loaded.card, decisions=decisions), loaded.engine)
        return model_evaluator(deciding, dataset, samples, options)

    before, grid, size_errors = _try_every_setting(evaluator_with(untuned))
    if not before.by_object["labelled"]:
        raise FileError(dataset.root, "has no labelled object in the images to tune on. Add some that show one.")
    if by is None:
        by = "image" if good is not None or before.is_pass_or_fail else "object"
    if by == "image" and not before.by_image["empty"]:
        raise IntarsiaError("--by image needs some images without an object. Give a folder of them with --good.")
    decisions, notes = _choose(grid, size_errors, loaded.classes, untuned, by, recall)

    # The grid treats each class by itself, so the scores that are reported come from the tuned model.
    after = evaluator_with(decisions).score(curve=False).detection
    if after is None:
        raise FileError(dataset.root, "has no label on most pixels, so false alarms cannot be seen. Label them all.")
    card = replace(loaded.card, decisions=decisions, provenance=provenance.including((), digests))
    write_file(out, _onnx_content(file, card, dataset, out), durable=True)
    return TuneResult(
        path=out,
        by=by,
        thresholds=dict(decisions.thresholds),
        min_areas=dict(decisions.min_areas),
        images=[sample.name for sample in samples],
        before=before,
        after=after,
        notes=[*notes, *_notes_on_evidence(after, by, has_test_split)],
        shortfall=_shortfall(after, by),
    )


def _try_every_setting(evaluator: Evaluator) -> tuple[Detection, Tally, Array]:
    """The scores as the model stands, and the totals and size errors for each threshold and minimum area."""
    classes = len(evaluator.classes)

    def count_sample(sample: Sample) -> tuple[Array, Array, Array]:
        prediction = evaluator.predict(sample, None, with_logits=True)
        truth = evaluator.truth(sample, prediction.mask.shape)
        identities = evaluator.identities(sample)
        areas = [area / prediction.scale**2 for area in MIN_AREAS]
        grid = []
        errors = []
        for matches in sweep(prediction, truth, identities, evaluator.match_iou):
            grid.append([matches.counts(classes, area) for area in areas])
            errors.append([matches.size_errors(classes, area) for area in areas])
        return evaluator.count_objects(prediction, truth, identities), np.array(grid), np.array(errors)

    before = evaluator.new_detection()
    tally = Tally()
    size_errors = np.zeros((len(THRESHOLDS), len(MIN_AREAS), classes))
    counted = thread_map(count_sample, evaluator.samples, threads=evaluator.threads)
    for counts, grid, errors in track(counted, "Tuning", len(evaluator.samples)):
        before.add(counts)
        tally.add(grid)
        size_errors += errors
    return before, tally, size_errors


def _choose(
    grid: Tally, size_errors: Array, classes: Classes, untuned: Decisions, by: str, recall: float | None
) -> tuple[Decisions, list[str]]:
    """Each class's setting, and sentences on the classes for which there is no good one."""
    thresholds = {}
    min_areas = {}
    absent = []
    notes = []
    for index, name in enumerate(classes.names):
        if grid.objects[0, 0, 1, index]:  # it has labelled objects
            setting = choose_setting(grid, size_errors, index, by_image=by == "image", recall=recall)
            thresholds[name] = THRESHOLDS[setting.row]
            min_areas[name] = MIN_AREAS[setting.column]
            if recall is not None and setting.recall < recall:
                notes.append(
                    f"No setting reaches a recall of {percent(recall)}% by {by} for {name}. This one has the most, "
                    f"{percent(setting.recall)}%. Train for longer or on more images, or ask for less."
                )
            if setting.size_ratio > TRUE_SIZE or setting.size_ratio < 1 / TRUE_SIZE:
                notes.append(
                    f"With this setting, areas of {name} come out at about {setting.size_ratio:.1f} times the "
                    "labelled ones. Use it to find objects, and not to measure them."
                )
        elif index != untuned.background_in(classes):
            thresholds[name] = UNTUNED_THRESHOLD
            absent.append(name)
    if absent:
        notes.append(f"No image shows {list_some(absent)}, so the threshold there is a plain {UNTUNED_THRESHOLD}.")
    return replace(untuned, thresholds=thresholds, min_areas=min_areas), notes


def _shortfall(after: Detection, by: str) -> str | None:
    remedy = "Train for longer or on more images, or ask for a lower --recall if you gave one."
    if by == "object":
        if after.by_object["f1"] > LEAST_USEFUL:
            return None
        return f"The tuned model does not tell objects from false alarms. {remedy}"
    images = after.by_image
    if images["recall"] - images["false_alarm_rate"] <= LEAST_USEFUL:
        return f"The tuned model does not tell good images from bad ones. {remedy}"
    if images["false_alarms"] > images["empty"] / 2:
        return f"The tuned model rejects most good images: {images['false_alarms']} of {images['empty']}. {remedy}"
    return None


def _notes_on_evidence(after: Detection, by: str, has_test_split: bool) -> list[str]:
    images = after.by_image
    check = "with `intarsia evaluate --split test`" if has_test_split else "with `intarsia evaluate` on new ones"
    notes = [
        f"The choice rests on {images['labelled']} image(s) with objects and {images['empty']} without. "
        f"These scores are from those same images, so check the model {check}."
    ]
    fewest = min(images["labelled"], images["empty"]) if by == "image" else images["labelled"]
    if fewest < FEWEST_IMAGES:
        notes.append("That is too few to trust. Add images that are new to the model, and tune again.")
    elif fewest < ENOUGH_IMAGES and by == "image":
        notes.append(
            f"That is few: even with no mistake on {fewest} images, the true rate of mistakes could be "
            f"{percent(1 - DOUBT ** (1 / fewest), 0)}%. It takes {ENOUGH_IMAGES} of each kind to show 5%."
        )
    if by == "object" and images["empty"]:
        notes.append("It was tuned for right objects. To pass or fail whole images, use --by image.")
    if not images["empty"]:
        notes.append("To pass or fail parts, add images of good ones with --good FOLDER. They need no masks.")
    return notes


def _onnx_content(file: Path, card: Card, dataset: Dataset, out: Path) -> bytes:
    if is_checkpoint(file):
        from intarsia.storage.checkpoint import read_network
        from intarsia.storage.tracing.graph import onnx_bytes  # only a checkpoint needs torch

        _, network = read_network(file)
        return onnx_bytes(card, network.state_dict())
    _, network_content = read_onnx(file)
    if card.end_to_end_scale:  # its graph holds the decisions, so it is built again
        from intarsia.exporting.end_to_end.checked import checked_end_to_end  # importing it compiles its scripts

        content, _ = checked_end_to_end(out, card, network_content, dataset)
        return content
    return with_card(onnx.load_from_string(network_content), card)
