"""A cache of a slow function's latest results, for several threads."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future


class Recent[Key: Hashable, Value]:
    """Unlike `functools.lru_cache`, it says what it holds, and two threads that want one result compute it once.

    Args:
        compute: The slow function. Its errors are not kept.
        size: How many results to keep.
    """

    def __init__(self, compute: Callable[[Key], Value], size: int) -> None:
        self._compute = compute
        self._size = size
        self._results: OrderedDict[Key, Future[Value]] = OrderedDict()
        self._lock = threading.Lock()

    def __contains__(self, key: Key) -> bool:
        """Whether the result can be had without waiting. Asking counts as a use, so it is kept longer."""
        with self._lock:
            if key not in self._results:
                return False
            self._results.move_to_end(key)
            return self._results[key].done()

    def __getitem__(self, key: Key) -> Value:
        with self._lock:
            is_new = key not in self._results
            result = self._results.setdefault(key, Future())
            self._results.move_to_end(key)
            if len(self._results) > self._size:
                self._results.popitem(last=False)
        if is_new:
            try:
                result.set_result(self._compute(key))
            except BaseException as error:
                with self._lock:
                    self._results.pop(key, None)
                result.set_exception(error)
        return result.result()
