"""The temporary names of atomic writes, and the clearing of those that a killed command left behind.

A file or folder that is still being written is called a partial.
Its name holds its writer's machine and process, so a leftover can be told from the work of a running command.
"""

import os
import platform
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PARTIAL_PREFIX = ".partial-"
OWNER = re.compile(re.escape(PARTIAL_PREFIX) + r"(?P<machine>[0-9a-f]{8})-(?P<pid>\d{1,9})-")
OWNERLESS = re.compile(re.escape(PARTIAL_PREFIX) + r"[0-9a-f]{6,}(\.\w+)?")  # as release 0.1.0 named them
MACHINE = f"{zlib.crc32(platform.node().encode()):08x}"
ABANDONED_SECONDS = 24 * 3600  # another machine's processes cannot be seen, so its files are judged by their age

_names_in_use: set[str] = set()


@contextmanager
def partial_path(folder: Path, suffix: str) -> Iterator[Path]:
    """An unused temporary path. Whatever is still there when the block ends is removed.

    Args:
        folder: Where the path lies.
        suffix: Its extension, for writers that choose a format by it.
    """
    name = f"{PARTIAL_PREFIX}{MACHINE}-{os.getpid()}-{os.urandom(6).hex()}{suffix}"
    _names_in_use.add(name)
    try:
        yield folder / name
    finally:
        _remove(folder / name)
        _names_in_use.discard(name)


def remove_stale_partials(folder: Path, *, recursive: bool = True) -> None:
    """Remove the temporary files and folders of commands that are no longer running.

    Args:
        folder: Where to look. It need not exist.
        recursive: Whether to look in its sub-folders too.
    """
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            if name.startswith(PARTIAL_PREFIX) and _is_stale(Path(parent, name)):
                _remove(Path(parent, name))
        if not recursive:
            return
        folders[:] = [name for name in folders if not name.startswith(".")]  # `os.walk` enters only these


def _is_stale(path: Path) -> bool:
    owner = OWNER.match(path.name)
    if owner:
        return not _is_in_use(path, owner)
    return bool(OWNERLESS.fullmatch(path.name))


def _is_in_use(partial: Path, owner: re.Match[str]) -> bool:
    """Whether the process in a partial's name may still be writing it."""
    if owner["machine"] != MACHINE:
        try:
            return time.time() - partial.lstat().st_mtime < ABANDONED_SECONDS
        except FileNotFoundError:
            return False
    pid = int(owner["pid"])
    if pid == os.getpid():  # a restarted container gives its process the same number again
        return partial.name in _names_in_use

    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)


def _remove(partial: Path) -> None:
    """A leftover that cannot be removed is hidden and harmless, so it is no reason to fail."""
    if os.path.isdir(partial):
        shutil.rmtree(partial, ignore_errors=True)
    else:
        with suppress(OSError):
            partial.unlink()
