"""The command that trains a model."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import intarsia
from intarsia.cli.app import (
    STARTED,
    Backbone,
    Data,
    Device,
    Json,
    Options,
    app,
    assignments,
    keep_freed_memory,
    with_data_options,
)
from intarsia.cli.show import say, show_json, show_table


@app.command()
@with_data_options
def train(
    data: Data,
    out: Annotated[Path, Option(help="A new folder for the run.")],
    model: Annotated[
        str | None,
        Option(
            help="deeplabv3plus (fast), dinov2 (the best from few labels), unet, deeplabv3, deeplabv3plus-edge, "
            "segnet, segnet-residual or cgpanet."
        ),
    ] = None,
    backbone: Backbone = None,
    recipe: Annotated[str | None, Option(help="A named recipe or a TOML file.")] = None,
    epochs: int | None = None,
    minutes: Annotated[float | None, Option(help="The time for the whole command.")] = None,
    unlabelled: Annotated[Path | None, Option(help="A folder of further images, for a teacher to label.")] = None,
    folds: Annotated[int | None, Option(help="Cross-validate with so many trainings, or with 0 not at all.")] = None,
    groups: Annotated[
        str | None, Option(metavar="REGEX", help="Images in whose names it finds the same text share a fold.")
    ] = None,
    seed: int | None = None,
    no_pretrained: Annotated[bool, Option("--no-pretrained", help="Start from random weights.")] = False,
    init: Annotated[Path | None, Option(help="Start from a MODEL, which may be another project's.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
    settings: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any field of the recipe.")] = None,
    options: Options = None,
    device: Device = None,
    json: Json = False,
    *,
    data_options: dict[str, Any],
) -> None:
    """Train a model. With no options, the settings are fitted to the data."""
    from intarsia.training.recipe import make_recipe
    from intarsia.training.recipe_fields import given_fields

    own_options = {
        "model": model,
        "backbone": backbone,
        "epochs": epochs,
        "minutes": minutes,
        "unlabelled": unlabelled,
        "folds": folds,
        "seed": seed,
        "init": init,
        "options": assignments(options),
        "pretrained": False if no_pretrained else None,
    }
    fields = given_fields(recipe, assignments(settings), own_options)
    make_recipe(fields)  # so that a mistake shows before torch loads
    keep_freed_memory()
    run = intarsia.train(
        data, out=out, groups=groups, resume=resume, device=device, started=STARTED, **data_options, **fields
    )
    if os.environ.get("RANK", "0") != "0":  # under torchrun, only rank 0 speaks
        return
    if json:
        show_json(_outcome(run))
    else:
        _show_outcome(run)


def _outcome(run: intarsia.Run) -> dict[str, Any]:
    score = asdict(run.score) | {"kind": _kind_of_score(run)} if run.score else None
    facts = {name: getattr(run, name) for name in ("finished", "learnt", "shortfalls", "cautions", "notes")}
    return {"path": str(run.path), "score": score, **facts}


def _kind_of_score(run: intarsia.Run) -> str:
    if not run.cross_validated:
        return "Best validation"
    return "The teacher's cross-validated" if run.taught and not run.folds else "Cross-validated"


def _show_outcome(run: intarsia.Run) -> None:
    report = run.path / "report/report.html"
    if run.folds:
        show_table(*run.folds.table())
        say(f"Cross-validation gives {run.folds}.")
    if not run.finished and not run.history:
        say("Stopped and saved, among the folds. The same command with --resume continues it.")
    elif not run.finished and run.learnt:
        say(f"Stopped and saved. {run.path} is usable as it is, and the same command with --resume continues it.")
    elif not run.finished:
        say("Stopped and saved. The model has not learnt yet. The same command with --resume continues it.")
    elif run.learnt:
        if run.score:
            say(f"{_kind_of_score(run)} {run.score}.")
        for caution in run.cautions:
            say(caution)
        say(f"The model is {run.path}, and its report {report}.")
    else:
        say("This run has not learnt its task.")
        for shortfall in run.shortfalls:
            say(f"  {shortfall}")
        say(f"It is kept in {run.path}, and its report is {report}.")
