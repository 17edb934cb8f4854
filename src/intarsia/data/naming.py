"""What the names of folders and list files say about their contents.

A name may state a role, such as `train` or `dev`. Which split a role means depends on the other roles in the dataset.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from pathlib import Path

MASK_WORDS = {
    "mask", "masks", "label", "labels", "lbl", "annot", "annots", "annotation", "annotations", "ann", "anno",
    "gt", "gts", "groundtruth", "truth", "seg", "segs", "segmentation", "segmentations", "semantic",
    "target", "targets", "trimap", "trimaps", "manual", "matte", "mattes", "标签", "标注",
}  # fmt: skip
IMAGE_WORDS = {"image", "images", "img", "imgs", "jpegimages", "photo", "photos", "input", "inputs", "frames"}
# Before one of `MASK_WORDS`, these speak of images that lack labels, as in `to_label` and `no_masks`.
LACKING_WORDS = {"to", "no", "not", "without", "need", "needs", "missing", "awaiting"}
# These only accompany the words above, as in `img_dir` and `Ground Truth`.
FILLER_WORDS = {"dir", "ground", "data", "original", "raw"}
# These can stand beside a role without changing its meaning, as in `test_images` and `val_set`.
NEUTRAL_WORDS = MASK_WORDS | IMAGE_WORDS | FILLER_WORDS | {"set", "dataset", "split", "list", "instances", "coco"}

# A name with two held-out roles, such as `test-dev`, takes the one that comes first here.
_SPELLINGS = {
    "train": ("train", "training", "trainset"),
    "test": ("test", "testing", "testset"),
    "val": ("val", "valid", "validation", "validate", "valset"),
    "dev": ("dev", "devel", "development", "devset"),
    "eval": ("eval", "evaluation", "evaluate", "evalset"),
    "holdout": ("holdout", "heldout", "unseen"),
}
ROLES = {word: role for role, spellings in _SPELLINGS.items() for word in spellings}

_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_ROLE_JOINED_TO_CONTENT = re.compile(r"\b(train|val|test|eval|dev|holdout)(annot|labels?|masks?|images?|imgs?|data)\b")
_HOLDOUT_IN_TWO_WORDS = re.compile(r"(h[eo]ld)[ _-]out")
_LETTERS_OR_DIGITS = re.compile(r"[^\W\d_]+|\d+")
_TOKEN = re.compile(r"[^\W\d_]+|\d+|.", re.DOTALL)
_LEADING_ZEROS = re.compile(r"(?<!\d)0+(?=\d)")
_SEPARATORS = re.compile(r"[\W_]+")

FolderParts = tuple[str, ...]


@lru_cache(maxsize=4096)
def words(folder: str) -> tuple[str, ...]:
    """The lower-case words and numbers of a name.

    Args:
        folder: A name or a path, such as `TrainImages_2` (train, images, 2) or `trainannot` (train, annot).
    """
    text = _CAMEL_CASE_BOUNDARY.sub(" ", folder).lower()
    text = _ROLE_JOINED_TO_CONTENT.sub(r"\1 \2", text)
    text = _HOLDOUT_IN_TWO_WORDS.sub(r"\1out", text)
    return tuple(_LETTERS_OR_DIGITS.findall(text))


def unpadded(text: str) -> str:
    """The text without the zeros that pad its numbers.

    Args:
        text: A name or a part of one.
    """
    return _LEADING_ZEROS.sub("", text)


def tokens(name: str) -> list[str]:
    """A name cut into words, numbers and single other characters, which join up to the name again.

    Args:
        name: A stem or a folder's name.
    """
    return [token for part in _CAMEL_CASE_BOUNDARY.split(name) for token in _TOKEN.findall(part)]


@lru_cache(maxsize=4096)
def distinctive_words(folder: str) -> tuple[str, ...]:
    """A folder's words without those for images and masks, so that `a/images` and `a/masks` are alike.

    Args:
        folder: A relative POSIX path.
    """
    ignored = MASK_WORDS | IMAGE_WORDS | FILLER_WORDS
    return tuple(sorted(ROLES.get(word, word) for word in words(folder) if word not in ignored))


class Hint(IntEnum):
    """What a file's path suggests that it is. Only its pixels can confirm it."""

    IMAGE = -1
    NONE = 0
    MASK = 1


def hint_of(name: str, shared_depth: int) -> Hint:
    """What a file's folders, or the first or last word of its stem, suggest.

    Args:
        name: A relative POSIX path.
        shared_depth: How many leading folder names all of the images share.
    """
    folder, _, file_name = name.rpartition("/")
    stem_words = _SEPARATORS.split(file_name.rpartition(".")[0].lower())
    end_words = (stem_words[0], stem_words[-1])
    if not MASK_WORDS.isdisjoint(end_words):
        return Hint.MASK
    return folder_hint(folder, shared_depth) or (Hint.NONE if IMAGE_WORDS.isdisjoint(end_words) else Hint.IMAGE)


@lru_cache(maxsize=4096)
def folder_hint(folder: str, shared_depth: int) -> Hint:
    """What the innermost folder that speaks of masks or images suggests.

    Args:
        folder: A relative POSIX path.
        shared_depth: How many leading folder names all of the images share. Those tell nothing.
    """
    for part in reversed(folder.split("/")[shared_depth:]):
        if _says_labels_lack(words(part)):
            return Hint.NONE
        if MASK_WORDS.intersection(words(part)):
            return Hint.MASK
        if IMAGE_WORDS.intersection(words(part)):
            return Hint.IMAGE
    return Hint.NONE


def _says_labels_lack(name_words: tuple[str, ...]) -> bool:
    """True of `to_label`, but not of `json_to_mask`, nor of `image_to_mask`."""
    rest = [word for word in name_words if word not in ("images", "photos", "new") and not word.isdecimal()]
    return len(rest) > 1 and rest[0] in LACKING_WORDS and rest[1] in MASK_WORDS


@dataclass(frozen=True)
class Mark:
    """The role that a name states.

    Args:
        role: One of the values of `ROLES`.
        is_plain: Whether the name says nothing else. `test_images` is plain, and `test_tube_rack` is not.
    """

    role: str
    is_plain: bool


@lru_cache(maxsize=4096)
def mark_of(name: str) -> Mark | None:
    """The role that a name states, or None. A mixture such as `train_val` states none.

    Args:
        name: The name of one folder, or the stem of a list file.
    """
    name_words = words(name)
    roles = [role for word, role in ROLES.items() if word in name_words]
    if not roles:
        return None
    if "train" in roles and set(roles) != {"train"}:
        return None

    role = roles[0]
    is_plain = all(word in ROLES or _is_neutral(word) for word in name_words)
    # The rarer roles are everyday words too, as in `leaf_development`, so they count only in a plain name.
    if not is_plain and role not in ("train", "val", "test"):
        return None
    return Mark(role, is_plain)


def _is_neutral(word: str) -> bool:
    return word in NEUTRAL_WORDS or word.isdecimal() or len(word) == 1


def split_for(role: str, present: Collection[str]) -> str | None:
    """The split that a role means: `train`, `val`, `test`, or None if it holds nothing out.

    Args:
        role: One of the values of `ROLES`.
        present: All of the roles in the dataset.
    """
    has_val = "val" in present or "dev" in present
    if role == "dev":
        # With no training set beside it, the development set is what is trained on.
        return "val" if "train" in present else None
    if role == "eval":
        return "test" if has_val else "val"
    if role == "holdout":
        lacks_only_val = "test" in present and not has_val and "eval" not in present
        return "val" if lacks_only_val else "test"
    return role


class FolderSplits:
    """The split of each folder of a dataset, judged beside the other folders.

    Args:
        folders: Every folder, as a relative POSIX path.
        shared_depth: How many leading folder names all of the images share.
    """

    def __init__(self, folders: Iterable[str], shared_depth: int) -> None:
        self._shared_depth = shared_depth
        # For each folder, the marks of its descendants.
        self._marks_below: dict[FolderParts, set[Mark]] = defaultdict(set)
        # For each folder, the role of each child with a plain name.
        self._plain_children: dict[FolderParts, dict[str, str]] = defaultdict(dict)

        folders = set(folders)
        for folder in folders:
            self._record_marks(tuple(folder.split("/")))
        self._roles = {folder: self._find_role(folder) for folder in folders}
        self._present_roles = {role for role in self._roles.values() if role}

    def role_of(self, folder: str) -> str | None:
        """The role that a folder's path states, or None.

        Args:
            folder: A relative POSIX path, which need not be one of the dataset's folders.
        """
        if folder in self._roles:
            return self._roles[folder]
        return self._find_role(folder)

    def split_of(self, folder: str) -> str | None:
        """A folder's split: `train`, `val`, `test` or None.

        Args:
            folder: A relative POSIX path, which need not be one of the dataset's folders.
        """
        role = self.role_of(folder)
        return split_for(role, self._present_roles) if role else None

    def _record_marks(self, parts: FolderParts) -> None:
        for depth, name in enumerate(parts):
            mark = mark_of(name)
            if mark is None:
                continue
            if mark.is_plain:
                self._plain_children[parts[:depth]][name] = mark.role
            for ancestor_depth in range(1, depth + 1):
                self._marks_below[parts[:ancestor_depth]].add(mark)

    def _find_role(self, folder: str) -> str | None:
        """A plain name outranks a longer one, then a held-out name outranks training, and then the outermost wins."""
        parts = tuple(folder.split("/"))
        marks = []
        taken_roles: set[str] = set()
        for depth, name in enumerate(parts):
            parent = parts[:depth]
            mark = mark_of(name)
            if mark is None or mark.role in taken_roles or self._is_wrapper((*parent, name), mark):
                continue
            marks.append(mark)
            if mark.is_plain:
                taken_roles |= self._roles_beside(parent, mark)
        if not marks:
            return None
        strongest = max(marks, key=lambda mark: (mark.is_plain, mark.role != "train"))
        return strongest.role

    def _roles_beside(self, parent: FolderParts, mark: Mark) -> set[str]:
        """The roles in and below a split's sibling splits. Within the split they are classes, as in `train/valid`."""
        roles = set()
        for sibling, role in self._plain_children.get(parent, {}).items():
            if role != mark.role:
                roles.add(role)
                marks_below = self._marks_below.get((*parent, sibling), set())
                roles.update(inner.role for inner in marks_below)
        return roles

    def _is_wrapper(self, parts: FolderParts, mark: Mark) -> bool:
        """Whether the folder holds the splits instead of being one, as in `training_data/train`."""
        holds_every_image = len(parts) <= self._shared_depth
        if holds_every_image and not mark.is_plain:
            return True

        marks_below = self._marks_below.get(parts, set())
        roles_below = {inner.role for inner in marks_below}
        plain_roles_below = {inner.role for inner in marks_below if inner.is_plain}
        is_named_like_a_split = mark.is_plain and (mark.role != "train" or parts[-1] == "train")
        if is_named_like_a_split:
            # Inside a real split, a lone `train` is a class or a place.
            return "train" in plain_roles_below and len(plain_roles_below) > 1
        return "train" in plain_roles_below or ("train" in roles_below and len(roles_below) > 1)


def label_folders_around(path: Path) -> list[Path]:
    """The folders named for labels that a path is, as `data/masks` is, or lies directly in, as `data/masks/val` does.

    Args:
        path: An absolute path, which need not exist.
    """
    return [folder for folder in (path, path.parent) if MASK_WORDS.intersection(words(folder.name))]
