"""The application, and the arguments that several commands share."""

import ctypes
import functools
import inspect
import re
import sys
import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option, Typer

import intarsia

STARTED = time.monotonic()  # `--minutes` counts from here, so that it covers the time to import torch

# The numbers of two `mallopt` parameters, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_ARENA_MAX = -8

# A number, perhaps after a class's name, which may itself hold commas and equals signs.
NUMBER = r"\s*([-+]?[\d.]+(?:[eE][-+]?\d+)?)\s*(?:,\s*|$)"
CLASS_VALUE = re.compile(rf"(?:(.+?)\s*=)??{NUMBER}", re.DOTALL)

app = Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

# Arguments and options. A command's docstring is its `--help` text, so its parameters are described by `help=`.
Data = Annotated[Path, Argument(metavar="DATA", help="A folder of images and labels, or its intarsia.toml.")]
ModelPath = Annotated[
    Path, Argument(metavar="MODEL", help="A run folder, a checkpoint, an exported file or torchvision:NAME.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier outputs.")]
Format = Annotated[str | None, Option(help="Such as folders, voc, labelme, coco or yolo, if not the guess.")]
ClassList = Annotated[str | None, Option("--classes", help="A class table file, or names with commas between.")]
Void = Annotated[str | None, Option(help="Mask values or classes to ignore, or 'none' to make 255 a class.")]
Backbone = Annotated[str | None, Option(help="A timm model name, such as resnet50.")]
Options = Annotated[list[str] | None, Option("--option", metavar="KEY=VALUE", help="A network's own option.")]
ImportOptions = Annotated[
    list[str] | None,
    Option(
        "--option", metavar="KEY=VALUE", help="How another project's checkpoint was trained, such as input_size=512."
    ),
]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:N or mps. By default, a GPU if there is one.")]
EngineName = Annotated[
    str | None, Option("--engine", help="onnxruntime, openvino or torch. Naming one turns bf16 off.")
]
Tile = Annotated[int | None, Option(help="Predict in blended tiles of this side. Large images always are.")]
Flip = Annotated[bool, Option("--flip", help="Average with the mirror image.")]
Scale = Annotated[
    float | None,
    Option(help="Resize by this to match the training images' magnification. By default it is chosen from the images."),
]
Scales = Annotated[str, Option(help="Average over these sizes, such as 0.75,1,1.25.")]
Threshold = Annotated[
    list[str] | None,
    Option(metavar="[CLASS=]P", help="The probability from which a pixel gets a class, such as 0.8 or crack=0.3."),
]
MinArea = Annotated[
    list[str] | None, Option(metavar="[CLASS=]N", help="Remove objects of fewer pixels, such as 20 or crack=5.")
]
Separate = Annotated[
    bool | None,
    Option(help="Split touching objects where their shape narrows. By default only learnt borders split them."),
]
Background = Annotated[str | None, Option(help="The class that forms no objects, and that cutout removes.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(intarsia.__version__)
        raise Exit


@app.callback()
def root(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Semantic segmentation, from a folder of labelled images to a fast, deployable model."""


def with_data_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command `--format`, `--classes` and `--void`. Put it below `@app.command()`.

    Args:
        command: A function whose last parameter is `*, data_options: dict[str, Any]`. It receives those of the three
            options that the user gave, as keywords for `open_dataset`.
    """
    annotations = {"format": Format, "classes": ClassList, "void": Void}

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        data_options = {name: arguments.pop(name) for name in annotations}
        command(**arguments, data_options=given(**data_options))

    # Typer reads a command's options from its signature.
    signature = inspect.signature(command)
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "data_options"]
    for name, annotation in annotations.items():
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return wrapper


def keep_freed_memory() -> None:
    """Have glibc keep freed memory for reuse.

    By default it returns each large block to the system and faults it in again, which takes a quarter of training.
    """
    if sys.platform != "linux":
        return
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)  # other C libraries may lack it
    if mallopt is not None:
        mallopt(M_MMAP_THRESHOLD, 256 * 2**20)  # blocks of up to 256 MiB come from the heap
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)  # the largest C int, so that the heap seldom shrinks
        mallopt(M_ARENA_MAX, 1)  # one heap for all threads, so that validation reuses what the steps have freed


def given(**values: Any) -> dict[str, Any]:
    """Keep the options that the user gave, so that the API's own defaults apply to the others.

    Args:
        **values: Each option's value, or None if it was not given.
    """
    return {key: value for key, value in values.items() if value is not None}


def assignments(pairs: list[str] | None) -> dict[str, Any]:
    """Parse a repeated `KEY=VALUE` option into keywords.

    Args:
        pairs: The option's values, or None if it was not given. A hyphen in a key stands for an underscore.
    """
    values = {}
    for pair in pairs or []:
        key, separator, text = pair.partition("=")
        if not separator:
            raise BadParameter(f"'{key}' is not KEY=VALUE.")
        keyword = key.strip().replace("-", "_")
        values[keyword] = _parse_value(text)
    return values


def _parse_value(text: str) -> Any:
    """The value as TOML reads it, or else as plain text. A list may leave out its brackets."""
    is_bare_list = "," in text and not text.startswith(("[", "{"))
    toml = f"[{text}]" if is_bare_list else text
    try:
        return tomllib.loads(f"value = {toml}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def parse_by_class(texts: list[str] | None, option: str) -> dict[str, float] | None:
    """Parse `--threshold` or `--min-area`. A number without a class's name gets the name `*`, for all the rest.

    Args:
        texts: Each use of the option, such as `0.8` or `crack=0.3,dent=0.9`, or None if it was not given.
        option: Its name, for an error.
    """
    values: dict[str, float] = {}
    for text in texts or []:
        mistake = BadParameter(f"'{text}' is not a number, or CLASS=NUMBER with commas between.", param_hint=option)
        parts = list(CLASS_VALUE.finditer(text))
        if not parts or "".join(part[0] for part in parts) != text:
            raise mistake
        try:
            values |= {part[1] or "*": float(part[2]) for part in parts}
        except ValueError:
            raise mistake from None
    return values or None


def parse_scales(text: str) -> list[float]:
    """Parse `--scales`.

    Args:
        text: Numbers with commas between.
    """
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise BadParameter(f"'{text}' is not numbers with commas between.", param_hint="--scales") from None
