"""What an importer is, and what it finds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from intarsia.storage.card import Fitting
from intarsia.storage.importers.normalisation import IMAGENET, Normalisation
from intarsia.storage.importers.state_dicts import Tensors


@dataclass(frozen=True)
class Reading:
    """What a project's conventions say of a checkpoint.

    Args:
        model: Our name for its network.
        options: Those of the network's options that the checkpoint shows.
        assumed: Those that it cannot show, with the values that its project has by default.
        tensors: The weights, under the network's names.
        fitting: How its project resizes images, or None if they keep their size.
        normalisation: How its project normalises them.
        is_normalisation_fixed: Whether that is known to be right, and so is not guessed from the weights.
        is_fitting_fixed: Whether `fitting` is known to be right, and so needs no remark.
        needs_whole_strides: Whether the images' sides must be multiples of the output stride.
    """

    model: str
    options: dict[str, Any]
    tensors: Tensors
    assumed: dict[str, Any] = field(default_factory=dict)
    fitting: Fitting | None = None
    normalisation: Normalisation = IMAGENET
    is_normalisation_fixed: bool = False
    is_fitting_fixed: bool = False
    needs_whole_strides: bool = False


@dataclass(frozen=True)
class Importer:
    """Reads the checkpoints of one network.

    Args:
        title: What messages call the network.
        signature: Names of tensors that only this network has together.
        read: Takes the tensors without any prefix, the network options that the user stated, and the file.
    """

    title: str
    signature: tuple[str, ...]
    read: Callable[[Tensors, Mapping[str, Any], Path], Reading]

    def prefixes_in(self, tensors: Tensors) -> list[str]:
        """What the names begin with in each copy of this network, such as `state_dict.model.` or nothing.

        Args:
            tensors: All that a file holds.
        """
        first = self.signature[0]
        prefixes = [name.removesuffix(first) for name in tensors if f".{name}".endswith(f".{first}")]
        return [prefix for prefix in prefixes if all(prefix + name in tensors for name in self.signature)]
