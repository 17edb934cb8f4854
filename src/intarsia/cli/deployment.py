"""Commands that put a trained model to use: `predict` and `export`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import intarsia
from intarsia.cli.app import (
    Background,
    ClassList,
    Device,
    EngineName,
    Flip,
    ImportOptions,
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
from intarsia.cli.show import say
from intarsia.utils.console import percent

SAVE_KINDS = "mask, overlay, colour, cutout, labelme, geojson, probabilities, counts, objects and verdicts"


@app.command()
def predict(
    model: ModelPath,
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help="Images, folders, videos, or a camera's number.")],
    out: Annotated[Path, Option(help="The folder for the results.")],
    save: Annotated[str, Option(help=f"Any of {SAVE_KINDS}.")] = "mask,overlay",
    mask_values: Annotated[str, Option(help="index, or dataset for the training masks' own ids or colours.")] = "index",
    threshold: Threshold = None,
    min_area: MinArea = None,
    separate: Separate = None,
    pixel_size: Annotated[str | None, Option(help="The side of a pixel, such as 0.05mm, for objects.csv.")] = None,
    background: Background = None,
    opacity: Annotated[float | None, Option(help="An overlay's tint, from 0 (outlines only) to 1.")] = None,
    legend: Annotated[bool, Option(help="Name the classes in a strip below each overlay.")] = True,
    tile: Tile = None,
    flip: Flip = False,
    scales: Scales = "1",
    scale: Scale = None,
    engine: EngineName = None,
    device: Device = None,
    classes: ClassList = None,
    options: ImportOptions = None,
    overwrite: Overwrite = False,
) -> None:
    """Write masks, objects and other results for images or video."""
    result = intarsia.predict(
        intarsia.load(model, engine=engine, device=device, classes=classes, options=assignments(options)),
        inputs,
        out=out,
        save=save,
        mask_values=mask_values,
        threshold=parse_by_class(threshold, "--threshold"),
        min_area=parse_by_class(min_area, "--min-area"),
        separate=separate,
        pixel_size=pixel_size,
        background=background,
        legend=legend,
        tile=tile,
        flip=flip,
        scales=parse_scales(scales),
        scale=scale,
        overwrite=overwrite,
        **given(opacity=opacity),
    )
    summary = f"Predicted {result.images} image(s) into {out} in {result.seconds:.1f} s."
    if result.failures:
        summary += f" {len(result.failures)} input(s) failed."
    say(summary)
    raise Exit(1 if result.failures else 0)


@app.command()
@with_data_options
def export(
    model: ModelPath,
    out: Annotated[Path, Option(metavar="FILE.onnx")],
    int8: Annotated[bool, Option("--int8", help="Quantise, for faster prediction. Needs --data.")] = False,
    end_to_end: Annotated[bool, Option("--end-to-end", help="Write a graph from an image to its mask.")] = False,
    scale: Annotated[float | None, Option(help="With --end-to-end, the --scale that its images need.")] = None,
    data: Annotated[Path | None, Option(help="The dataset, for real images to check on.")] = None,
    max_loss: Annotated[float, Option(help="The points of the leading validation score that int8 may cost.")] = 0.5,
    options: ImportOptions = None,
    overwrite: Overwrite = False,
    *,
    data_options: dict[str, Any],
) -> None:
    """Write one ONNX file, checked against the PyTorch model."""
    result = intarsia.export(
        model,
        out=out,
        int8=int8,
        end_to_end=end_to_end,
        scale=scale,
        data=data,
        max_loss=max_loss,
        options=assignments(options),
        overwrite=overwrite,
        **data_options,
    )
    if result.agreement is None:
        say(f"Wrote {out}. Its network is unchanged, and was compared with PyTorch when its graph was made.")
    else:
        say(f"Wrote {out}. In float, its masks agree with PyTorch's on {percent(result.agreement, 3)}% of pixels.")
    if int8:
        before = percent(result.miou_before, 2)
        after = percent(result.miou_after, 2)
        in_float = f"Beside the first, {result.float_layers} layer(s) stay in float."
        say(f"Validation mIoU {before} before int8 and {after} after. {in_float}")
    if end_to_end:
        say(f"Run alone, it gives predict's masks on {percent(result.end_to_end_agreement, 3)}% of pixels.")
