"""Reading and writing in several processes, for a GPU that is faster than the threads of one interpreter can feed."""

import gc
import math
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import cv2

from intarsia.errors import IntarsiaError
from intarsia.inference.engines import BatchingEngine, Engine, batching, largest_batch
from intarsia.inference.engines.remote import Channel, RemoteEngine
from intarsia.utils.parallel import thread_count, thread_map

Item = TypeVar("Item")
Result = TypeVar("Result")

FEWEST_IMAGES = 2000  # fewer are done before processes would have repaid their start
LARGEST_IMAGE = 1 << 21  # pixels; larger images spend little of their time in the interpreter
MOST_LOGITS = 1 << 22  # of one image; each of the workers' many threads holds a few copies
MOST_PROCESSES = 8
THREADS_EACH = 8  # most of them are waiting for the GPU
CHUNK = 64  # items that a process takes at once

_inherited: dict[str, Any] = {}  # a worker's `work` and `items`, which it gets by the fork and not by pickling


def processes_for(engine: Engine, shapes: Sequence[tuple[int, ...]], logits_per_pixel: float) -> int:
    """How many processes should read and write some images. With fewer than two, threads should.

    Args:
        engine: The engine that will run them.
        shapes: The height and width of each image.
        logits_per_pixel: How many logits or probabilities are held for each of an image's pixels.
    """
    if len(shapes) < FEWEST_IMAGES or largest_batch(engine) == 1 or not _is_safe_to_fork():
        return 0
    pixels = max(map(math.prod, shapes))
    if pixels > LARGEST_IMAGE or pixels * logits_per_pixel > MOST_LOGITS:
        return 0
    return min(MOST_PROCESSES, thread_count() // 2)


def _is_safe_to_fork() -> bool:
    """A lock that another thread holds, as in a notebook or a server, would stay locked for ever in the workers."""
    threads = [thread for thread in threading.enumerate() if not thread.name.startswith(batching.THREAD_NAME)]
    return sys.platform == "linux" and len(threads) == 1 and not multiprocessing.current_process().daemon


@contextmanager
def process_map(
    work: Callable[[Engine, Item], Result], engine: Engine, items: Sequence[Item], processes: int
) -> Iterator[Iterator[Result]]:
    """`map` in forked processes, in order. The engine stays in this process, which batches the calls of them all.

    Args:
        work: Is given a stand-in for the engine, and an item. Its results and its errors are pickled.
        engine: A `BatchingEngine`.
        items: What to work on.
        processes: How many processes to start.
    """
    assert isinstance(engine, BatchingEngine)
    context = multiprocessing.get_context("fork")
    channels = [[Channel() for _ in range(THREADS_EACH)] for _ in range(processes)]
    numbers = context.SimpleQueue()
    for number in range(processes):
        numbers.put(number)

    def start_worker() -> None:
        _become_worker()
        remote_engine = RemoteEngine(channels[numbers.get()], engine.largest_batch)
        _inherited.update(work=partial(work, remote_engine), items=items)

    all_channels = [channel for of_process in channels for channel in of_process]
    pool = ProcessPoolExecutor(processes, context, start_worker)
    try:
        # Python warns of any fork beside other threads. The engine's is idle, and no worker touches it or its device.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pool.submit(int)  # this forks all the workers
        for channel in all_channels:
            threading.Thread(target=channel.serve, args=(engine,), daemon=True).start()
        yield chain.from_iterable(pool.map(_do_chunk, range(0, len(items), CHUNK)))
    except BrokenProcessPool:
        message = "A worker process was killed, perhaps for lack of memory. Close other programs, or use --device cpu."
        raise IntarsiaError(message) from None
    finally:
        pool.shutdown(cancel_futures=True)
        for channel in all_channels:
            channel.close()


def _do_chunk(start: int) -> list[Any]:
    chunk = _inherited["items"][start : start + CHUNK]
    return list(thread_map(_inherited["work"], chunk, threads=THREADS_EACH))


def _become_worker() -> None:
    gc.freeze()  # collecting one of the parent's tensors would call CUDA, which does not survive a fork
    cv2.setNumThreads(0)  # nor do OpenCV's threads
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent lets the chunks in hand finish
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
