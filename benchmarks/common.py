"""What the benchmarks share: where things are, and running whole commands with their time and memory."""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
INTARSIA = (sys.executable, "-m", "intarsia")
NEEDED = (  # within --shared
    "data/camvid",
    "data/magnetic-tile",
    "data/magnetic-tile-good",
    "yardstick/peer.py",
    "yardstick/score.py",
    "yardstick/scribbles.py",
)
# A child's peak memory starts from its parent's, so a small process stands between.
MEASURE = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print("", time.perf_counter() - started, usage.ru_maxrss, file=sys.stderr)
sys.exit(status != 0)
"""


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
    options.add_argument("--work", type=Path, default=HERE / "work", help="keeps trained models and synthetic data")
    options.add_argument("--run", type=Path, help="a run on CamVid to predict with, in place of training one")
    options.add_argument("--dinov2", type=Path, help="the same for dinov2")
    options.add_argument("--rounds", type=int, default=3, help="how often each command is timed beside its peers")
    return options


def run(*command: object, **environment: str) -> Timed:
    arguments = [sys.executable, "-S", "-c", MEASURE, *map(str, command)]
    result = subprocess.run(arguments, capture_output=True, text=True, env=os.environ | environment, check=False)
    if result.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    seconds, peak = map(float, result.stderr.split()[-2:])
    return Timed(seconds, peak / (1e6 if sys.platform == "darwin" else 1e3), result.stdout)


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
    if unknown := [name for name in chosen.parts if name not in named]:
        options.error(f"there is no part {unknown[0]}. Choose from {', '.join(named)}.")
    if missing := [path for path in NEEDED if not (chosen.shared / path).exists()]:
        options.error(f"{chosen.shared} lacks {', '.join(missing)}. See docs/benchmarks.md, and give --shared.")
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
