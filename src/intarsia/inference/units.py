"""Real units: the size of a pixel, from the user, from a manifest beside the image, or from its georeferencing."""

import math
import os
import posixpath
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from intarsia.data.manifest.source import MANIFEST_NAME, PIXEL_SIZE, Source, read_manifest
from intarsia.data.scan import FileTree
from intarsia.errors import IntarsiaError
from intarsia.imaging.read import is_image_name


@dataclass(frozen=True)
class PixelSize:
    """The side of a square pixel.

    Args:
        side: Its length.
        unit: The unit of that length, as the user wrote it.
    """

    side: float
    unit: str

    @classmethod
    def parse(cls, text: str) -> PixelSize:
        """Read a number and its unit.

        Args:
            text: Such as "0.05mm".
        """
        found = PIXEL_SIZE.fullmatch(str(text))
        if found:
            number = found[1] + (found[2] or "")
            if 0 < float(number) * float(number) < math.inf:
                return cls(float(number), text.removeprefix(number).strip())
        raise IntarsiaError(f"A pixel size is a number above 0 and a unit, such as 0.05mm, and not '{text}'.")


def stated_pixel_size(image: str) -> str | None:
    """The pixel size that the nearest manifest above an image states for it, or None.

    Args:
        image: The image's file. Any other name, such as a video's, has no stated size.
    """
    if not is_image_name(image) or not os.path.isfile(image):
        return None
    path = Path(os.path.abspath(image))
    for folder in path.parents:
        manifest = folder / MANIFEST_NAME
        if manifest.is_file():
            name = path.relative_to(folder).as_posix()
            sources = _sources(manifest, manifest.stat().st_mtime_ns)
            sizes = {source.pixel_size for source in sources if _describes(source, folder, name)}
            return sizes.pop() if len(sizes) == 1 else None
    return None


@lru_cache(maxsize=16)
def _sources(manifest: Path, modified: int) -> list[Source]:
    """A manifest's sources. The time is an argument so that a changed file is read again."""
    return read_manifest(manifest)


def _describes(source: Source, root: Path, name: str) -> bool:
    """Whether an image lies in the source's folder, which may have wildcards, and fits its patterns if it has any."""
    folder = posixpath.normpath(source.folder.replace("\\", "/"))
    depth = 0 if folder == "." else folder.count("/") + 1
    parts = name.split("/")
    own_folder = "/".join(parts[:depth]) or "."
    if len(parts) <= depth or not (own_folder == folder or ("*" in folder and fnmatchcase(own_folder, folder))):
        return False
    return not source.images or bool(FileTree(root / own_folder, ["/".join(parts[depth:])]).matching(source.images))
