"""Several groups of masks for the same images: classes, objects, copies in other colours, or rival labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from intarsia.classes import Array
from intarsia.data.formats.folders.search import Match
from intarsia.data.formats.folders.templates import NUMBER, Template, merged
from intarsia.data.formats.mask_files.pixels import is_recoloured, mostly_overlap, read_rows, region_of
from intarsia.data.manifest.patterns import Pattern
from intarsia.data.naming import MASK_WORDS, ROLES, words
from intarsia.data.scan import FileTree
from intarsia.errors import FileError, list_some
from intarsia.imaging.read import count_pages
from intarsia.utils.parallel import or_error

IMAGES_COMPARED = 3
IMAGES_SEARCHED = 24  # for ones whose masks are not blank
MOST_MASKS_COMPARED = 8  # of one image
IMAGES_COUNTED = 500
MOST_READINGS = 4
CLASS = "{class}"
AS_CLASSES = "If each mask is one class"
AS_OBJECTS = "If all of the masks show one class"
AS_PAGES = "If each mask is one page of its stack"
MOST_BANDS = 4  # a few pages may as well be the bands of one image
# Parts of a name that tell whose labels they are, or which edition, and so are no class.
RIVAL_WORDS = {"expert", "annotator", "rater", "reader", "observer", "grader", "pred", "predictions", "old", "new", "v"}


@dataclass
class Choice:
    """The ways to read the masks of one group of images.

    Args:
        readings: The label patterns under each condition. There is only one if nothing is in doubt.
        cause: What is in doubt.
        ranked: The condition under which the first pattern outranks the second, if there is one.
    """

    readings: dict[str, tuple[str, ...]]
    cause: str = ""
    ranked: str | None = None


def without_copies(root: Path, matches: Sequence[Match]) -> list[Match]:
    """Leave out the masks that repeat others in another encoding. Plain numbers are kept before colours.

    Args:
        root: The dataset's folder.
        matches: Masks of the same images.
    """
    if not 1 < len(matches) <= MOST_READINGS:
        return list(matches)

    def preference(match: Match) -> tuple[int, bool, bool, int]:
        mask = read_rows(root / next(iter(match.pairs)))
        is_painted = mask is None or mask.is_colour or mask.lossy
        return -len(match.pairs), is_painted, match.masks.extension == ".npy", len(str(match.masks))

    kept: list[Match] = []
    for match in sorted(matches, key=preference):
        if not any(_is_copy(root, match, other) for other in kept):
            kept.append(match)
    return kept


def _is_copy(root: Path, match: Match, original: Match) -> bool:
    originals = {image: mask for mask, image in original.pairs.items()}
    if len(originals) < len(original.pairs) or not all(image in originals for image in match.pairs.values()):
        return False
    compared = 0
    for mask in _spread(list(match.pairs)):
        first = read_rows(root / mask)
        second = read_rows(root / originals[match.pairs[mask]])
        if first is None or second is None or not is_recoloured(first, second):
            return False
        compared += bool(first.values.min() < first.values.max())
        if compared == IMAGES_COMPARED:
            break
    return compared > 0


def choose(tree: FileTree, matches: Sequence[Match]) -> Choice:
    """Tell what the masks of one group of images are, or else the ways in which they could be meant.

    Args:
        tree: The dataset's files.
        matches: Masks of the same images, none of which is a copy of another.
    """
    root = tree.root
    masks_of = defaultdict(list)
    for mask, image in {mask: image for match in matches for mask, image in match.pairs.items()}.items():
        masks_of[image].append(mask)
    crowded = [masks for masks in masks_of.values() if len(masks) > 1]
    together = tuple(dict.fromkeys(str(match.masks) for match in matches))
    parts = [part for match in matches for part in match.numbered or [match]]
    templates = list(dict.fromkeys(part.masks for part in parts))
    if not crowded and _are_batches(templates):
        return Choice({"": together})

    regions = _regions(root, crowded or list(masks_of.values()))
    if not crowded and regions is None:
        return Choice({"": together})

    per_page = _per_page(root, templates, masks_of, are_binary=regions is not None) if crowded else None
    if per_page and (regions is None or len(crowded[0]) > MOST_BANDS):
        return Choice({"": (per_page,)})

    readings: dict[str, tuple[str, ...]] = {AS_PAGES: (per_page,)} if per_page else {}
    ranked = None
    replacing = _replacing(matches) if crowded else None
    if replacing:
        ranked = f"If {replacing[0]} replace {replacing[1]} where an image has both"
        readings[ranked] = replacing
    if len(templates) > 1:
        # A wildcard may stand for several masks of one image, and only black-and-white ones can be merged.
        singles = [text for text in map(str, templates) if regions is not None or "*" not in text]
        readings |= {f"If {text} are the labels": (text,) for text in singles[:MOST_READINGS]}
    if regions is not None:
        per_class = _per_class(templates)
        are_apart = not any(map(mostly_overlap, regions))
        varying_words = _varying_words(templates)
        if are_apart and not per_page and RIVAL_WORDS.isdisjoint(varying_words):
            if _are_objects(templates, masks_of):
                return Choice(
                    {"": tuple(dict.fromkeys(str(_any_number(template, templates)) for template in templates))}
                )
            if per_class and _are_classes(tree, templates, varying_words, share_images=bool(crowded)):
                return Choice({"": per_class})
        if not crowded:
            readings = {}
        if per_class:
            readings[AS_CLASSES] = per_class
        readings[AS_OBJECTS] = together

    if not crowded:
        return Choice(readings, f"has black-and-white masks in several groups: {list_some(together, 4)}.")
    return Choice(readings, f"has several masks for one image, such as {list_some(crowded[0], 3)}.", ranked)


def _per_page(
    root: Path, templates: Sequence[Template], masks_of: dict[str, list[str]], *, are_binary: bool
) -> str | None:
    """The pattern in which `{page}` stands for the masks' numbers, if their images are stacks of so many pages."""
    template = merged(templates, "*") if len({each.without_numbers() for each in templates}) == 1 else None
    if template is None or "*" not in str(template):
        return None
    for image in _spread(list(masks_of)):
        pages = or_error(count_pages)(root / image)
        # Many masks of several classes can be nothing else, so the reader may tell which page lacks one.
        may_be_too_few = not are_binary and len(masks_of[image]) > MOST_BANDS
        if isinstance(pages, FileError) or pages == 1 or (pages != len(masks_of[image]) and not may_be_too_few):
            return None
    return "{page}".join(str(template).rsplit("*", 1))


def _replacing(matches: Sequence[Match]) -> tuple[str, str] | None:
    """Of two groups, the pattern of one that only some images have, such as corrections, and then the other's."""
    if len(matches) != 2:
        return None
    few, most = sorted(matches, key=lambda match: len(match.pairs))
    fits_the_others = Pattern(str(few.masks)).fits(next(iter(most.pairs)))
    if fits_the_others or not set(few.pairs.values()) < set(most.pairs.values()):
        return None
    return str(few.masks), str(most.masks)


def _spread[Item](items: list[Item]) -> list[Item]:
    return items[:: max(1, len(items) // IMAGES_SEARCHED)][:IMAGES_SEARCHED]


def _regions(root: Path, masks_of_images: list[list[str]]) -> list[list[Array]] | None:
    """Where each mask of a few images is set, or None unless all are black and white. Damaged files are passed over."""
    found = []
    for names in _spread(masks_of_images):
        regions = []
        for mask in filter(None, (read_rows(root / name) for name in names[:MOST_MASKS_COMPARED])):
            region = region_of(mask)
            if region is None:
                return None
            regions.append(region)
        if any(region.any() for region in regions):
            found.append(regions)
        if len(found) == IMAGES_COMPARED:
            break
    return found


def _varying_words(templates: Sequence[Template]) -> set[str]:
    """The words of the pieces in which the templates differ, without their numbers."""
    columns = zip(*(template.pieces for template in templates), strict=False)
    pieces = {piece for column in columns if len(set(column)) > 1 for piece in column}
    return {word for piece in pieces for word in words(piece) if not word.isdecimal()}


def _are_batches(templates: Sequence[Template]) -> bool:
    """Whether groups differ only as batches of one kind of mask do: in splits, numbered folders or spelling."""

    def meaning(template: Template) -> tuple[str, ...]:
        folder_words = [word for word in words("/".join(template.folders)) if not word.isdecimal()]
        name_words = words(f"{template.prefix} {template.suffix}")
        ignored = MASK_WORDS | ROLES.keys() | {"path", "folder", "jpg", "jpeg", "png", "tif", "tiff", "bmp"}
        return tuple(word for word in (*folder_words, *name_words) if word not in ignored)

    return len({meaning(template) for template in templates}) == 1 and "class" not in _varying_words(templates)


def _per_class(templates: Sequence[Template]) -> tuple[str, ...]:
    """The patterns in which `{class}` stands for what differs, one for each extension, or none if none fits."""
    template = merged([replace(template, extension="") for template in templates], CLASS)
    if template is None or CLASS not in str(template):
        return ()
    patterns = tuple(dict.fromkeys(str(template) + other.extension for other in templates))
    examples = [re.sub(r"\{id\}|\*", "1", str(other).replace("{path}/", "")) for other in templates]
    fits_all = all(any(Pattern(text).fits(example) for text in patterns) for example in examples)
    return patterns if fits_all else ()


def _are_classes(tree: FileTree, templates: Sequence[Template], varying_words: set[str], *, share_images: bool) -> bool:
    """Whether words tell the groups apart. Masks of different images might be batches, and numbers anything."""
    if "class" in varying_words:
        return True
    # `masks/` beside `borders/` holds the labels, and not a class called masks.
    for column in zip(*(template.pieces for template in templates), strict=False):
        if len(set(column)) > 1 and any(words(piece) and MASK_WORDS.issuperset(words(piece)) for piece in column):
            return False
    if len({template.without_numbers() for template in templates}) == 1:
        return False
    if share_images:
        return True
    # With one mask for each image, `_AB` may be the initials of who drew it. Only a class table says otherwise.
    entries = tree.table.entries if tree.table else ()
    listed = {word for entry in entries for word in words(entry.name)}
    has_affixes = len({(template.prefix, template.suffix) for template in templates}) > 1
    return has_affixes and varying_words - MASK_WORDS <= listed


def _are_objects(templates: Sequence[Template], masks_of: dict[str, list[str]]) -> bool:
    """Whether the masks have arbitrary names, or are numbered without gaps up to a count that varies."""
    if len({re.sub(r"[\W\d_]", "", str(template)) for template in templates}) > 1:
        return False
    if "class" in _varying_words(templates) or any("class" in words(template.prefix) for template in templates):
        return False
    if len(templates) == 1:
        return True
    counted = list(masks_of.values())[:IMAGES_COUNTED]
    is_numbered_in_name = len({template.folders for template in templates}) == 1
    return is_numbered_in_name and len({len(masks) for masks in counted}) > 1 and all(map(_has_no_gaps, counted))


def _has_no_gaps(masks: list[str]) -> bool:
    """Whether the last numbers of the names count up from 0 or 1. The first object may have no number."""
    numbers = [[int(text[:9]) for text in NUMBER.findall(name)] for name in masks]
    most = max(map(len, numbers))
    last_numbers = Counter(found[-1] for found in numbers if found and len(found) == most)
    return len(masks) == 1 or max(last_numbers, default=0) <= len(masks)


def _any_number(template: Template, templates: Sequence[Template]) -> Template:
    """A template with wildcards for the numbers in which it differs from others of its kind."""
    wide = template.without_numbers()
    kin = [other for other in templates if other.without_numbers() == wide]
    return (merged(kin, "*") if len(kin) > 1 else None) or template
