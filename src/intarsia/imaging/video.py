"""Reading video files and cameras, one frame in memory at a time. PyAV is imported only when a file is opened."""

import os
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import cv2
import numpy as np

from intarsia.classes import Array
from intarsia.errors import FileError
from intarsia.imaging.read import TRANSPOSED, require_size, upright
from intarsia.imaging.video_containers import missing_bytes
from intarsia.utils.files import require_regular

VIDEO_SUFFIXES = (".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".wmv")
UNSTATED_RATE = Fraction(30)  # frames a second
MICROSECOND = Fraction(1, 1_000_000)  # the unit of a container's start time
FIXED_POINT_ONE = 1 << 16  # in a display matrix
# The signs of a display matrix's first two rows and columns, and the EXIF orientation that does the same.
ORIENTATIONS: dict[tuple[int, ...], int] = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


@dataclass(frozen=True)
class Frame:
    """One picture of a video.

    Args:
        pixels: (H, W, 3) RGB, upright.
        time: When it is shown, in seconds from the start of the video.
        duration: For how many seconds it is shown.
        pixel_aspect: A pixel's width over its height.
    """

    pixels: Array
    time: Fraction
    duration: Fraction
    pixel_aspect: Fraction = Fraction(1)


def is_video_name(name: str) -> bool:
    """Whether a file's extension is that of a video that we read.

    Args:
        name: The file's name or path.
    """
    return name.lower().endswith(VIDEO_SUFFIXES)


def open_video(source: str | int) -> VideoFile | Camera:
    """Open a video file or a camera.

    Args:
        source: The file's path, or the camera's number.
    """
    return Camera(source) if isinstance(source, int) else VideoFile(source)


class Camera:
    """A camera, whose frames are timed by the clock: a slow model drops some, and the result still plays in time.

    Args:
        number: The camera's number, from 0.

    Attributes:
        name: What to call it in messages.
        rate: Frames a second.
        length: None, since a camera has no last frame.
    """

    length = None

    def __init__(self, number: int) -> None:
        self.name = f"camera {number}"
        self._capture = cv2.VideoCapture(number)
        if not self._capture.isOpened():
            raise FileError(self.name, "cannot be opened. Check its number and its cable.")
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        if 1 <= rate < 1000:
            self.rate = Fraction(rate).limit_denominator(1001)  # enough for NTSC's 30000/1001
        else:
            self.rate = UNSTATED_RATE

    def frames(self) -> Generator[Frame]:
        """The frames as they arrive. The camera is released when they end, or when the generator is closed."""
        try:
            found, pixels = self._capture.read()
            if not found:
                raise FileError(self.name, "gives no picture. Close other programs that use it.")
            started = time.monotonic()
            while found:
                rgb = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
                elapsed = Fraction(time.monotonic() - started)
                yield Frame(rgb, time=elapsed, duration=1 / self.rate)
                found, pixels = self._capture.read()
        finally:
            self._capture.release()


class VideoFile:
    """A video file that is known to be whole.

    Args:
        path: The file.

    Attributes:
        name: The same path.
        rate: Frames a second.
        start: The first timestamp of the picture or the sound, in seconds.
        length: An estimate of the number of frames, for a progress bar, or None if the file states none.
    """

    def __init__(self, path: str) -> None:
        self.name = path
        with self.open() as container:
            missing = missing_bytes(path, container.format.name)
            if missing:
                raise FileError(path, f"is truncated: at least {missing:,} bytes are missing. Copy it again.")
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise FileError(path, "holds no picture that can be decoded. Convert it to MP4, or remove it.")
            self.rate = stream.guessed_rate or UNSTATED_RATE
            self.start = max(0, container.start_time or 0) * MICROSECOND
            self.length = stream.frames or None

    def open(self) -> Any:
        """A new PyAV container of the file."""
        import av

        try:
            require_regular(self.name)
            return av.open(os.path.abspath(self.name))  # a relative name with a colon would be taken for a URL
        except (av.FFmpegError, OSError) as error:
            cause = f"cannot be opened ({error.strerror}). It is truncated, damaged, or not a video."
            raise FileError(self.name, cause) from None

    def frames(self) -> Generator[Frame]:
        """The frames in the order shown. Raises a FileError on reaching damage."""
        import av

        count = 0
        with self.open() as container:
            try:
                for frame in self._timed_frames(container):
                    count += 1
                    yield frame
            except av.FFmpegError as error:
                if isinstance(error, MemoryError):
                    raise
                cause = f"is damaged after {count} frames ({error.strerror}). Copy or encode it again."
                raise FileError(self.name, cause) from None
        if not count:
            raise FileError(self.name, "holds no frames that can be decoded. Copy or encode it again.")

    def _timed_frames(self, container: Any) -> Iterator[Frame]:
        from av.video.reformatter import VideoReformatter

        stream = container.streams.best("video")
        reformatter = VideoReformatter()
        orientation = None
        expected_time = Fraction(0)
        for frame in _decoded(container, stream):
            require_size(self.name, frame.height, frame.width)
            if orientation is None:
                orientation = _orientation(frame)
            pixels = upright(reformatter.reformat(frame, format="rgb24").to_ndarray(), orientation)
            aspect = stream.sample_aspect_ratio or Fraction(1)
            if orientation in TRANSPOSED:
                aspect = 1 / aspect

            # AVI stores no presentation times, and FFmpeg's guesses at them are out of order where there are B-frames.
            stamp = frame.dts if container.format.name == "avi" else frame.pts
            shown_at = expected_time if stamp is None else stamp * stream.time_base - self.start
            duration = frame.duration * stream.time_base if frame.duration else 1 / self.rate
            yield Frame(pixels, time=shown_at, duration=duration, pixel_aspect=aspect)
            expected_time = shown_at + duration


def _decoded(container: Any, stream: Any) -> Iterator[Any]:
    """A stream's PyAV frames.

    A clip that was cut without encoding may begin with packets that refer to frames it lacks. That is no damage.
    """
    import av

    has_begun = False
    for packet in container.demux(stream):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            if has_begun:
                raise
            continue
        if frames:
            has_begun = True
        yield from frames


def _orientation(frame: Any) -> int:
    """The EXIF orientation that does what a frame's display matrix asks for."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return 1
    matrix = np.frombuffer(bytes(side_data), np.int32, count=9).reshape(3, 3)
    rotation = matrix[:2, :2] / FIXED_POINT_ONE
    signs = np.sign(rotation.round()).astype(int)
    return ORIENTATIONS.get(tuple(signs.ravel().tolist()), 1)
