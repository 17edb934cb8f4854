"""`--init`: starting from one of our models, or from a torchvision DeepLabV3 state dict."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from intarsia.card import CARD_KEY, Card
from intarsia.classes import Classes, name_key
from intarsia.errors import FileError
from intarsia.inference.onnx_file import is_checkpoint
from intarsia.models.blocks import Classifier, Network
from intarsia.runs import model_file
from intarsia.weights import read_network

FROM_TORCHVISION = (
    (r"classifier\.0\.convs\.4\.1\.", "context.branches.4.conv."),
    (r"classifier\.0\.convs\.4\.2\.", "context.branches.4.norm."),
    (r"classifier\.0\.convs\.", "context.branches."),
    (r"classifier\.0\.project\.", "context.project."),
    (r"classifier\.1\.", "refine.0."),
    (r"classifier\.2\.", "refine.1."),
    (r"classifier\.4\.", "classifier."),
)


@dataclass(frozen=True)
class Donor:
    file: Path
    model: str
    options: dict[str, Any]
    tensors: dict[str, Tensor]
    card: Card | None = None

    def give(self, network: Network, classes: Classes) -> list[str]:
        """Load what fits. Gives the names of the tensors, on either side, that were not loaded."""
        own, left_out = network.state_dict(), []
        heads = tuple(f"{name}." for name, layer in network.named_modules() if isinstance(layer, Classifier))
        for name, tensor in own.items():
            given = self.tensors.get(name)
            if given is not None and name.startswith(heads) and self.card and given.shape[1:] == tensor.shape[1:]:
                known = [name_key(label) for label in self.card.classes.names]
                new = [label for label in classes.names if name_key(label) not in known]
                for row, label in enumerate(classes.names):
                    if label not in new:
                        tensor[row] = given[known.index(name_key(label))]
                left_out += [f"{name} (for {', '.join(new)})"] if new else []
            elif given is not None and given.shape == tensor.shape:
                tensor.copy_(given)
            else:
                left_out.append(name)
        if 2 * len(left_out) > len(own) and not any(name.startswith("backbone.") for name in set(own) - set(left_out)):
            raise FileError(self.file, f"holds a {self.model} that shares little with this network. Leave out --model.")
        return [name for name in left_out + sorted(set(self.tensors) - set(own)) if "num_batches_tracked" not in name]


def read_donor(path: Path) -> Donor:
    file = model_file(path)
    if file.suffix == ".onnx" or (is_checkpoint(file) and _is_ours(file)):
        card, module = read_network(file)
        return Donor(file, card.model, card.options, module.network.state_dict(), card)
    try:
        state: Any = (
            safetensors.torch.load_file(file) if is_checkpoint(file) else torch.load(file, "cpu", weights_only=True)
        )
        state = state.get("model", state.get("state_dict", state))
        tensors = {_our_name(name.removeprefix("module.")): tensor for name, tensor in state.items()}
    except Exception:  # unpickling fails in many ways
        tensors = {}
    if not {"backbone.layer4.2.conv3.weight", "context.project.0.weight"} <= tensors.keys():
        raise FileError(file, "is neither an intarsia model nor the state dict of a torchvision DeepLabV3-ResNet.")
    backbone = "resnet101" if "backbone.layer3.22.conv1.weight" in tensors else "resnet50"
    options = {"backbone": backbone, "output_stride": 8, "multi_grid": (), "rates": (6, 12, 18), "refine": True}
    return Donor(file, "deeplabv3", options, tensors)


def _is_ours(file: Path) -> bool:
    try:
        with safetensors.safe_open(file, "pt") as opened:
            return CARD_KEY in (opened.metadata() or {})
    except safetensors.SafetensorError:
        return False


def _our_name(name: str) -> str:
    return next((re.sub(f"^{old}", new, name) for old, new in FROM_TORCHVISION if re.match(old, name)), name)
