"""Arrays that wait in a temporary file, so that they need not fit in memory."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intarsia.errors import FileError


class ArrayFile:
    """A file without a name, which is gone once nothing can read it, however the process ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def keep(self, values: NDArray[Any]) -> Callable[[], NDArray[Any]]:
        """Write an array, and give the function with which any thread can read it back.

        Args:
            values: The array.
        """
        try:
            with self._lock:
                start = self._file.seek(0, os.SEEK_END)
                self._file.write(np.ascontiguousarray(values).data)
                self._file.flush()
        except OSError as error:
            cause = f"cannot hold a copy of the arrays: {error.strerror}. Set TMPDIR to a folder with more room."
            raise FileError(tempfile.gettempdir(), cause) from None
        return partial(self._read, start, values.shape, values.dtype)

    def _read(self, start: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        values = np.empty(shape, dtype)
        with self._lock:
            self._file.seek(start)
            self._file.readinto(values.data)
        return values
