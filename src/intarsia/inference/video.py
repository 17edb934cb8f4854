"""Reading and writing video, one frame in memory at a time."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2

from intarsia.classes import Array
from intarsia.errors import FileError
from intarsia.files import atomic

VIDEO_SUFFIXES = (".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".wmv")
UNSTATED_RATE = 30
SHORTEST_WHOLE = 0.9  # a header's frame count may be an estimate


def is_video_name(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


class Video:
    """A video file or a camera."""

    def __init__(self, source: str | int) -> None:
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # our own message names the file
        self.name = f"camera {source}" if isinstance(source, int) else source
        self._capture = cv2.VideoCapture(source if isinstance(source, int) else os.path.abspath(source))
        if not self._capture.isOpened():
            remedy = "Check its number and its cable." if isinstance(source, int) else "It is damaged, or not a video."
            raise FileError(self.name, f"cannot be opened. {remedy}")
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if 0 < rate < 1000 else UNSTATED_RATE
        self.length = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))

    def frames(self) -> Iterator[Array]:
        count = 0
        try:
            while (frame := self._capture.read()[1]) is not None:
                count += 1
                yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        finally:
            self._capture.release()
        if not count or count < SHORTEST_WHOLE * self.length - 2:
            raise FileError(self.name, f"is truncated or damaged: {count} of {self.length} frames can be read.")


@contextmanager
def video_writer(path: Path, rate: float) -> Iterator[Callable[[Array], None]]:
    """Gives a function that takes RGB frames."""
    writer, count = cv2.VideoWriter(), 0

    def write(frame: Array) -> None:
        nonlocal count
        # The codec needs even sides, and OpenCV would otherwise cut a row or a column off.
        frame = cv2.copyMakeBorder(frame, 0, frame.shape[0] % 2, 0, frame.shape[1] % 2, cv2.BORDER_REPLICATE)
        if not count and not writer.open(str(partial), cv2.VideoWriter.fourcc(*"mp4v"), rate, frame.shape[1::-1]):
            raise OSError("the encoder refused it")
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
        count += 1

    with atomic(path) as partial:
        try:
            yield write
        finally:
            writer.release()
        if cv2.VideoCapture(str(partial)).get(cv2.CAP_PROP_FRAME_COUNT) != count:  # OpenCV hides write errors
            raise OSError("frames were lost, perhaps to a full disk")
