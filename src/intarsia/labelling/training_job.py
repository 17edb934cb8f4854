"""The Train button: `intarsia train` in a process of its own."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any, Literal

from intarsia.errors import IntarsiaError

NETWORKS = {  # the choices on the page, and their options
    "accurate": ["--model", "dinov2"],
    "fast": [],
    "offline": ["--no-pretrained"],
}
LINES_KEPT = 200
SECONDS_TO_STOP = 30  # for a training to save itself when the server closes


@dataclass
class Report:
    """How a training is going.

    Args:
        state: It is `finished` only if the run reached its end, whether or not it has learnt.
        run: The run's folder.
        minutes: The time that it was given, if any.
        lines: What it has printed.
        outcome: What `train --json` gave at its end.
        suggests: Whether its model now makes the suggestions.
    """

    state: Literal["running", "stopping", "finished", "stopped", "failed"]
    run: str
    minutes: float | None
    lines: list[str] = field(default_factory=list)
    outcome: dict[str, Any] | None = None
    suggests: bool = False


class TrainingJob:
    """Runs one training at a time.

    Args:
        arguments: What follows `intarsia train` every time: the dataset and its options.
        runs: The folder in which each run gets the next free number.
    """

    def __init__(self, arguments: Sequence[str], runs: Path) -> None:
        self._arguments = arguments
        self._runs = runs
        self._lock = threading.Lock()
        self._report: Report | None = None
        self._process: subprocess.Popen[str] | None = None
        self._follower: threading.Thread | None = None
        self._started = 0.0

    def status(self) -> dict[str, Any] | None:
        """The latest training's `Report` as JSON values, with the `seconds` since it began. None before the first."""
        if self._report is None:
            return None
        return asdict(self._report) | {"seconds": time.monotonic() - self._started}

    def start(self, network: str, minutes: float | None, use_model: Callable[[Path], None]) -> None:
        """Begin a training, and return at once.

        Args:
            network: One of `NETWORKS`.
            minutes: The time for it, or None to leave that to the recipe.
            use_model: Is called with the run's folder, if it ends with a model that has learnt.
        """
        with self._lock:
            if self._follower and self._follower.is_alive():
                raise IntarsiaError("A training is running already. Stop it first.")
            run = next(path for number in itertools.count(1) if not os.path.lexists(path := self._runs / str(number)))
            options = ["--out", str(run), "--json", *NETWORKS[network]]
            if minutes:
                options += ["--minutes", str(minutes)]
            # -P keeps the working folder, which may be a dataset from anywhere, out of the import path.
            python = [sys.executable, "-P", "-X", "utf8"]
            intarsia = [*python, "-m", "intarsia.labelling.tethered", str(os.getpid())]
            output = tempfile.TemporaryFile()  # noqa: SIM115 - `_follow` closes it
            self._process = subprocess.Popen(
                [*intarsia, "train", *self._arguments, *options],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
            )
            self._started = time.monotonic()
            self._report = Report("running", str(run), minutes)
            details = (self._process, output, self._report, use_model)
            self._follower = threading.Thread(target=_follow, args=details, daemon=True)
            self._follower.start()

    def stop(self) -> None:
        """Ask the training to save itself and end."""
        with self._lock:
            if self._process and self._report and self._report.state == "running" and self._process.poll() is None:
                self._report.state = "stopping"
                self._process.terminate()

    def close(self) -> None:
        """Stop the training, and wait until its process has gone."""
        self.stop()
        if self._process and self._follower:
            self._follower.join(SECONDS_TO_STOP)
            self._process.kill()


def _follow(
    process: subprocess.Popen[str], output: IO[bytes], report: Report, use_model: Callable[[Path], None]
) -> None:
    """Keep the report up to date until the process ends."""
    try:
        with output, process:
            for line in process.stderr or ():
                report.lines = [*report.lines[-LINES_KEPT:], line.rstrip()]
            if process.wait() != 0:
                return
            output.seek(0)
            outcome = json.load(output)
        if outcome["learnt"]:
            use_model(Path(report.run))
            report.suggests = True
        report.outcome = outcome
        report.state = "finished" if outcome["finished"] else "stopped"
    except IntarsiaError as error:  # the model cannot be opened
        report.lines = [*report.lines, f"Error: {error}"]
    finally:
        if report.outcome is None:
            report.state = "stopped" if report.state == "stopping" else "failed"
