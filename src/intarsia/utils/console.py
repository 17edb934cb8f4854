"""Messages and progress bars, both on standard error."""

import logging
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

log = logging.getLogger("intarsia")
CONTROL_CHARACTERS = re.compile(
    "["
    "\x00-\x09\x0b-\x1f\x7f-\x9f"  # every control code but the line feed
    "\u202a-\u202e\u2066-\u2069"  # these change the direction of the text
    "\ud800-\udfff"  # surrogates, which stand for the undecodable bytes of a file's name
    "]"
)


def printable(text: object) -> str:
    """Text that cannot steer a terminal or break a page: its control characters are shown as escapes.

    Args:
        text: Anything that came from a user's files, such as a name.
    """

    def escape(match: re.Match[str]) -> str:
        return match[0].encode("unicode_escape").decode("ascii")

    return CONTROL_CHARACTERS.sub(escape, str(text))


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """A number and its noun: "1 image" or "1,200 images".

    Args:
        number: How many there are.
        noun: The word for one.
        plural: The word for several, if adding an s does not give it.
    """
    word = noun if number == 1 else plural or f"{noun}s"
    return f"{number:,} {word}"


def percent(value: float | None, digits: int = 1) -> str:
    """A fraction as a percentage, without the % sign.

    Args:
        value: The fraction. None and NaN give "n/a".
        digits: How many decimal places to show.
    """
    if value is None or math.isnan(value):
        return "n/a"
    return f"{100 * value:.{digits}f}"


@contextmanager
def silenced(*loggers: str) -> Iterator[None]:
    """Let only errors through some loggers for the length of the block.

    Args:
        loggers: Their names.
    """
    earlier_levels = {name: logging.getLogger(name).level for name in loggers}
    for name in loggers:
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        yield
    finally:
        for name, level in earlier_levels.items():
            logging.getLogger(name).setLevel(level)


@contextmanager
def progress_bar(label: str, total: float | None, shown: bool = True) -> Iterator[Callable[[float, str], None]]:
    """A progress bar, which is drawn only in a terminal and disappears when the block ends.

    Args:
        label: The text before the bar.
        total: The amount of work, or None if it is unknown.
        shown: False to draw nothing.

    Yields:
        A function to call with the amount done so far and a remark to show after the bar.
    """
    if not (shown and sys.stderr.isatty()):
        yield lambda done, remark: None
        return

    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn(label, markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left  {task.description}", markup=False),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2) as bar:
        task = bar.add_task("", total=total)
        yield lambda done, remark: bar.update(task, completed=done, description=remark)


def track[Item](items: Iterable[Item], label: str, total: int | None) -> Iterator[Item]:
    """Yield the items while a progress bar counts them.

    Args:
        items: What to iterate over.
        label: The text before the bar.
        total: How many items there are, or None if that is unknown.
    """
    has_steps = total != 1  # a bar for a single item would only cost the time to import Rich
    with progress_bar(label, total, shown=has_steps) as show:
        for done, item in enumerate(items, start=1):
            show(done, "")
            yield item
