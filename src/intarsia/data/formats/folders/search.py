"""Finding every group of masks that pairs with a group of images."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from intarsia.data.formats.folders.partners import WITHOUT_DIGITS, Distance, Files, Partner
from intarsia.data.formats.folders.templates import NUMBER, Template, merged, templates_of
from intarsia.data.manifest.patterns import Fields, Pattern
from intarsia.data.naming import Hint, unpadded
from intarsia.data.scan import folder_of, stem_of

MOST_MATCHES = 256
MOST_FAILURES = 48  # files that are examined and turn out to have no image
MOST_PADDED_GROUPS = 4
MOST_NUMBERED = 4  # this many patterns that differ only in numbers become one
MOST_IMAGE_FOLDERS = 8  # and so do this many folders of images that share one folder of masks
LONE_NUMBER = re.compile(r"(?<![^\W_])\d+(?![^\W_])")
SEPARATORS = re.compile(r"[\W_]+")
LOSSY_EXTENSIONS = (".jpg", ".jpeg", ".jfif", ".webp")


@dataclass(eq=False)
class Match:
    """A group of masks and the group of images that it pairs with.

    Args:
        images: The pattern of the images.
        masks: The pattern of the masks.
        pairs: The image of each mask.
        distance: How unlike the names of a pair are. Where matches compete for a mask, the least wins.
        looks_like_masks: Whether the masks' pixels confirm it. Otherwise only their names speak of masks.
        numbered: The matches that this one stands for, if it has wildcards for their numbers.
    """

    images: Template
    masks: Template
    pairs: dict[str, str]
    distance: Distance
    looks_like_masks: bool = True
    numbered: list[Match] = field(default_factory=list)


class Search:
    """Groups the files by folder and by the constant parts of their names, and tries a few files of each group.

    Args:
        files: The images and masks.

    Attributes:
        matches: What pairs.
        strays: The groups that look like masks, by their pixels, and pair with nothing.
    """

    def __init__(self, files: Files) -> None:
        self.files = files
        self.matches: list[Match] = []
        self._used: set[str] = set()
        self._tried: dict[tuple[Template, Template], bool] = {}
        self._fields: dict[Template, dict[str, Fields]] = {}
        self._failures = 0

        groups = _group(files)
        examined = [group for group in groups if self._examine(group)]
        if not self.matches:
            for group in examined[:MOST_PADDED_GROUPS]:
                self._add_padded_match(group)
        unused = [group for group in examined if self._used.isdisjoint(group)]
        if len(self.matches) >= MOST_MATCHES:  # the search was cut short, so no mask may be passed over in silence
            unused = [rest for group in groups if (rest := [name for name in group if name not in self._used])]
        self.strays = [group for group in unused if files.hint(group[0]) != Hint.IMAGE and files.are_masks(group)]

    def matching(self, template: Template) -> dict[str, Fields]:
        """The files that fit a pattern, with the text of their placeholders."""
        if template not in self._fields:
            match = Pattern(str(template)).match
            self._fields[template] = {name: found for name in self.files.names if (found := match(name)) is not None}
        return self._fields[template]

    def _examine(self, group: list[str]) -> bool:
        """Work through a group from each end, up to a file that has no image. Returns whether there was time for it."""
        if self._failures >= MOST_FAILURES:
            return False
        for names in (group, reversed(group)):
            for name in names:
                if name in self._used:
                    continue
                if len(self.matches) >= MOST_MATCHES or not self._add_matches(name, group):
                    self._failures += 1
                    break
        return True

    def _add_matches(self, mask: str, group: list[str]) -> bool:
        """Find the patterns that pair a file as a mask. Returns whether there are any."""
        if not self.files.is_mask(mask) and self.files.hint(mask) != Hint.MASK:
            return False
        for partners in self.files.partners(mask):
            matches = [match for partner in partners if (match := self._try(mask, partner, group))]
            for match in matches:
                self._add(match)
            if matches:
                return True
        return False

    def _add_padded_match(self, group: list[str]) -> None:
        """Pair masks whose last numbers are those of their images with other zeros, as `seg_007` is `frame_7`."""
        mask = group[0]
        number = _last_number(mask)
        if not number or mask in self._used or not self.files.are_masks(group):
            return
        own = set(group)
        namesakes = [name for name in self.files.names if unpadded(_last_number(name)) == unpadded(number)]
        candidates = [name for name in namesakes if name not in own and _last_number(name) != number]
        folders = set(folder_of(mask).split("/"))
        candidates.sort(key=lambda name: (-len(folders.intersection(name.split("/"))), self.files.hint(name)))
        for image in candidates[:MOST_PADDED_GROUPS]:
            spelling = _last_number(image)
            before, _, after = mask.rpartition(number)
            images, masks = templates_of(image, before + spelling + after, spelling)
            pairs = self._pairs(images, masks, unpadded)
            if len(pairs) > 1 and own <= pairs.keys() and not self.files.is_mask(image):
                self._add(Match(images, masks, pairs, distance=()))
                return

    def _try(self, mask: str, partner: Partner, group: list[str]) -> Match | None:
        images, masks = templates_of(partner.image, mask, partner.shared_id)
        if (images, masks) in self._tried:
            return None
        self._tried[images, masks] = True
        pairs = self._pairs(images, masks)
        if mask not in pairs or self._is_coincidence(images, masks, pairs, group):
            return None
        mask_names = list(pairs)
        if self.files.evidence(mask_names) <= self.files.evidence(list(pairs.values())):
            return None
        return Match(images, masks, pairs, partner.distance, self.files.are_masks(mask_names))

    def _pairs(self, images: Template, masks: Template, spell: Callable[[str], str] = str) -> dict[str, str]:
        shared = [name for name in Pattern(str(images)).names if name in Pattern(str(masks)).names]
        image_fields = self.matching(images)
        mask_fields = self.matching(masks)
        # Where a file fits both patterns, as `x_mask.png` fits `{id}.png`, it belongs to the longer one.
        if len(str(masks)) >= len(str(images)):
            image_fields = {name: fields for name, fields in image_fields.items() if name not in mask_fields}
        else:
            mask_fields = {name: fields for name, fields in mask_fields.items() if name not in image_fields}

        def key(fields: Fields) -> str:
            return spell("/".join([fields[name] for name in shared]))

        image_by_key = {key(fields): name for name, fields in image_fields.items()}
        if "id" not in shared and len(image_by_key) < len(image_fields):
            return {}
        # Letter case counts only where it tells images apart.
        image_by_key = {text.lower(): name for text, name in image_by_key.items()} | image_by_key
        pairs = {}
        for name, fields in mask_fields.items():
            mask_key = key(fields)
            image = image_by_key.get(mask_key) or image_by_key.get(mask_key.lower())
            if image:
                pairs[name] = image
        return pairs

    def _is_coincidence(self, images: Template, masks: Template, pairs: dict[str, str], group: list[str]) -> bool:
        """Whether names share a word or a number by chance, as a stray `part_7` does with `part_1` or `other_7`."""
        is_single = len(set(pairs.values())) == 1
        if not images.id:
            return is_single
        has_whole_stem = not images.prefix and not images.suffix
        if has_whole_stem and not LONE_NUMBER.search(masks.prefix):
            return False
        if is_single and LONE_NUMBER.search(" ".join([images.prefix, images.suffix, masks.prefix, masks.suffix])):
            return True
        return is_single and len(group) > 2 * len(pairs)

    def _add(self, match: Match) -> None:
        match = self._with_any_number(match) or self._with_any_image_folder(match) or match
        self.matches.append(match)
        self._used.update(match.pairs)
        self._used.update(match.pairs.values())

    def _with_any_number(self, match: Match) -> Match | None:
        """One match in place of many whose masks differ only in numbers, as those of objects do."""
        masks = match.masks.without_numbers()
        kin = [
            other for other in self.matches if (other.images, other.masks.without_numbers()) == (match.images, masks)
        ]
        if len(kin) + 1 < MOST_NUMBERED:
            return None
        return replace(self._replacing(kin, match, match.images, masks), numbered=[*kin, match])

    def _with_any_image_folder(self, match: Match) -> Match | None:
        """One match in place of many whose masks lie together, while their images are sorted into folders."""
        kin = [
            other
            for other in self.matches
            if (other.masks, other.images.pieces[-2:]) == (match.masks, match.images.pieces[-2:])
            and other.pairs.keys().isdisjoint(match.pairs)
        ]
        images = merged([other.images for other in (*kin, match)], "*") if len(kin) + 1 >= MOST_IMAGE_FOLDERS else None
        return self._replacing(kin, match, images, match.masks) if images else None

    def _replacing(self, kin: list[Match], match: Match, images: Template, masks: Template) -> Match:
        """Drop some matches for one with wider patterns."""
        self.matches = [other for other in self.matches if other not in kin]
        pairs = self._pairs(images, masks)
        for other in (*kin, match):
            pairs |= other.pairs
        return replace(match, images=images, masks=masks, pairs=pairs)


def _last_number(name: str) -> str:
    numbers: list[str] = NUMBER.findall(stem_of(name))
    return numbers[-1] if numbers else ""


def _group(files: Files) -> list[list[str]]:
    """Files of one extension whose folders and names differ only in their ids. The likeliest masks come first."""
    stem_words = [SEPARATORS.split(stem) for stem in files.stems]
    counts = Counter(word for parts in stem_words for word in {parts[0], parts[-1]})
    constants = {word for word, count in counts.items() if count > 1 and word[:1].isalpha()}

    groups: dict[tuple[object, ...], list[str]] = defaultdict(list)
    for name, parts in zip(files.names, stem_words, strict=True):
        # A name of one word is all id.
        first = parts[0] if len(parts) > 1 and parts[0] in constants else ""
        last = parts[-1] if len(parts) > 1 and parts[-1] in constants else ""
        alone = parts[0] if len(parts) == 1 and counts[parts[0]] > MOST_NUMBERED and parts[0].isalpha() else ""
        folder = folder_of(name).translate(WITHOUT_DIGITS)
        groups[folder, first, last, alone, len(parts), name[-4:].lower()].append(name)

    def priority(group: Sequence[str]) -> tuple[int, bool, int, int]:
        example = group[0]
        return -files.hint(example), example.lower().endswith(LOSSY_EXTENSIONS), -len(group), len(stem_of(example))

    return sorted(groups.values(), key=priority)
