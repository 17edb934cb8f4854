"""The tensors in a file that any training script saved. No code in the file is run."""

import warnings
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import safetensors.torch
import torch
from torch import Tensor

from intarsia.errors import FileError
from intarsia.storage.importers.old_format import as_archive
from intarsia.storage.importers.sources import ACCEPTED, ARCHIVE_BEGINNING

Tensors = dict[str, Tensor]
DEEPEST = 4  # dictionaries within dictionaries
COMPILED = "_orig_mod."  # what torch.compile adds to the names of a module's tensors


class _Ignored:
    """Stands in for a class or function that a pickle names, such as those of a script's arguments or metrics."""

    def __new__(cls, *arguments: Any) -> Any:
        return super().__new__(cls)

    def __setstate__(self, state: Any) -> None:
        pass


class _PlainDict:
    """Stands in for a kind of dictionary, whose items the pickle goes on to set."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


def read_tensors(file: Path) -> Tensors:
    """Every tensor in a file. The keys of nested dictionaries are joined with dots, and so become prefixes.

    Args:
        file: What `torch.save` or safetensors wrote.
    """
    foreign_names: list[str] = []
    try:
        if file.suffix == ".safetensors":
            content = safetensors.torch.load_file(file)
        else:
            with file.open("rb") as opened:
                archive = opened if opened.peek().startswith(ARCHIVE_BEGINNING) else as_archive(opened)
                foreign_names = torch.serialization.get_unsafe_globals_in_checkpoint(archive)
                archive.seek(0)
                content = _unpickle(archive, foreign_names)
        tensors = {name.replace(COMPILED, ""): tensor for name, tensor in _flattened(content)}
    except Exception:  # unpickling fails in many ways
        tensors = {}

    has_convolutions = any(tensor.ndim == 4 for tensor in tensors.values())
    if not has_convolutions and any(name.startswith("torch.nn.") for name in foreign_names):
        cause = "holds a whole pickled module, which cannot be opened without running its code."
        raise FileError(file, f"{cause} Save `model.state_dict()` in its place. {ACCEPTED}")
    if not tensors:
        raise FileError(file, f"holds no weights that can be read without running code, or is damaged. {ACCEPTED}")
    return tensors


def _unpickle(archive: BinaryIO, foreign_names: list[str]) -> Any:
    stand_ins: list[Any] = []
    for name in foreign_names:
        stand_ins.append((_PlainDict if name.lower().endswith("dict") else _Ignored, name))
    with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
        return torch.load(archive, map_location="cpu", weights_only=True)


def _flattened(content: Any, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Mapping) and depth < DEEPEST:
        for key, value in content.items():
            if isinstance(value, Tensor):
                yield f"{prefix}{key}", value.detach()
            else:
                yield from _flattened(value, f"{prefix}{key}.", depth + 1)


def shapes_of(tensors: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
    """The shape of each tensor but BatchNorm's counters, which old files lack.

    Args:
        tensors: A state dict.
    """
    return {name: tuple(tensor.shape) for name, tensor in tensors.items() if not name.endswith("num_batches_tracked")}


def renamed(tensors: Tensors, prefixes: Mapping[str, str | None]) -> Tensors:
    """The same tensors under other names.

    Args:
        tensors: A state dict.
        prefixes: The beginnings of names, and what replaces each, or None to drop the tensor. The first match counts.
    """
    result = {}
    for name, tensor in tensors.items():
        old = next((prefix for prefix in prefixes if name.startswith(prefix)), "")
        new = prefixes.get(old, "")
        if new is not None:
            result[new + name.removeprefix(old)] = tensor
    return result
