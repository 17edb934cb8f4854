"""A record of the results that we wrote into a folder, so that `--overwrite` replaces nothing else."""

import json
import os
import threading
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from intarsia.errors import FileError
from intarsia.utils.files import atomic, require_absent

LEDGER_NAME = ".intarsia-outputs"
BLOCK_BYTES = 1 << 20
Fingerprint = tuple[int, int]  # a file's size and CRC-32


class Ledger:
    """A hidden file in the folder, with a line of JSON for each file written: its path, size and checksum.

    A line is appended before its file gets its name, and none is removed. However a command is killed, both the old
    file and the new one are therefore known, and several commands can share a folder.

    Args:
        folder: Where the results go. It need not exist.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._known: dict[str, set[Fingerprint]] = defaultdict(set)
        self._file = folder / LEDGER_NAME
        if self._file.is_file():
            for line in self._file.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a line that a crash cut short
                    name, size, checksum = json.loads(line)
                    self._known[name].add((size, checksum))

    def lists(self, name: str) -> bool:
        """Whether we ever wrote a file of this name.

        Args:
            name: A POSIX path relative to the folder.
        """
        return name in self._known

    def is_unchanged(self, name: str) -> bool:
        """Whether a file is there just as we wrote it.

        Args:
            name: A POSIX path relative to the folder.
        """
        if not self.lists(name):
            return False
        path = self.folder / name
        return _is_plain_file(path) and _fingerprint(path) in self._known[name]

    def claim(self, names: Iterable[str], overwrite: bool, is_unlisted_result: Callable[[str], bool]) -> None:
        """Refuse, before any work is done, unless all of these files may be written.

        Args:
            names: Paths relative to the folder.
            overwrite: Whether our own unchanged files may be replaced.
            is_unlisted_result: Recognises one of our files by its content. Release 0.1.0 kept no ledger.
        """
        existing = [name for name in names if os.path.lexists(self.folder / name)]
        unlisted_results = []
        for name in existing:
            if not self.lists(name) and _is_plain_file(self.folder / name) and is_unlisted_result(name):
                unlisted_results.append(name)
            else:
                self._require_ours(name)
        require_absent((self.folder / name for name in existing), overwrite)
        for name in unlisted_results:
            self._record(name, _fingerprint(self.folder / name))

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """A temporary path that becomes a recorded file if the block succeeds.

        Args:
            name: The file's POSIX path, relative to the folder.
        """
        with atomic(self.folder / name) as partial:
            yield partial
            self._record_replacement(name, _fingerprint(partial))

    def write(self, name: str, content: bytes) -> None:
        """Write a file atomically, and record it.

        Args:
            name: The file's POSIX path, relative to the folder.
            content: Its bytes.
        """
        with atomic(self.folder / name) as partial:
            partial.write_bytes(content)
            self._record_replacement(name, (len(content), zlib.crc32(content)))

    def remove(self, name: str) -> None:
        """Remove a file, if it is ours and unchanged.

        Args:
            name: A POSIX path relative to the folder.
        """
        if self.is_unchanged(name):
            (self.folder / name).unlink()

    def _require_ours(self, name: str) -> None:
        if self.is_unchanged(name):
            return
        cause = "was changed after intarsia wrote it" if self.lists(name) else "is not a known result of intarsia's"
        raise FileError(self.folder / name, f"{cause}, so it is never replaced. Choose another --out, or move it.")

    def _record_replacement(self, name: str, fingerprint: Fingerprint) -> None:
        if os.path.lexists(self.folder / name):
            self._require_ours(name)  # the user may have corrected it while we worked
        self._record(name, fingerprint)

    def _record(self, name: str, fingerprint: Fingerprint) -> None:
        with self._lock:
            if fingerprint in self._known[name]:
                return
            with self._file.open("ab", buffering=0) as file:
                # The line break comes first, so that it also ends a line that a crash cut short.
                file.write(b"\n" + json.dumps([name, *fingerprint]).encode())
            self._known[name].add(fingerprint)


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _fingerprint(path: Path) -> Fingerprint:
    checksum = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
        size = file.tell()
    return size, checksum
