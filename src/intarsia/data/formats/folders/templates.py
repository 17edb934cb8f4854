"""The pair of path patterns that one image and its mask suggest: what they share varies, and the rest is constant."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from intarsia.data.manifest.patterns import escape
from intarsia.data.naming import tokens
from intarsia.data.scan import file_name_of, stem_of
from intarsia.utils.sequences import common_start

MOST_SHARED_FOLDERS = 3  # a pattern may have only so many placeholders
NUMBER = re.compile(r"(?<!\{folder)\d+")
NUMBERED_WORD = re.compile(r"[^\W\d_]+[\W_]*\d+")


@dataclass(frozen=True)
class Template:
    """A path pattern in pieces, so that two can be compared piece by piece.

    Args:
        folders: The pattern of each folder.
        prefix: What comes before the id in the file's stem.
        id: `{id}`, or "" if only the folders tie a mask to its image.
        suffix: What comes after it.
        extension: With its dot, in lower case.
    """

    folders: tuple[str, ...]
    prefix: str
    id: str
    suffix: str
    extension: str

    def __str__(self) -> str:
        return "/".join([*self.folders, self.prefix + self.id + self.suffix + self.extension])

    @property
    def pieces(self) -> tuple[str, ...]:
        """The folders, the prefix and the suffix."""
        return (*self.folders, self.prefix, self.suffix)

    def with_pieces(self, pieces: Sequence[str]) -> Template:
        """A copy with other folders, prefix and suffix."""
        return replace(self, folders=tuple(pieces[:-2]), prefix=pieces[-2], suffix=pieces[-1])

    def without_numbers(self) -> Template:
        """A copy with a wildcard for each number."""
        return self.with_pieces([NUMBER.sub("*", piece) for piece in self.pieces])


def lower(text: str) -> str:
    """The text in lower case, and of the same length. Only the Turkish İ would grow."""
    return text.replace("İ", "i").lower()


def templates_of(image: str, mask: str, shared_id: str) -> tuple[Template, Template]:
    """The patterns of all images and masks that are named like these two.

    Args:
        image: The image's relative POSIX path.
        mask: The mask's.
        shared_id: The part of the image's stem that the mask's stem or folder has too, in lower case. It may be "".
    """
    image_folders, mask_folders = _folder_patterns(image.split("/")[:-1], mask.split("/")[:-1])
    image_template = _template(image_folders, image, shared_id)
    id_folders = [index for index, folder in enumerate(mask_folders) if lower(folder) == escape(shared_id)]
    if id_folders:
        mask_folders[id_folders[-1]] = "{id}"
    mask_template = _template(mask_folders, mask, shared_id if not id_folders else "")

    if not shared_id and re.search(r"\d", stem_of(image)):
        image_template = replace(image_template, prefix="", id="{id}")
    if not mask_template.id:
        mask_template = replace(mask_template, prefix=_any_object(mask_template.prefix, shared_id))
    return image_template, mask_template


def _any_object(stem: str, shared_id: str) -> str:
    """The stem of a mask that its folder ties to an image. A word may be a class, but a number or a hash is not."""
    if shared_id and not stem.isdecimal() and id_position(lower(stem), shared_id) >= 0:
        return re.sub(re.escape(shared_id), "{id}", stem, count=1, flags=re.IGNORECASE)
    if NUMBERED_WORD.fullmatch(stem):
        return NUMBER.sub("*", stem)
    return "*" if NUMBER.search(stem) else stem


def id_pattern(shared_id: str) -> re.Pattern[str]:
    """A search for an id that does not match within a longer word or number.

    Args:
        shared_id: Part of a stem, in lower case.
    """
    text = re.escape(shared_id)
    before = r"\d" if shared_id[0].isdecimal() else r"[^\W\d_]"
    after = r"\d" if shared_id[-1].isdecimal() else r"[^\W\d_]"
    # The text comes first, since a search for a literal start is many times faster.
    return re.compile(rf"{text}(?<!{before}{text})(?!{after})")


def id_position(stem: str, shared_id: str) -> int:
    """Where an id begins in a stem, or -1. Both are in lower case."""
    found = id_pattern(shared_id).search(stem)
    return found.start() if found else -1


def _template(folders: list[str], name: str, shared_id: str) -> Template:
    stem = stem_of(name)
    extension = file_name_of(name)[len(stem) :].lower()
    if not shared_id:
        return Template(tuple(folders), escape(stem), "", "", extension)
    start = id_position(lower(stem), shared_id)
    return Template(tuple(folders), escape(stem[:start]), "{id}", escape(stem[start + len(shared_id) :]), extension)


def _folder_patterns(image: list[str], mask: list[str]) -> tuple[list[str], list[str]]:
    """`{path}` stands for the folders that both paths begin with, or else end with, and `{folder}` for others."""
    leading = common_start(image, mask)
    trailing = common_start(image[::-1], mask[::-1])
    if leading:
        image_rest, mask_rest = _with_shared_names(image[leading:], mask[leading:])
        return ["{path}", *image_rest], ["{path}", *mask_rest]
    if trailing:
        image_rest, mask_rest = _with_shared_names(image[:-trailing], mask[:-trailing])
        return [*image_rest, "{path}"], [*mask_rest, "{path}"]
    return _with_shared_names(image, mask)


def _with_shared_names(image: list[str], mask: list[str]) -> tuple[list[str], list[str]]:
    image_patterns = [escape(folder) for folder in image]
    mask_patterns = [escape(folder) for folder in mask]
    placeholders = ["{folder}", *(f"{{folder{number}}}" for number in range(2, MOST_SHARED_FOLDERS + 1))]
    free = list(range(len(mask)))
    for image_index, image_folder in enumerate(image):
        for mask_index in free:
            shared = _shared_part(image_folder, mask[mask_index])
            if shared and placeholders:
                placeholder = placeholders.pop(0)
                image_patterns[image_index] = escape(image_folder).replace(escape(shared), placeholder, 1)
                mask_patterns[mask_index] = escape(mask[mask_index]).replace(escape(shared), placeholder, 1)
                free.remove(mask_index)
                break
    return image_patterns, mask_patterns


def _shared_part(first: str, second: str) -> str:
    """The name of two equal folders, or a numbered part at either end, as in `site7_images` and `site7_masks`."""
    if first == second:
        return first
    parts = tokens(first)
    other_parts = tokens(second)
    start = parts[: common_start(parts, other_parts)]
    end = parts[len(parts) - common_start(parts[::-1], other_parts[::-1]) :]
    shared = ["".join(side).strip("_-. ") for side in (start, end)]
    return next((text for text in shared if NUMBER.search(text)), "")


def merged(templates: Sequence[Template], placeholder: str) -> Template | None:
    """One pattern for templates that differ only in constant pieces, or None if they differ in more.

    Args:
        templates: Patterns of the masks of the same images.
        placeholder: Stands for the piece in which they differ most. Their other differences become wildcards.
    """
    first = templates[0]
    if len({(len(template.folders), template.id, template.extension) for template in templates}) > 1:
        return None
    columns = [sorted(set(column)) for column in zip(*(template.pieces for template in templates), strict=True)]
    if any("{" in piece for column in columns if len(column) > 1 for piece in column):
        return None
    # Words tell classes apart better than numbers do.
    most_varied = max(columns, key=lambda column: (len({NUMBER.sub("*", piece) for piece in column}), len(column)))
    pieces = [_merged_piece(column, placeholder if column is most_varied else "*") for column in columns]
    return first.with_pieces(pieces)


def _merged_piece(variants: list[str], placeholder: str) -> str:
    if len(variants) == 1:
        return variants[0]
    without_numbers = {NUMBER.sub("*", variant) for variant in variants}
    if 1 < len(without_numbers) < len(variants):  # several objects of each class, as in `_crack_0` and `_crack_1`
        variants = sorted(without_numbers)
    split = [re.findall(r"[^\W_]+|.", variant) for variant in variants]
    start = common_start(*split)
    end = common_start(*(variant[start:][::-1] for variant in split))
    return "".join([*split[0][:start], placeholder, *split[0][len(split[0]) - end :]])
