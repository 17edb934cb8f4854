"""The folder that `predict` writes into: which files an input gives, and which of those there may be replaced."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from intarsia.classes import Classes
from intarsia.data.naming import label_folders_around
from intarsia.errors import FileError
from intarsia.imaging.masks import NAMES_KEY
from intarsia.imaging.write import is_our_jpeg, is_our_png
from intarsia.inference.inputs import FRAME_STEM, Input
from intarsia.inference.tables import TABLES, Table, is_counts_table
from intarsia.inference.writers import INPUT_SUFFIX, KINDS, Kind, compact_json, labelme_class_list
from intarsia.utils.files import remove_stale_partials
from intarsia.utils.ledger import Ledger

SAME_MOMENT_SECONDS = 2
RECOGNISABLE_KINDS = ("mask", "overlay", "colour", "cutout", "geojson")  # among the results of release 0.1.0


def frame_stem(item: Input, number: int) -> str:
    """The stem of one frame's or page's results, which lie in a folder named after the input.

    Args:
        item: A video, a camera or a stack.
        number: The frame's or page's number, from 0.
    """
    return f"{item.stem}/{number:06}"


def video_name(kind: Kind, item: Input) -> str:
    """The path of an output video within the output folder.

    Args:
        kind: A kind of result that is drawn as a video.
        item: A video or a camera.
    """
    return f"{kind.folder}/{item.stem}.mp4"


class Outputs(Ledger):
    """The results of one `predict`. Names are POSIX paths relative to the folder.

    Args:
        folder: The --out folder.
        kinds: What is saved for each image.
        tables: The tables that are written for all the images together.
    """

    def __init__(self, folder: Path, kinds: Sequence[Kind], tables: Sequence[Table]) -> None:
        super().__init__(folder)
        self.kinds = kinds
        self.tables = tables

    def names_for(self, item: Input) -> Iterator[str]:
        """Every file that an input may give. For a video or a stack, the frames or pages that are there.

        Args:
            item: An image, a stack, a video or a camera.
        """
        own_suffix = ".jpg" if item.is_video else os.path.splitext(item.name)[1]
        for kind in self.kinds:
            stem = f"{kind.folder}/{item.stem}"
            suffixes = [own_suffix if suffix == INPUT_SUFFIX else suffix for suffix in kind.suffixes]
            if not item.is_video and not item.pages:
                yield from (stem + suffix for suffix in suffixes)
            elif item.is_video and kind.draw_frame:
                yield video_name(kind, item)
            elif (self.folder / stem).is_dir():
                for path in (self.folder / stem).iterdir():
                    if FRAME_STEM.fullmatch(path.stem) and path.suffix in suffixes:
                        yield f"{stem}/{path.name}"

    def prepare(self, items: Sequence[Input], classes: Classes, *, overwrite: bool) -> None:
        """Refuse unless every result can be written without harm, and then make the folder ready.

        That clears what killed commands left, and writes the list of classes that labelme needs.

        Args:
            items: The inputs.
            classes: The model's classes.
            overwrite: Whether our own unchanged results may be replaced.
        """
        sources = [item.source for item in items if isinstance(item.source, str)]
        names = [name for item in items for name in self.names_for(item)]
        self._require_no_input_replaced(names, sources)
        self._require_no_labels(sources)

        class_lists = [labelme_class_list(classes)] if KINDS["labelme"] in self.kinds else []
        new_lists = {name: content for name, content in class_lists if not self._holds(name, content)}
        names += [*(table.file for table in self.tables), *new_lists]
        self.claim(names, overwrite, self._is_unlisted_result)

        remove_stale_partials(self.folder, recursive=False)
        for kind in KINDS.values():
            remove_stale_partials(self.folder / kind.folder)
        for name, content in new_lists.items():
            self.write(name, content)

    def remove_frames(self, item: Input, first: int = 0) -> None:
        """Remove the frames or pages of an earlier input of this name, which may have been longer.

        Args:
            item: A video, a camera or a stack.
            first: The number of the first one to remove.
        """
        for name in list(self.names_for(item)):
            if not name.endswith(".mp4") and int(Path(name).stem) >= first:
                self.remove(name)

    def _holds(self, name: str, content: bytes) -> bool:
        path = self.folder / name
        return path.is_file() and path.read_bytes() == content

    def _require_no_input_replaced(self, names: Sequence[str], sources: Sequence[str]) -> None:
        taken = [self.folder / name for name in names if os.path.lexists(self.folder / name)]
        if not taken:
            return
        originals = {os.path.realpath(source) for source in sources}
        for path in taken:
            if os.path.realpath(path) in originals:
                raise FileError(path, "is an input, and an output would replace it. Choose another --out.")

    def _require_no_labels(self, sources: Sequence[str]) -> None:
        out = self.folder.resolve()
        if not os.path.exists(out) and not label_folders_around(out):
            return  # a new folder holds no labels, and no dataset will look for any in it
        from intarsia.data.label_files import require_no_labels  # loads every dataset format

        input_folders = map(Path, {os.path.dirname(source) for source in sources})
        require_no_labels(out, input_folders, lambda name: self.lists(name) or self._is_unlisted_result(name))

    def _is_unlisted_result(self, name: str) -> bool:
        """Recognise an unedited result of release 0.1.0, which kept no ledger.

        Only its index masks say who wrote them. Another file counts if it has such a mask and is still encoded in our
        way. Drafts for labelme never do: they are there to be corrected.
        """
        path = self.folder / name
        if name == TABLES["counts"].file:
            return is_counts_table(path)
        folder, _, within = name.partition("/")
        if folder not in (KINDS[kind].folder for kind in RECOGNISABLE_KINDS):
            return False

        stem, suffix = os.path.splitext(within)
        is_video = suffix == ".mp4"
        mask_stem = f"{stem}/000000" if is_video else stem
        mask = self.folder / KINDS["mask"].folder / f"{mask_stem}.png"
        if not is_our_png(mask, NAMES_KEY):
            return False
        if suffix == ".png":
            return path == mask or is_our_png(path)
        if suffix == ".jpg":
            return is_our_jpeg(path)
        if suffix == ".geojson":
            return _is_compact_json(path)
        # The bytes of a video or a GeoTIFF tell nothing, but ours was written along with the last of its masks.
        masks = mask.parent if is_video else mask
        return abs(path.stat().st_mtime - masks.stat().st_mtime) < SAME_MOMENT_SECONDS


def _is_compact_json(path: Path) -> bool:
    content = path.read_bytes()
    try:
        return compact_json(json.loads(content)) == content
    except ValueError:
        return False
