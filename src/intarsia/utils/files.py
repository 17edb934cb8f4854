"""Listing, reading and safely writing files."""

import csv
import errno
import io
import json
import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from intarsia.errors import FileError
from intarsia.utils.console import log
from intarsia.utils.partials import partial_path
from intarsia.utils.partials import remove_stale_partials as remove_stale_partials

PathLike = str | os.PathLike[str]
LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__"}  # what systems and tools leave in folders
PAINTED_FOLDER = "intarsia-labels"  # where `label` saves. Only its own reader looks inside.
FULL_DISK = (errno.ENOSPC, errno.EDQUOT)
NOT_REGULAR = "is a pipe, a device or a socket, not a regular file"
FORMULA_STARTS = ("=", "+", "-", "@")


def list_files(root: Path) -> list[str]:
    """Sorted relative POSIX paths of the files below a folder, without hidden files, litter and painted labels.

    Pipes and devices are left out with a warning, since reading one may never end.

    Args:
        root: The folder. Links inside it are followed.
    """
    found: list[str] = []

    def visit(folder: str, prefix: str, ancestors: frozenset[str]) -> None:
        real_path = os.path.realpath(folder)
        if real_path in ancestors:  # a link back to a parent
            return
        for entry in os.scandir(folder):
            if entry.name.startswith(".") or entry.name.lower() in LITTER or entry.name == PAINTED_FOLDER:
                continue
            if entry.is_dir():
                visit(entry.path, f"{prefix}{entry.name}/", ancestors | {real_path})
            elif entry.is_file() or not os.path.exists(entry):  # a broken link is for its reader to report
                found.append(prefix + entry.name)
            else:
                log.warning("%s: %s, so it is skipped.", entry.path, NOT_REGULAR)

    visit(str(root), prefix="", ancestors=frozenset())
    return sorted(found)


def require_regular(path: PathLike) -> None:
    """Refuse what a reader could wait on for ever. Call it before opening a path that a user gave.

    Args:
        path: What is about to be opened.

    Raises:
        FileError: If the path is a folder, a pipe, a device or a socket.
        OSError: If it cannot be reached.
    """
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        cause = "is a folder" if stat.S_ISDIR(mode) else NOT_REGULAR
        raise FileError(os.fspath(path), f"{cause}. Give an ordinary file.")


def read_bytes(path: Path) -> bytes:
    """A file's content. Any failure is a FileError.

    Args:
        path: The file.
    """
    try:
        require_regular(path)
        return path.read_bytes()
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}.") from None


def read_text(path: Path) -> str:
    """A file's text. Any failure is a FileError.

    Args:
        path: A UTF-8 file, with or without a byte-order mark.
    """
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path)), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise FileError(path, "is not UTF-8 text. Save it again with the UTF-8 encoding.") from None


def read_json(path: Path) -> Any:
    """A file's parsed JSON. Any failure is a FileError.

    Args:
        path: A UTF-8 file, with or without a byte-order mark.
    """
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise FileError(path, f"is not valid JSON: {error}. Repair it or export it again.") from None


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary path, for a file or a folder, that becomes `path` only if the block succeeds.

    Args:
        path: A file to make or replace, or a folder that is absent or holds only hidden files and litter.
    """
    # A folder that exists is filled, not replaced: it may hold hidden files, or be a mount or the working directory.
    is_existing_folder = os.path.isdir(path)
    folder = path if is_existing_folder else path.parent
    with partial_path(folder, path.suffix) as partial:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            _clear_once(folder)
            yield partial
            if not is_existing_folder:
                os.replace(partial, path)
            elif partial.is_dir():
                require_empty(path)
                _move_contents(partial, path)
            else:
                raise FileError(path, "is a folder, where a file is to be written. Choose another --out.")
        except OSError as error:
            remedy = "Free some space or choose" if error.errno in FULL_DISK else "Choose"
            cause = str(error.strerror or error).replace(str(partial), str(path))
            raise FileError(path, f"cannot be written: {cause}. {remedy} another folder.") from None
        except FileError as error:
            blamed = Path(error.file)
            if not blamed.is_relative_to(partial):
                raise
            # The user never sees the temporary path, so the error names the place that the file was meant for.
            raise FileError(path / blamed.relative_to(partial), error.cause) from None


@lru_cache(maxsize=4096)
def _clear_once(folder: Path) -> None:
    """Remove stale temporary files. It is cached, so that writing many files does not list their folder for each."""
    remove_stale_partials(folder, recursive=False)


def _move_contents(source: Path, target: Path) -> None:
    """Move everything in one folder into another, merging the sub-folders that both have."""
    for entry in list(source.iterdir()):
        destination = target / entry.name
        if entry.is_dir() and destination.is_dir():
            _move_contents(entry, destination)
        else:
            os.replace(entry, destination)


def write_file(path: Path, content: bytes | str, *, durable: bool = False) -> None:
    """Write a file atomically.

    Args:
        path: The file to make or replace. Its folder is made if need be.
        content: Bytes, or text to write as UTF-8.
        durable: Whether to wait for the disk, so that the file also survives a power cut.
    """
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    with atomic(path) as partial, partial.open("wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def write_json(path: Path, value: object, *, indent: int | None = 2) -> None:
    """Write JSON atomically.

    Args:
        path: The file to make or replace.
        value: What to write. It may hold no NaN or infinity, which JSON lacks.
        indent: Spaces for each level, or None for a single line.
    """
    text = json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False)
    write_file(path, text + "\n")


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """CSV in which no text can run as a spreadsheet formula.

    Args:
        rows: The cells of each row.
    """
    text = io.StringIO()
    writer = csv.writer(text)
    for row in rows:
        writer.writerow([_escape_formula(cell) for cell in row])
    return text.getvalue()


def _escape_formula(cell: object) -> object:
    if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS):
        return f"'{cell}"
    return cell


def csv_encoding(text: str) -> str:
    """The text encoding in which to write a CSV file.

    Excel shows non-ASCII text rightly only after a byte-order mark, which other readers would rather not meet.

    Args:
        text: What the file will hold.
    """
    return "utf-8" if text.isascii() else "utf-8-sig"


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file atomically.

    Args:
        path: The file to make or replace.
        rows: The cells of each row.
    """
    text = csv_text(rows)
    write_file(path, text.encode(csv_encoding(text), errors="backslashreplace"))


def require_absent(paths: Iterable[Path], overwrite: bool) -> None:
    """Refuse to replace anything unasked.

    Args:
        paths: What is about to be written.
        overwrite: Whether the user passed `--overwrite`.
    """
    if overwrite:
        return
    for path in paths:
        if os.path.lexists(path):
            raise FileError(path, "already exists. Choose another --out, or pass --overwrite to replace it.")


def require_empty(folder: Path) -> None:
    """Refuse a folder that holds anything but hidden files and litter, and clear what a killed command left in it.

    Args:
        folder: An output folder. It need not exist.
    """
    if folder.exists() and (not folder.is_dir() or list_files(folder)):
        raise FileError(folder, "already exists and is not an empty folder. Choose another --out.")
    remove_stale_partials(folder)


def require_outside(out: Path, source: Path) -> None:
    """Refuse to write outputs among the inputs.

    Args:
        out: The output folder.
        source: The input folder.
    """
    if out.resolve().is_relative_to(source.resolve()):
        cause = f"is inside the input folder {source}, so outputs would be read as inputs. Choose an --out outside it."
        raise FileError(out, cause)


def unique_stems(names: Sequence[str]) -> list[str]:
    """Each path without its extension, lengthened where two would clash on a file system that ignores case.

    `a.jpg` and `a.png` become `a_jpg` and `a_png`. `a.png` and `A.png` become `a` and `A_2`.

    Args:
        names: Relative paths.
    """
    split_names = [os.path.splitext(name) for name in names]
    extensions_of: dict[str, set[str]] = defaultdict(set)
    for stem, extension in split_names:
        extensions_of[stem.casefold()].add(extension)

    taken: set[str] = set()

    def is_free(candidate: str, own_stem: str) -> bool:
        key = candidate.casefold()
        is_stem_of_another = candidate != own_stem and key in extensions_of
        return key not in taken and not is_stem_of_another

    last_number: dict[str, int] = {}
    stems = []
    for stem, extension in split_names:
        base = stem
        if len(extensions_of[stem.casefold()]) > 1:
            base = f"{stem}_{extension.removeprefix('.')}"
        candidate = base
        while not is_free(candidate, stem):
            last_number[base] = last_number.get(base, 1) + 1
            candidate = f"{base}_{last_number[base]}"
        taken.add(candidate.casefold())
        stems.append(candidate)
    return stems
