"""Commands that prepare a dataset: `label`, `check`, `split` and `convert`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import intarsia
from intarsia.cli.app import Data, Json, app, with_data_options
from intarsia.cli.show import say, show_json, show_table
from intarsia.errors import list_some
from intarsia.utils.console import percent
from intarsia.utils.files import PAINTED_FOLDER

if TYPE_CHECKING:
    from intarsia.data.check import CheckResult

MAX_SIZES_SHOWN = 4


@app.command()
@with_data_options
def label(
    data: Annotated[Path, Argument(metavar="DATA", help="A folder of images, with no labels, some or all.")],
    model: Annotated[Path | None, Option(help="A model to make suggestions and find label errors.")] = None,
    port: Annotated[int, Option(help="The port on this machine. By default any free one.", show_default=False)] = 0,
    recipe: Annotated[str | None, Option(help="A named recipe or a TOML file, for the Train button.")] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the page's address.")] = False,
    *,
    data_options: dict[str, Any],
) -> None:
    """Label images in your browser, with suggestions that learn as you paint."""
    browser = sys.stdout.isatty() and not no_browser
    server = intarsia.label(data, model=model, port=port, recipe=recipe, browser=browser, **data_options)
    if server.was_interrupted:
        os._exit(0)  # all is saved, and a normal exit would wait for a network that is still loading


@app.command()
@with_data_options
def check(
    data: Data,
    out: Annotated[Path | None, Option(help="Draw overlays of the masks here.")] = None,
    save: Annotated[bool, Option("--save", help="Write how it was read to DATA/intarsia.toml, to edit.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Let --save replace an existing file.")] = False,
    json: Json = False,
    *,
    data_options: dict[str, Any],
) -> None:
    """Describe a dataset and list all of its problems."""
    result = intarsia.check(data, out=out, save=save, overwrite=overwrite, **data_options)
    if json:
        show_json(result.to_dict())
    else:
        if result.classes:
            _show_dataset(result)
        _show_problems(result)
        if save:
            say(f"Wrote {result.manifest}." if result.manifest else "Nothing was saved, since it could not be read.")
    raise Exit(0 if result.ok else 1)


@app.command()
@with_data_options
def split(
    data: Data,
    val: Annotated[float | None, Option(help="The share for validation. By default as it is, or 0.1.")] = None,
    test: Annotated[float | None, Option(help="The share for testing. By default as it is, or none.")] = None,
    seed: Annotated[int | None, Option(help="Ask for another draw.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Let images move between existing splits.")] = False,
    *,
    data_options: dict[str, Any],
) -> None:
    """Write train, val and test lists to DATA/splits, or add new images to them. No file is moved."""
    from intarsia.data.manifest.description import root_of

    splits = intarsia.split(data, val=val, test=test, seed=seed, overwrite=overwrite, **data_options)
    counts = ", ".join(f"{name} {len(images)}" for name, images in splits.items())
    say(f"Wrote {root_of(data) / 'splits'}: {counts}.")


@app.command()
@with_data_options
def convert(
    data: Data,
    to: Annotated[str, Option(help="voc, folders, labelme or coco.")],
    out: Annotated[Path, Option(help="A new folder.")],
    *,
    data_options: dict[str, Any],
) -> None:
    """Copy a dataset into another format."""
    folder = intarsia.convert(data, to=to, out=out, **data_options)
    say(f"Wrote {folder}.")


def _show_dataset(result: CheckResult) -> None:
    splits = ", ".join(f"{name} {count}" for name, count in result.splits.items()) or "no split"
    sizes = [f"{size} ({count})" for size, count in result.sizes.items()]
    described_in = f", as {result.manifest} describes it" if result.manifest else ""
    say(f"Format  {result.format}{described_in}")
    say(f"Images  {result.images} ({splits}), {result.bands} band(s) of {result.dtype}")
    if result.unlabelled:
        say(f"        and {result.unlabelled} unlabelled, which are not scored")
    if result.painted:
        say(f"Painted {result.painted} image(s), whose masks in {PAINTED_FOLDER}/ replace any other labels")
    say(f"Sizes   {list_some(sizes, MAX_SIZES_SHOWN)}")
    say(f"Void    {percent(result.void_share)}% of pixels")
    _show_partial_labels(result)
    if result.pixel_size:
        say(f"Pixel   {result.pixel_size}")
    say("")
    rows = [(name, percent(result.pixel_share[name], 2), percent(result.image_share[name])) for name in result.classes]
    show_table(("Class", "Pixels %", "Images %"), rows)
    say("")


def _show_partial_labels(result: CheckResult) -> None:
    from intarsia.data.check import PARTLY_LABELLED

    shares = [
        f"{percent(share, 2)}% of the pixels" + ("" if split == "all" else f" in {split}")
        for split, share in result.labelled_share.items()
        if share < PARTLY_LABELLED
    ]
    if shares:
        say(f"Labels  cover {', '.join(shares)}; the rest is neither learnt from nor scored")


def _show_problems(result: CheckResult) -> None:
    """Print the errors and the warnings, summed up by their causes, and the totals."""
    from intarsia.data.problems import summarise

    errors = [problem for problem in result.problems if problem.severity == "error"]
    warnings = [problem for problem in result.problems if problem.severity == "warning"]
    lines = [f"Error: {line}" for line in summarise(errors)]
    lines += [f"Warning: {line}" for line in summarise(warnings)]
    for line in lines:
        say(line)

    totals = f"{len(errors)} error(s), {len(warnings)} warning(s)."
    if len(lines) < len(result.problems):
        totals += " --json lists all."
    say(totals)
