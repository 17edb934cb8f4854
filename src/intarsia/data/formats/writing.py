"""What the formats' writers share: copying each image under a safe name, and reading its mask."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from intarsia.classes import Array, Classes
from intarsia.data.sample import Sample
from intarsia.data.scan import stem_of
from intarsia.imaging.read import is_image_name
from intarsia.imaging.write import plain_tiff_bytes
from intarsia.utils.console import track
from intarsia.utils.files import unique_stems, write_file
from intarsia.utils.parallel import thread_map

JPEG_FIRST_BYTE = b"\xff"
UNSPLIT_NAME = "default"  # stands for the split in a file's name, where the dataset has no splits


class SourceDataset(Protocol):
    """What a writer needs of a `Dataset`. That class imports the formats, so they cannot import it."""

    @property
    def samples(self) -> list[Sample]:
        """The labelled images."""

    @property
    def classes(self) -> Classes:
        """The classes that the masks index."""

    def read(self, sample: Sample) -> tuple[Array, Array]:
        """An image and its mask of class indices.

        Args:
            sample: One of `samples`.
        """


@dataclass(frozen=True)
class CopiedImage:
    """An image that has been copied, and whose labels are still to be written.

    Args:
        stem: The copy's name without its extension. No other image has it.
        file_name: The copy's name.
        split: The image's split, or "" if it has none, which adds nothing to a path.
        mask: (H, W) class indices.
    """

    stem: str
    file_name: str
    split: str
    mask: Array


def copy_images[Result](
    dataset: SourceDataset, image_folder: Callable[[str], Path], convert_labels: Callable[[CopiedImage], Result]
) -> list[Result]:
    """Copy every image byte for byte and convert its labels, on several threads. A page becomes a file of its own.

    Args:
        dataset: The dataset to copy.
        image_folder: Gives the folder for the images of a split.
        convert_labels: Writes one image's labels, or returns them to be written later.

    Returns:
        What `convert_labels` returned for each sample, in order.
    """
    stems = _safe_stems(dataset.samples)

    def copy(job: tuple[Sample, str]) -> Result:
        sample, stem = job
        pixels, mask = dataset.read(sample)
        if sample.page is None:
            content = sample.image_content() or sample.image.read_bytes()
        else:
            content = plain_tiff_bytes(pixels)
        image = CopiedImage(stem=stem, file_name=stem + _suffix(sample, content), split=sample.split or "", mask=mask)
        write_file(image_folder(image.split) / image.file_name, content)
        return convert_labels(image)

    results = thread_map(copy, zip(dataset.samples, stems, strict=True))
    return list(track(results, "Converting", len(stems)))


def _safe_stems(samples: list[Sample]) -> list[str]:
    """A distinct stem for each sample. It has no folder and no leading dot, so it can neither escape nor hide."""
    stems = [stem_of(sample.name).lstrip(".") or "image" for sample in samples]
    # `unique_stems` drops an extension, which must not be the end of a stem that has a dot in it.
    return unique_stems([f"{stem}.x" for stem in stems])


def _suffix(sample: Sample, content: bytes) -> str:
    """The image's own extension. An embedded image has none, so its content decides."""
    if sample.embedded and content.startswith(JPEG_FIRST_BYTE):
        return ".jpg"
    if is_image_name(sample.name):
        return os.path.splitext(sample.name)[1]
    return ".png"
