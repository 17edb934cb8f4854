"""Commands that measure accuracy: `evaluate`, `score`, `compare` and `tune`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import intarsia
from intarsia.cli.app import (
    Background,
    Data,
    Device,
    EngineName,
    Flip,
    ImportOptions,
    Json,
    MinArea,
    ModelPath,
    Overwrite,
    Scale,
    Scales,
    Separate,
    Threshold,
    Tile,
    app,
    assignments,
    given,
    parse_by_class,
    parse_scales,
    with_data_options,
)
from intarsia.cli.show import say, show_json, show_table
from intarsia.errors import IntarsiaError
from intarsia.utils.console import log, percent

if TYPE_CHECKING:
    from intarsia.evaluation.comparison import Comparison
    from intarsia.evaluation.detection import Detection
    from intarsia.evaluation.metrics import Scores
    from intarsia.tools.tune import TuneResult

Split = Annotated[str, Option(help="train, val, test or all.")]
ReportFolder = Annotated[Path | None, Option(help="A new folder for the tables, charts and report.")]
MatchIou = Annotated[float | None, Option(help="The least IoU at which an object counts as found. By default 0.25.")]

# The columns of the tables: the key in a row, and the title.
SCORE_COLUMNS = {"iou": "IoU", "recall": "Recall", "precision": "Precision", "dice": "Dice", "boundary_iou": "Boundary"}
COMPARISON_COLUMNS = {"first": "first", "second": "second", "difference": "difference"}
DETECTION_COLUMNS = {"precision": "Precision", "recall": "Recall", "f1": "F1"}
SHOWN_THRESHOLDS = (0.1, 0.3, 0.5, 0.7, 0.9, 0.99)  # the report and --json have the whole curve


@app.command()
@with_data_options
def evaluate(
    model: ModelPath,
    data: Data,
    split: Split = "val",
    out: ReportFolder = None,
    json: Json = False,
    threshold: Threshold = None,
    min_area: MinArea = None,
    separate: Separate = None,
    background: Background = None,
    match_iou: MatchIou = None,
    tile: Tile = None,
    flip: Flip = False,
    scales: Scales = "1",
    scale: Scale = None,
    engine: EngineName = None,
    device: Device = None,
    options: ImportOptions = None,
    *,
    data_options: dict[str, Any],
) -> None:
    """Score a model, and with --out, report what to fix next."""
    scores = intarsia.evaluate(
        model,
        data,
        split=split,
        out=out,
        threshold=parse_by_class(threshold, "--threshold"),
        min_area=parse_by_class(min_area, "--min-area"),
        separate=separate,
        background=background,
        tile=tile,
        flip=flip,
        scales=parse_scales(scales),
        scale=scale,
        engine=engine,
        device=device,
        options=assignments(options),
        **given(match_iou=match_iou),
        **data_options,
    )
    _show_result(scores, out, json)


@app.command()
@with_data_options
def score(
    predictions: Annotated[Path, Argument(metavar="PREDICTIONS", help="A folder of masks, named as the images are.")],
    data: Data,
    split: Split = "val",
    out: ReportFolder = None,
    json: Json = False,
    mask_values: Annotated[str | None, Option(help="index or dataset, where the masks could hold either.")] = None,
    match_iou: MatchIou = None,
    *,
    data_options: dict[str, Any],
) -> None:
    """Score masks that any tool made."""
    scores = intarsia.score(
        predictions, data, split=split, out=out, mask_values=mask_values, **given(match_iou=match_iou), **data_options
    )
    _show_result(scores, out, json)


@app.command()
@with_data_options
def compare(
    first: Annotated[Path, Argument(metavar="FIRST")],
    second: Annotated[Path, Argument(metavar="SECOND")],
    data: Data,
    split: Split = "val",
    out: Annotated[Path | None, Option(help="A new folder for the tables.")] = None,
    json: Json = False,
    engine: EngineName = None,
    device: Device = None,
    *,
    data_options: dict[str, Any],
) -> None:
    """Tell whether one model really beats another."""
    comparison = intarsia.compare(
        first, second, data, split=split, out=out, engine=engine, device=device, **data_options
    )
    if json:
        show_json(comparison.to_dict())
    else:
        _show_comparison(comparison)


@app.command()
@with_data_options
def tune(
    model: ModelPath,
    data: Data,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The tuned model.")],
    good: Annotated[Path | None, Option(help="A folder of images with no object. They need no masks.")] = None,
    recall: Annotated[float | None, Option(help="The share that must be found, such as 0.95.")] = None,
    by: Annotated[
        str | None, Option(help="image for right verdicts, or object for right counts. By default the data decides.")
    ] = None,
    background: Background = None,
    scale: Scale = None,
    json: Json = False,
    overwrite: Overwrite = False,
    *,
    data_options: dict[str, Any],
) -> None:
    """Choose thresholds and minimum areas on validation, and write a model that gives verdicts."""
    result = intarsia.tune(
        model,
        data,
        out=out,
        good=good,
        recall=recall,
        by=by,
        background=background,
        scale=scale,
        overwrite=overwrite,
        **data_options,
    )
    if json:
        show_json(result.to_dict())
    else:
        _show_tuning(result)
    if result.shortfall:
        raise IntarsiaError(f"{result.shortfall} It is kept in {out}.")


def _show_tuning(result: TuneResult) -> None:
    rows = [(name, threshold, result.min_areas.get(name, 0)) for name, threshold in result.thresholds.items()]
    show_table(["Class", "Threshold", "Minimum area"], rows)
    for title, detection in (("Before tuning", result.before), (f"Tuned by {result.by}", result.after)):
        say(f"\n{title}:")
        for sentence in detection.sentences:
            say(f"  {sentence}")
    say("")
    for note in result.notes:
        say(note)
    if not result.shortfall:
        say(f"Wrote {result.path}. `intarsia predict` with it writes verdicts.csv.")


def _show_result(scores: Scores, out: Path | None, json: bool) -> None:
    if json:
        show_json(scores.to_dict())
    else:
        _show_scores(scores)
    if out:
        log.info("The report is %s.", out / "report.html")


def _show_scores(scores: Scores) -> None:
    _show_percentages("Class", SCORE_COLUMNS, scores.classes)
    say("")
    headline = scores.headline
    covered = f"{len(scores.images)} image(s)"
    if scores.is_sparse:
        covered = f"only the labelled {percent(scores.labelled_share)}% of the pixels of {covered}"
    say(f"{headline.label} {percent(headline.value, 2)}{_interval_text(*scores.headline_interval)} on {covered}")

    others = (
        f"accuracy {percent(scores.pixel_accuracy)}, mean {percent(scores.mean_pixel_accuracy)}; "
        f"weighted IoU {percent(scores.frequency_weighted_iou)}; Boundary IoU {percent(scores.boundary_iou)}"
    )
    if headline.background is None:
        say(f"Pixel {others}")
    else:
        background = scores.classes[headline.background]
        say(f"With {background['name']}, which is {percent(background['share'])}% of the pixels:")
        say(f"  mIoU {percent(scores.miou, 2)}; pixel {others}")
    if scores.detection:
        _show_detection(scores.detection)
    for note in scores.notes:
        say(note)


def _show_detection(detection: Detection) -> None:
    by_object = detection.by_object
    classes = by_object["classes"] if len(by_object["classes"]) > 1 else []
    rows = [
        by_object | {"name": "By object"},
        *(row | {"name": f"  {row['name']}"} for row in classes),
        detection.by_image | {"name": "By image"},
    ]
    say("")
    _show_percentages("", DETECTION_COLUMNS, rows)
    for sentence in detection.sentences:
        say(sentence)

    points = [point for point in detection.curve if point["threshold"] in SHOWN_THRESHOLDS]
    if points:
        say("")
        curve = [
            [f"{metric.capitalize()} by {unit}", *(percent(point[f"by_{unit}"][metric]) for point in points)]
            for unit in ("object", "image")
            for metric in ("precision", "recall")
        ]
        show_table(["With --threshold", *(str(point["threshold"]) for point in points)], curve)
        if detection.swept.count < detection.totals.count:
            say(f"That table covers {detection.swept.count} of the images.")


def _show_comparison(comparison: Comparison) -> None:
    result = comparison.to_dict()
    headline = result["headline"]
    means = {headline["label"]: headline, "mIoU": result}  # one row, where the headline is mIoU
    mean_rows = [mean | {"name": label} for label, mean in means.items()]
    _show_percentages("IoU", COMPARISON_COLUMNS, [*result["classes"], *mean_rows])
    say("")
    _show_percentages("Most changed", COMPARISON_COLUMNS, result["most_changed"])
    say("")

    difference = headline["difference"]
    low, high = headline["interval"]
    if low is None:
        verdict = "there are too few images to tell"
    elif not headline["significant"]:
        verdict = "the choice of images could explain it"
    elif difference > 0:
        verdict = "the second is better"
    else:
        verdict = "the first is better"
    interval = _interval_text(low, high, digits=2)
    say(f"The difference in {headline['label']} is {percent(difference, 2)}{interval}: {verdict}.")
    for note in comparison.notes:
        say(note)


def _interval_text(low: float | None, high: float | None, digits: int = 1) -> str:
    """The words that follow a score, or none where there are too few images for an interval."""
    if low is None or math.isnan(low):
        return ""
    return f" (95%: {percent(low, digits)} to {percent(high, digits)})"


def _show_percentages(title: str, columns: dict[str, str], records: list[dict[str, Any]]) -> None:
    """A table of each record's name, under `title`, and its values for `columns` as percentages."""
    rows = []
    for record in records:
        percentages = [percent(record[key]) for key in columns]
        rows.append([record["name"], *percentages])
    show_table([title, *columns.values()], rows)
