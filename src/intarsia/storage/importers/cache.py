"""Converted checkpoints, kept so that a second use needs neither tracing nor torch."""

import atexit
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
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
KEY_DIGITS = 32
NOTES = "notes.txt"


@dataclass(frozen=True)
class Conversion:
    """The `content` and `suffix` of a model file, and the `notes` on what was assumed in making it."""

    content: bytes
    suffix: str
    notes: str

    def write(self, folder: Path, source: Path) -> Path:
        """Write the model file and its notes, and return the former.

        Args:
            folder: Where to write them.
            source: The checkpoint. The model file takes its name, which reports and messages show.
        """
        file = folder / f"{source.stem}{self.suffix}"
        write_file(file, self.content, durable=True)
        write_file(folder / NOTES, self.notes)
        return file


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
    file = _model_in(entry, source) or _keep(_convert(source, names, options), source, entry)
    with suppress(OSError):  # the cache may be read-only, or another process may be tidying it
        os.utime(entry)
        _remove_oldest(entry.parent)
    log.warning("%s %s", model, read_text(file.with_name(NOTES)))
    return file


def _cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "intarsia").expanduser()
    return Path(os.environ.get("INTARSIA_CACHE") or usual, "converted")


def _key(source: Path, names: ClassNames | None, options: Mapping[str, Any]) -> str:
    """A digest of all that the conversion depends on. Training scripts overwrite checkpoints, so the content counts."""
    digest = hashlib.sha256(repr((intarsia.__version__, source.name, names, sorted(options.items()))).encode())
    for path in filter(Path.is_file, (source, source.with_name(SMP_CONFIG))):
        try:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise FileError(path, f"cannot be read: {error.strerror}.") from None
    return digest.hexdigest()[:KEY_DIGITS]


def _model_in(entry: Path, source: Path) -> Path | None:
    files = (entry / f"{source.stem}{suffix}" for suffix in (".onnx", ".safetensors"))
    return next(filter(Path.is_file, files), None) if (entry / NOTES).is_file() else None


def _convert(source: Path, names: ClassNames | None, options: Mapping[str, Any]) -> Conversion:
    if find_spec("torch") is None:
        raise FileError(source, "needs torch, which is not installed. Run `intarsia export` on it where torch is.")
    from intarsia.storage.checkpoint import WEIGHTS, Checkpoint
    from intarsia.storage.importers.convert import convert
    from intarsia.storage.tracing.graph import onnx_bytes

    imported = convert(source, names, options)
    weights = imported.module.state_dict()
    try:
        return Conversion(onnx_bytes(imported.card, weights), ".onnx", imported.notes)
    except IntarsiaError:  # a network that cannot be traced still runs on torch
        return Conversion(Checkpoint(imported.card, {WEIGHTS: weights}).to_bytes(), ".safetensors", imported.notes)


def _keep(conversion: Conversion, source: Path, entry: Path) -> Path:
    """Write a conversion into the cache. Where that is read-only, as in many containers, it lasts for this process."""
    try:
        return conversion.write(entry, source)
    except FileError:
        log.warning("%s cannot be written, so each use converts again. Set INTARSIA_CACHE to a folder.", entry.parent)
    temporary = tempfile.mkdtemp(prefix="intarsia-")
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    return conversion.write(Path(temporary), source)


def _remove_oldest(folder: Path) -> None:
    # INTARSIA_CACHE may name a folder in which the user keeps other things.
    entries = [path for path in folder.iterdir() if re.fullmatch(f"[0-9a-f]{{{KEY_DIGITS}}}", path.name)]
    for entry in sorted(entries, key=os.path.getmtime, reverse=True)[MOST_KEPT:]:
        shutil.rmtree(entry, ignore_errors=True)
