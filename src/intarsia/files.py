"""Listing, reading and safely writing files."""

import csv
import io
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import Any

from intarsia.errors import FileError

PathLike = str | os.PathLike[str]
LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__"}
PARTIAL_PREFIX = ".partial-"


def list_files(root: Path) -> list[str]:
    """Sorted relative POSIX paths below `root`, without hidden files and what operating systems leave behind."""
    found: list[str] = []

    def visit(folder: str, prefix: str, ancestors: frozenset[str]) -> None:
        real = os.path.realpath(folder)
        if real in ancestors:  # a link back to a parent
            return
        for entry in os.scandir(folder):
            if entry.name.startswith(".") or entry.name.lower() in LITTER:
                continue
            if entry.is_dir():
                visit(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
            else:
                found.append(prefix + entry.name)

    visit(str(root), "", frozenset())
    return sorted(found)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FileError(path, "is not UTF-8 text. Save it again with the UTF-8 encoding.") from None
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}.") from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise FileError(path, f"is not valid JSON: {error}. Repair it or export it again.") from None


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary path, for a file or a folder, that becomes `path` only if the block succeeds."""
    partial = path.with_name(f"{PARTIAL_PREFIX}{token_hex(6)}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        os.replace(partial, path)
    except BaseException as error:
        if os.path.isdir(partial):
            shutil.rmtree(partial)
        elif os.path.exists(partial):
            partial.unlink()
        if isinstance(error, OSError):
            cause = f"cannot be written: {error.strerror or error}. Free some space or choose another folder."
            raise FileError(path, cause) from None
        raise


def write_file(path: Path, content: bytes | str, *, durable: bool = False) -> None:
    """Write atomically. A durable file also survives a power cut."""
    with atomic(path) as partial, partial.open("wb") as file:
        file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def write_json(path: Path, value: object, *, indent: int | None = 2) -> None:
    write_file(path, json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False) + "\n")


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """CSV in which no text can run as a spreadsheet formula."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    text = io.StringIO()
    csv.writer(text).writerows([inert(cell) for cell in row] for row in rows)
    return text.getvalue()


def csv_encoding(text: str) -> str:
    """Excel shows non-ASCII text rightly only after a byte-order mark, which other readers would rather not meet."""
    return "utf-8" if text.isascii() else "utf-8-sig"


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    text = csv_text(rows)
    write_file(path, text.encode(csv_encoding(text), errors="backslashreplace"))


def require_absent(paths: Iterable[Path], overwrite: bool) -> None:
    if not overwrite:
        for path in paths:
            if os.path.lexists(path):
                raise FileError(path, "already exists. Choose another --out, or pass --overwrite to replace it.")


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or list_files(folder)):
        raise FileError(folder, "already exists and is not an empty folder. Choose another --out.")


def require_outside(out: Path, source: Path) -> None:
    if out.resolve().is_relative_to(source.resolve()):
        cause = f"is inside the input folder {source}, so outputs would be read as inputs. Choose an --out outside it."
        raise FileError(out, cause)


def unique_stems(names: Sequence[str]) -> list[str]:
    """Each relative path without its extension, lengthened where two would clash on any file system."""
    parts = [os.path.splitext(name) for name in names]
    endings: dict[str, set[str]] = {}
    for stem, ending in parts:
        endings.setdefault(stem.casefold(), set()).add(ending)
    reserved, taken, stems = set(endings), set(), []
    repeats: dict[str, int] = {}
    for stem, ending in parts:
        base = stem if len(endings[stem.casefold()]) == 1 else f"{stem}_{ending[1:]}"
        candidate = base
        while (key := candidate.casefold()) in taken or (candidate != stem and key in reserved):
            repeats[base] = repeats.get(base, 1) + 1
            candidate = f"{base}_{repeats[base]}"
        taken.add(key)
        stems.append(candidate)
    return stems
