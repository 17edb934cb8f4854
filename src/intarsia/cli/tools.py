"""Small commands that stand alone: `demo`, `info`, `bench` and `upscale`."""

import math
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

import intarsia
from intarsia.cli.app import Backbone, Json, Options, Overwrite, app, assignments, given, keep_freed_memory
from intarsia.cli.show import say, show_json, show_table
from intarsia.utils.console import percent

ModelOrName = Annotated[str, Argument(metavar="MODEL|NAME", help="A trained model, or a network such as cgpanet.")]
ClassCount = Annotated[int | None, Option("--classes", help="For a NAME: how many classes.  [default: 21]")]
CountOrNames = Annotated[
    str | None,
    Option("--classes", help="For a NAME, how many (21). For another project's model, their names."),
]
Size = Annotated[str, Option(metavar="WIDTHxHEIGHT")]


@app.command()
def demo(
    out: Annotated[Path | None, Option(help="By default demo/, or the next free name.")] = None,
    minutes: Annotated[float, Option(help="How long to train.")] = 1,
) -> None:
    """Make a small dataset, train for a minute, and draw the results."""
    keep_freed_memory()
    folder, scores = intarsia.demo(out, minutes=minutes)
    say(f"Test mIoU {percent(scores.miou)}.")
    say(f"Look at {folder / 'predictions.jpg'} and {folder / 'run/report/report.html'}.")


@app.command()
def info(
    model: ModelOrName,
    backbone: Backbone = None,
    classes: CountOrNames = None,
    options: Options = None,
    size: Size = "512x512",
    json: Json = False,
) -> None:
    """Show a model's or a network's size, cost and classes."""
    network_options = assignments(options) | given(backbone=backbone)
    count_or_names = int(classes) if classes and classes.lstrip("-").isdecimal() else classes
    facts = intarsia.info(model, classes=count_or_names, size=_parse_size(size), **network_options)
    if json:
        show_json(facts)
    else:
        _show_facts(facts, size)


@app.command()
def bench(
    model: ModelOrName,
    backbone: Backbone = None,
    classes: ClassCount = None,
    options: Options = None,
    size: Size = "480x360",
    image: Annotated[Path | None, Option(help="A real image to time, in place of a synthetic one.")] = None,
    seconds: Annotated[float, Option(help="The time for each engine.")] = 2,
    json: Json = False,
) -> None:
    """Time a model on each installed engine, whole and by stage."""
    network_options = assignments(options) | given(backbone=backbone)
    result = intarsia.bench(
        model, classes=classes, size=_parse_size(size), image=image, seconds=seconds, **network_options
    )
    if json:
        show_json(result)
    else:
        _show_timings(result)


@app.command()
def upscale(
    image: Annotated[Path, Argument(metavar="IMAGE")],
    out: Annotated[Path, Option(help="The folder for the results.")],
    scale: Annotated[int, Option(help="A whole factor from 2 to 8.")] = 2,
    reference: Annotated[Path | None, Option(help="The true large image, for PSNR and SSIM.")] = None,
    method: Annotated[str, Option(help="The methods to run.")] = "nearest,bilinear,bicubic,edge-gradient",
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Enlarge a picture by nearest, bilinear, bicubic and edge-gradient."""
    methods = method.split(",")
    results = intarsia.upscale(image, out=out, scale=scale, reference=reference, methods=methods, overwrite=overwrite)
    if json:
        show_json({name: _without_infinity(scores) for name, scores in results.items()})
    elif reference:
        rows = [(name, f"{scores['psnr']:.2f}", f"{scores['ssim']:.4f}") for name, scores in results.items()]
        show_table(("Method", "PSNR", "SSIM"), rows)
    else:
        say(f"Wrote {len(results)} image(s) to {out}.")


def _parse_size(text: str) -> tuple[int, int]:
    """From WIDTHxHEIGHT, or the one side of a square, to the API's (height, width)."""
    sides = text.lower().replace("×", "x").split("x")
    if len(sides) > 2 or not all(side.isdecimal() for side in sides):
        raise BadParameter(f"'{text}' is not WIDTHxHEIGHT, such as 480x360.", param_hint="--size")
    width = int(sides[0])
    height = int(sides[-1])
    return height, width


def _show_facts(facts: dict[str, Any], size: str) -> None:
    options = ", ".join(f"{key}={value}" for key, value in given(**facts["options"]).items())
    say(f"Network        {facts['model']}")
    say(f"Options        {options}")
    say(f"Parameters     {facts['parameters']:,}")
    if facts["macs"] is not None:
        say(f"Cost           {facts['macs'] / 1e9:.2f} GMAC at {size}")
    say(f"Output stride  {facts['output_stride']}, with logits at 1/{facts['scores_stride']}")
    is_trained = "classes" in facts
    if is_trained:
        say(f"Input          {_input_text(facts['preprocessing'])}")
        say(f"Precision      {facts['precision']}")
        say(f"Classes        {', '.join(facts['classes'])}")
        if facts["end_to_end_scale"]:
            say(f"End to end     from an image to its mask, at --scale {facts['end_to_end_scale']:g}")
        if facts["has_borders"]:
            say("Borders        learnt, so touching objects are split")
    if is_trained and facts["decisions"]:
        for title, key in (("Thresholds", "thresholds"), ("Minimum areas", "min_areas")):
            values = ", ".join(f"{name}={value:g}" for name, value in facts["decisions"][key].items())
            say(f"{title:<15}{values}")


def _input_text(preprocessing: dict[str, Any]) -> str:
    pixels = "{bands} band(s) of {dtype}".format(**preprocessing)
    fitting = preprocessing["fitting"]
    if fitting is None:
        return f"{pixels}, at scale {preprocessing['scale']:g}"
    height, width = fitting["size"]
    return f"{pixels}, at size {width}x{height} with the fit '{fitting['fit']}'"


def _show_timings(result: dict[str, Any]) -> None:
    height, width = result["size"]
    conditions = f"in {result['precision']} at {width}×{height} on {result['cores']} cores"
    say(f"{result['model']} {conditions}, file to file. Times are ms.")

    rows = []
    for engine, timings in result["engines"].items():
        figures = [timings["images_per_second"], timings["latency_ms"], *timings["stages_ms"].values()]
        rows.append([engine, *(f"{figure:.1f}" for figure in figures)])
    first_engine = next(iter(result["engines"].values()))
    stages = list(first_engine["stages_ms"])  # the same for every engine
    show_table(["Engine", "images/s", "latency", *stages], rows)


def _without_infinity(scores: dict[str, float]) -> dict[str, float | None]:
    """A perfect copy has an infinite PSNR, which JSON cannot hold."""
    return {name: value if math.isfinite(value) else None for name, value in scores.items()}
