"""Gathering the calls of many threads into batches."""

import os
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache


class Batcher[Key: Hashable, Item, Result]:
    """Runs batches on a thread of its own. A batch is whatever came in while the last one ran, so nothing waits idly.

    Args:
        run: Gives a result for each of some items that have the same key.
        most_items: Gives the size of the largest batch for a key.
    """

    def __init__(self, run: Callable[[Key, list[Item]], Sequence[Result]], most_items: Callable[[Key], int]) -> None:
        self._run = run
        self._most_items = most_items
        self._filling: dict[Key, list[tuple[Item, Future[Result]]]] = {}  # the batches that may still grow
        self._lock = threading.Lock()
        # A forked process needs a runner of its own, since it inherits no threads.
        self._runner_in = cache(lambda process: ThreadPoolExecutor(1))

    def submit(self, key: Key, item: Item) -> Future[Result]:
        """Add an item to the next batch of its kind.

        Args:
            key: Only items with equal keys share a batch.
            item: What `run` is given.
        """
        result: Future[Result] = Future()
        with self._lock:
            batch = self._filling.get(key)
            if batch is None or len(batch) == self._most_items(key):
                batch = []
                self._runner_in(os.getpid()).submit(self._run_batch, key, batch)
                self._filling[key] = batch  # only now that it is sure to be run
            batch.append((item, result))
        return result

    def _run_batch(self, key: Key, batch: list[tuple[Item, Future[Result]]]) -> None:
        with self._lock:
            if self._filling.get(key) is batch:
                del self._filling[key]
        try:
            results = self._run(key, [item for item, _ in batch])
            outcomes = list(zip(batch, results, strict=True))
        except BaseException as error:  # it is raised again in each caller, who would otherwise wait for ever
            for _, future in batch:
                future.set_exception(error)
        else:
            for (_, future), result in outcomes:
                future.set_result(result)
