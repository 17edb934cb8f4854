"""Threads for work that releases the interpreter lock: decoding, warping and running networks."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

from intarsia.errors import FileError, memory_for
from intarsia.utils.resources import cores, memory_limit

MEMORY_PER_THREAD = 256 << 20  # each holds an image, and perhaps the features of a network
CHUNKS_AHEAD_PER_THREAD = 2


def thread_count() -> int:
    """How many threads work on images by default: one for each core, if the memory allows."""
    return max(1, min(cores(), memory_limit() // MEMORY_PER_THREAD))


def thread_map[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], *, threads: int | None = None, chunk: int = 1
) -> Generator[Result]:
    """`map` on threads: in order, lazy, and never more than a few chunks ahead of the reader.

    Args:
        work: The function to call on each item.
        items: Its arguments, which are taken only as they are needed.
        threads: How many threads to use. The default is `thread_count()`.
        chunk: How many items a thread takes at once. More than one is faster where each is very quick.
    """
    threads = threads or thread_count()
    remaining = iter(items)
    pending: deque[Future[list[Result]]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        while next_items := list(islice(remaining, chunk)):
            pending.append(pool.submit(_do_chunk, work, next_items))
            if len(pending) > CHUNKS_AHEAD_PER_THREAD * threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _do_chunk[Item, Result](work: Callable[[Item], Result], items: list[Item]) -> list[Result]:
    with memory_for("an image"):  # work that knows the file's name has given it already
        return [work(item) for item in items]


def or_error[Item, Result](work: Callable[[Item], Result]) -> Callable[[Item], Result | FileError]:
    """Wrap a function so that it returns a bad file's error, and the other files still get their turn.

    Args:
        work: A function of one item that may raise a FileError.
    """

    def attempt(item: Item) -> Result | FileError:
        try:
            return work(item)
        except FileError as error:
            return type(error)(error.file, error.cause)  # a copy without the traceback, which holds pixels

    return attempt
