"""ONNX Runtime as an engine: the quickest to start on a CPU, and the only one that a small install has."""

import threading
from typing import Any

import numpy as np

from intarsia.classes import Array
from intarsia.inference.engines.base import as_memory_error
from intarsia.storage.onnx_file import import_onnxruntime, open_session
from intarsia.utils.parallel import thread_count
from intarsia.utils.resources import cores


class OnnxRuntimeEngine:
    """Runs an ONNX model on the CPU. ONNX Runtime is imported by the first call, which may never come.

    Args:
        content: The bytes of an ONNX file.
    """

    name = "onnxruntime"

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._sessions: dict[int, Any] = {}  # by their number of threads, which is fixed when one is opened
        self._lock = threading.Lock()

    def infer(self, batch: Array, shared: bool) -> Array:
        """See `Engine.infer`."""
        threads = cores() // thread_count() if shared else cores()
        with self._lock:
            if threads not in self._sessions:
                self._sessions[threads] = open_session(self._content, threads)
        errors = import_onnxruntime().capi.onnxruntime_pybind11_state
        with as_memory_error(errors.Fail, errors.RuntimeException):
            return self._sessions[threads].run(None, float_feed(batch))[0]


def float_feed(batch: Array) -> dict[str, Array]:
    """The inputs that ONNX Runtime takes for one of our graphs, by name.

    Args:
        batch: (images, bands, height, width) raw pixels of any type.
    """
    return {"image": np.ascontiguousarray(batch, np.float32)}
