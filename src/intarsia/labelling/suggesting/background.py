"""A thread that does whatever is most wanted next, and gives way to the user."""

import atexit
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Job = Callable[[], object]
CLOSING_SECONDS = 10  # a download cannot be interrupted, and must not hold up the exit


class Background:
    """Has no queue, so it never does work that is no longer wanted.

    Args:
        next_job: Gives the job to do now, or None if there is none. It must be quick, and jobs must not raise.
    """

    def __init__(self, next_job: Callable[[], Job | None]) -> None:
        self._next_job = next_job
        self._changed = threading.Condition()
        self._is_idle = False
        self._is_closed = False
        self._pauses = 0
        self._thread = threading.Thread(target=self._work, name="suggestions", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        """Say that there may be new jobs."""
        with self._changed:
            self._is_idle = False
            self._changed.notify_all()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Start no job during the block."""
        with self._changed:
            self._pauses += 1
        try:
            yield
        finally:
            with self._changed:
                self._pauses -= 1
                self.wake()

    def wait(self) -> None:
        """Block until there is nothing to do."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_idle or self._is_closed)

    def close(self) -> None:
        """Start no other job. The one in hand is awaited only at exit, where cutting it short would crash torch."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        atexit.register(self._thread.join, CLOSING_SECONDS)

    def _work(self) -> None:
        while job := self._wait_for_job():
            job()

    def _wait_for_job(self) -> Job | None:
        with self._changed:
            while True:
                self._changed.wait_for(lambda: self._is_closed or not (self._is_idle or self._pauses))
                if self._is_closed:
                    return None
                if job := self._next_job():
                    return job
                self._is_idle = True
                self._changed.notify_all()
