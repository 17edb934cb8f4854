"""PyTorch weights in files: checkpoints with a checksum, and the network inside a checkpoint or an ONNX file."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from intarsia.errors import FileError
from intarsia.models import create_model
from intarsia.models.base import Network, NormalisedNetwork
from intarsia.models.own_module import OwnModule
from intarsia.storage.card import CARD_KEY, OWN_MODULE, Card, InvalidCardError
from intarsia.storage.onnx_file import is_checkpoint, read_onnx

WEIGHTS = "weights"  # the group that holds the model


class DamagedCheckpointError(FileError):
    """A file is damaged, or is not an intarsia checkpoint. An unknown format version does not count as damage."""


@dataclass
class Checkpoint:
    """The content of a safetensors file, in which each tensor is named `<group>/<name>`.

    Args:
        card: The model's description.
        groups: State dicts by name. `WEIGHTS` is the model's, and training keeps its own state in others.
        progress: How far training had come, as JSON. It is empty in a checkpoint that holds only weights.
    """

    card: Card
    groups: dict[str, dict[str, Tensor]]
    progress: str = ""

    def to_bytes(self) -> bytes:
        """The file's content, with a checksum."""
        tensors = {}
        for group, state in self.groups.items():
            for name, tensor in state.items():
                # safetensors takes only contiguous tensors that share no memory.
                tensors[f"{group}/{name}"] = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        metadata = {CARD_KEY: self.card.to_json(), "progress": self.progress}
        metadata["crc32"] = _checksum(tensors, metadata)
        return safetensors.torch.save(tensors, metadata)

    @classmethod
    def read(cls, path: Path) -> Checkpoint:
        """Read a checkpoint, and verify its checksum.

        Args:
            path: The safetensors file.

        Raises:
            DamagedCheckpointError: The file is damaged, or is not one of ours.
            FileError: Its format version is unknown to this release.
        """
        try:
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                card = Card.from_json(metadata.get(CARD_KEY), path)
                keys = file.keys()
                tensors = {key: file.get_tensor(key).clone() for key in keys}  # a clone lets go of the mapped file
        except InvalidCardError as error:
            raise DamagedCheckpointError(path, error.cause) from None
        except (safetensors.SafetensorError, OSError) as error:
            raise DamagedCheckpointError(path, f"is damaged ({error}).") from None
        if metadata.get("crc32") != _checksum(tensors, metadata):
            raise DamagedCheckpointError(path, "is damaged (its checksum is wrong).")

        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = tensor
        return cls(card, groups, metadata["progress"])


def _checksum(tensors: dict[str, Tensor], metadata: dict[str, str]) -> str:
    """A CRC-32 of the card, the progress, and each tensor's name and bytes."""
    text = metadata[CARD_KEY] + metadata.get("progress", "")
    checksum = zlib.crc32(text.encode())
    for name in sorted(tensors):
        raw_bytes = tensors[name].reshape(-1).view(torch.uint8).numpy()
        checksum = zlib.crc32(name.encode(), checksum)
        checksum = zlib.crc32(raw_bytes.data, checksum)
    return str(checksum)


def blank_network(card: Card) -> NormalisedNetwork:
    """Build the network that a card describes, with random weights.

    Args:
        card: The model's description.
    """
    network: Network
    if card.model == OWN_MODULE:
        network = OwnModule.blank(card.options, card.preprocessing.bands)
    else:
        network = create_model(card.model, card.outputs, channels=card.preprocessing.bands, **card.options)
    return NormalisedNetwork(network, card.preprocessing.mean, card.preprocessing.std)


def read_weights(file: Path) -> tuple[Card, dict[str, Tensor]]:
    """A stored model's card and its state dict. An ONNX file lacks the tensors that prediction does not use.

    Args:
        file: A checkpoint, or an ONNX file that is not quantised. Ours keep each weight under its PyTorch name.
    """
    if is_checkpoint(file):
        checkpoint = Checkpoint.read(file)
        return checkpoint.card, checkpoint.groups[WEIGHTS]
    import onnx

    card, content = read_onnx(file)
    if card.precision != "fp32":
        cause = f"is an {card.precision} model, which has no float weights. Give the run that it came from."
        raise FileError(file, cause)
    initializers = onnx.load_from_string(content).graph.initializer
    return card, {each.name: torch.tensor(onnx.numpy_helper.to_array(each)) for each in initializers}


def read_network(file: Path) -> tuple[Card, NormalisedNetwork]:
    """Load a stored model into PyTorch.

    Args:
        file: A checkpoint, or an ONNX file that is not quantised.

    Returns:
        Its card, and its network in evaluation mode.
    """
    if is_checkpoint(file):
        return _network_from_checkpoint(file)
    return _network_from_onnx(file)


def _network_from_checkpoint(file: Path) -> tuple[Card, NormalisedNetwork]:
    checkpoint = Checkpoint.read(file)
    network = blank_network(checkpoint.card)
    network.load_state_dict(checkpoint.groups[WEIGHTS])
    return checkpoint.card, network.eval()


def _network_from_onnx(file: Path) -> tuple[Card, NormalisedNetwork]:
    card, stored = read_weights(file)
    network = blank_network(card)
    for name, tensor in network.state_dict().items():
        if name in stored:
            tensor.copy_(stored[name])
        elif not _serves_only_training(name) and not network.network.has_unused_weights:
            raise FileError(file, f"lacks the tensor {name}. Give the run that it came from.")
    return card, network.eval()


def _serves_only_training(tensor_name: str) -> bool:
    return tensor_name.endswith("num_batches_tracked") or ".auxiliary." in tensor_name
