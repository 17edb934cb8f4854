"""What the benchmarks share: where things are, and running whole commands with their time and memory."""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
INTARSIA = (sys.executable, "-m", "intarsia")


@dataclass(frozen=True)
class Timed:
    seconds: float
    peak_mb: float
    stdout: str

    def json(self) -> dict:
        return json.loads(self.stdout)


def parser(description: str) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument(
        "--shared", type=Path, default=HERE.parent.parent / "shared", help="holds data/ and yardstick/"
    )
    options.add_argument("--work", type=Path, default=HERE / "work", help="keeps trained models and made-up data")
    return options


def run(*command: object, **environment: str) -> Timed:
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=stdout, stderr=stderr, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, status
        stdout.seek(0)
        stderr.seek(0)
        if status:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{stderr.read()}")
        return Timed(seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), stdout.read())


def best_of(count: int, attempt: Callable[[], Timed]) -> Timed:
    return min((attempt() for _ in range(count)), key=lambda timed: timed.seconds)


def fresh(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def repeated(files: list[Path], folder: Path, count: int) -> Path:
    """A folder of `count` links that cycle through `files`."""
    if not folder.exists():
        folder.mkdir(parents=True)
        for number in range(count):
            file = files[number % len(files)]
            (folder / f"{file.stem}_{number:05}{file.suffix}").symlink_to(file.resolve())
    return folder


def run_parts(description: str, *parts: Callable[[argparse.Namespace], None]) -> None:
    """Run the parts named on the command line, or all of them."""
    named, options = {part.__name__: part for part in parts}, parser(description)
    options.add_argument("parts", nargs="*", help=f"any of {', '.join(named)}; all by default")
    chosen = options.parse_args()
    chosen.work.mkdir(parents=True, exist_ok=True)
    describe_machine()
    for name in chosen.parts or named:
        named[name](chosen)


def describe_machine() -> None:
    lines = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    name = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.processor())
    print(f"{name}, {os.cpu_count()} cores", flush=True)


def show(label: str, figures: str) -> None:
    print(f"{label:<58}{figures}", flush=True)
