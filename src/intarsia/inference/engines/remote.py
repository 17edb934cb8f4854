"""Calling an engine that lives in the parent process. Pixels travel through shared memory, and the rest by pipe."""

import mmap
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Pipe
from queue import SimpleQueue
from typing import Any

import numpy as np

from intarsia.classes import Array
from intarsia.inference.engines.base import BatchingEngine

SHARED_BYTES = 16 << 20  # only the part that is used takes memory


class Channel:
    """Carries one call at a time from a child process to its parent. It must be made before the fork."""

    def __init__(self) -> None:
        self._parents_end, self._childs_end = Pipe()
        self._memory = np.frombuffer(mmap.mmap(-1, SHARED_BYTES), np.uint8)

    def call(self, method: str, pixels: Array, *arguments: object) -> Array:
        """In the child: call a method of the parent's engine.

        Args:
            method: Its name.
            pixels: Its first argument.
            *arguments: The others.
        """
        self._childs_end.send((method, self._stored(pixels), arguments))
        answer = self._childs_end.recv()
        if isinstance(answer, Exception):
            raise answer
        return self._loaded(answer).copy()  # the next call overwrites the memory

    def serve(self, engine: BatchingEngine) -> None:
        """In the parent: answer calls, until the children have ended and `close` is called.

        Args:
            engine: The engine whose methods are called.
        """
        with suppress(EOFError, ConnectionError), self._parents_end as connection:
            while True:
                method, pixels, arguments = connection.recv()
                try:
                    answer = self._stored(getattr(engine, method)(self._loaded(pixels), *arguments))
                except Exception as error:  # it is raised again in the child
                    answer = error
                connection.send(answer)

    def close(self) -> None:
        """In the parent: let `serve` return."""
        self._childs_end.close()

    def _stored(self, array: Array) -> Any:
        """The shape and type of an array that is now in the shared memory, or the array itself if it does not fit."""
        if array.nbytes > len(self._memory):
            return array
        description = (array.shape, array.dtype.str)
        self._loaded(description)[...] = array
        return description

    def _loaded(self, stored: Any) -> Array:
        if isinstance(stored, np.ndarray):
            return stored
        shape, dtype = stored
        return np.ndarray(shape, dtype, buffer=self._memory)


class RemoteEngine(BatchingEngine):
    """What a child process uses in place of its parent's engine.

    Args:
        channels: One for each thread that may call at once.
        largest_batch: That of the parent's engine.
    """

    name = "remote"

    def __init__(self, channels: Sequence[Channel], largest_batch: int) -> None:
        self.largest_batch = largest_batch
        self._free: SimpleQueue[Channel] = SimpleQueue()
        for channel in channels:
            self._free.put(channel)

    def infer(self, batch: Array, shared: bool) -> Array:
        """See `Engine.infer`."""
        return self._call("infer", batch, shared)

    def likeliest_classes(self, image: Array, shape: tuple[int, int], shared: bool) -> Array:
        """See `BatchingEngine.likeliest_classes`."""
        return self._call("likeliest_classes", image, shape, shared)

    def _call(self, method: str, pixels: Array, *arguments: object) -> Array:
        channel = self._free.get()
        try:
            return channel.call(method, pixels, *arguments)
        finally:
            self._free.put(channel)
