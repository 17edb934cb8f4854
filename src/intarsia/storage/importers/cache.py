"""Converted checkpoints, kept so that a second use needs neither tracing nor torch."""

import hashlib
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import intarsia
from intarsia.data.options import GivenClasses
from intarsia.errors import FileError, IntarsiaError
from intarsia.storage.importers.class_names import ClassNames, read_class_names
from intarsia.storage.importers.sources import SMP_CONFIG, weights_file
from intarsia.utils.console import log
from intarsia.utils.files import PathLike, read_text, write_file

MOST_KEPT = 8
NOTES = "notes.txt"


def converted_file(model: PathLike, classes: GivenClasses | None, options: Mapping[str, Any]) -> Path:
    """One of our model files that does what another project's checkpoint does. What was assumed is logged each time.

    Args:
        model: A MODEL that `is_foreign`.
        classes: The names of its classes, if the user gave them.
        options: The settings that the user stated.
    """
    source = weights_file(model)
    names = read_class_names(classes)
    entry = _cache_folder() / _key(source, names, options)
    file = _model_in(entry, source) or _convert(source, names, options, entry)
    with suppress(OSError):  # the cache may be read-only, or another process may be tidying it
        os.utime(entry)
        _remove_oldest(entry.parent)
    log.warning("%s %s", model, read_text(entry / NOTES))
    return file


def _cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "intarsia").expanduser()
    return Path(os.environ.get("INTARSIA_CACHE") or usual, "converted")


def _key(source: Path, names: ClassNames | None, options: Mapping[str, Any]) -> str:
    """A digest of all that the conversion depends on. Training scripts overwrite checkpoints, so names are no guide."""
    digest = hashlib.sha256(repr((intarsia.__version__, names, sorted(options.items()))).encode())
    for path in filter(Path.is_file, (source, source.with_name(SMP_CONFIG))):
        try:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise FileError(path, f"cannot be read: {error.strerror}.") from None
    return digest.hexdigest()[:32]


def _model_in(entry: Path, source: Path) -> Path | None:
    files = (entry / f"{source.stem}{suffix}" for suffix in (".onnx", ".safetensors"))
    return next(filter(Path.is_file, files), None) if (entry / NOTES).is_file() else None


def _convert(source: Path, names: ClassNames | None, options: Mapping[str, Any], entry: Path) -> Path:
    if find_spec("torch") is None:
        raise FileError(source, "needs torch, which is not installed. Run `intarsia export` on it where torch is.")
    from intarsia.storage.checkpoint import WEIGHTS, Checkpoint
    from intarsia.storage.importers.convert import convert
    from intarsia.storage.tracing.graph import onnx_bytes

    imported = convert(source, names, options)
    weights = imported.module.state_dict()
    try:
        content, suffix = onnx_bytes(imported.card, weights), ".onnx"
    except IntarsiaError:  # a network that cannot be traced still runs on torch
        content, suffix = Checkpoint(imported.card, {WEIGHTS: weights}).to_bytes(), ".safetensors"

    file = entry / f"{source.stem}{suffix}"  # reports and messages show this name
    try:
        write_file(file, content, durable=True)
        write_file(entry / NOTES, imported.notes)
    except FileError as error:
        cause = error.cause.partition(". ")[0]
        raise FileError(entry.parent, f"{cause}. Set INTARSIA_CACHE to a folder for converted models.") from None
    return file


def _remove_oldest(folder: Path) -> None:
    entries = sorted(folder.iterdir(), key=os.path.getmtime, reverse=True)
    for entry in entries[MOST_KEPT:]:
        shutil.rmtree(entry, ignore_errors=True)
