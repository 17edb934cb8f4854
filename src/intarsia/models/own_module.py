"""A user's own `nn.Module` as a `Network`.

A run stores its weights and its ONNX graph, but never its code. So only a process that has been given the module can
build it again, and everything else uses the graph.
"""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from intarsia.errors import IntarsiaError
from intarsia.models.base import Network

MAIN_KEYS = ("out", "logits")  # of torchvision's outputs, and of Hugging Face's
AUXILIARY_KEYS = ("aux", "auxiliary_logits")
BACKBONE_NAMES = ("backbone", "encoder")

_architectures: dict[str, nn.Module] = {}  # by `ModuleLayout.key`, without their weights


class MissingCodeError(IntarsiaError):
    """A model is a user's own module, and this process has not been given it."""


@dataclass(frozen=True)
class ModuleLayout:
    """What was found out about a module by running it. A card holds it as the network's options.

    Args:
        name: The module's class.
        key: Tells it from every other module, even one of the same name and shapes.
        outputs: How many logits it gives for each place. A single one is that of the second of two classes.
        stride: Input pixels for each logit, along one side.
        multiple: It takes images whose sides are multiples of this.
        size: The only height and width that it takes, if it takes no other.
        needs_contiguous: Whether it fails on tensors that are stored with their channels last.
        classifier: The name of the layer whose bias is added to the logits, if there is one.
        parameters: How many weights it has.
    """

    name: str
    key: str
    outputs: int
    stride: int
    multiple: int
    size: tuple[int, int] | None = None
    needs_contiguous: bool = False
    classifier: str | None = None
    parameters: int = 0

    @property
    def classes(self) -> int:
        """How many classes the logits tell apart."""
        return max(2, self.outputs)


class OwnModule(Network):
    """Gives a module the contract of a `Network`.

    Args:
        module: From (N, channels, H, W) images to logits. Its parameters that need no gradient stay frozen.
        layout: What it takes and gives.
        channels: The number of channels in the input images.
    """

    has_unused_weights = True

    def __init__(self, module: nn.Module, layout: ModuleLayout, channels: int) -> None:
        super().__init__(layout.classes, channels, pretrained=False)
        self.module = module
        self.layout = layout
        self.stride = layout.stride
        self.output_stride = layout.multiple
        self.fixed_parameters = frozenset(name for name, each in self.named_parameters() if not each.requires_grad)

    @classmethod
    def blank(cls, options: Mapping[str, Any], channels: int) -> Self:
        """Build the module that a card describes, with random weights.

        Args:
            options: The card's options.
            channels: The number of channels in the input images.
        """
        layout = ModuleLayout(**options)
        if layout.key not in _architectures:
            raise MissingCodeError(
                f"This model is your own {layout.name}, whose code a run does not hold. Its model.onnx predicts and "
                f"exports without it. For PyTorch, call `intarsia.load(run).load_into({layout.name}(...))`."
            )
        return cls(_with_parameters(_architectures[layout.key], _random_like), layout, channels)

    @property
    def options(self) -> dict[str, Any]:
        """What its card holds."""
        return asdict(self.layout)

    @property
    def classifier(self) -> Any:  # type: ignore[override]
        """See `Network`. Only a module whose layout names one has it."""
        return self.module.get_submodule(self.layout.classifier or "")

    def remember(self) -> None:
        """Let `blank` build this module for as long as the process lives. Its weights are not kept."""
        _architectures[self.layout.key] = _with_parameters(self.module, lambda each: torch.zeros(()).expand_as(each))

    def train(self, mode: bool = True) -> Self:
        """A layer that the user has frozen stays in evaluation mode, so that it keeps its BatchNorm statistics."""
        super().train(mode)
        fixed = {self.get_parameter(name) for name in self.fixed_parameters}
        for layer in self.module.modules():
            parameters = set(layer.parameters())
            if parameters and parameters <= fixed:
                layer.eval()
        return self

    def logits(self, images: Tensor) -> list[Tensor]:
        """See `Network.logits`."""
        layout = self.layout
        seen = functional.interpolate(images, layout.size, mode="bilinear") if layout.size else images
        outputs = logits_among(self.module(_channels_first(seen) if layout.needs_contiguous else seen))
        if not self.training:
            outputs = outputs[:1]
        if layout.size:
            grid = [side // self.stride for side in images.shape[2:]]
            outputs[0] = functional.interpolate(outputs[0], grid, mode="bilinear")
        if layout.outputs == 1:  # the softmax of 0 and x is the sigmoid of x
            outputs = [torch.cat([torch.zeros_like(logits), logits], dim=1) for logits in outputs]
        return outputs

    def backbone_layers(self, up_to_stride: int | None = None) -> list[nn.Module]:
        """See `Network.backbone_layers`. The strides of its layers are not known."""
        if up_to_stride:
            return []
        return [layer for name, layer in self.module.named_children() if name in BACKBONE_NAMES]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Every `to` ends here, so this is where a move to channels last is declined."""
        convert = (lambda tensor: _channels_first(fn(tensor))) if self.layout.needs_contiguous else fn
        return super()._apply(convert, recurse)


def logits_among(output: Any) -> list[Tensor]:
    """The main logits in what a module returned, followed by any auxiliary ones.

    Args:
        output: A tensor, a sequence that begins with one, or a dictionary with one of `MAIN_KEYS` or only one value.
    """
    parts: list[Any]
    if isinstance(output, Mapping):
        main_keys = [key for key in output if key in MAIN_KEYS or len(output) == 1]
        parts = [output.get(key) for key in (main_keys[0], *AUXILIARY_KEYS)] if main_keys else []
    else:
        parts = list(output) if isinstance(output, tuple | list) else [output]
    if not parts or not isinstance(parts[0], Tensor) or parts[0].ndim != 4 or not parts[0].is_floating_point():
        raise IntarsiaError(
            "The module must return logits of the shape (images, classes, height, width): as a tensor, as the first of "
            'a tuple, or under "out" or "logits" in a dictionary.'
        )
    main_logits, *others = parts
    maps = [other for other in others if isinstance(other, Tensor) and other.ndim == 4]
    return [main_logits, *(other for other in maps if other.shape[1] == main_logits.shape[1])]


def _channels_first(tensor: Tensor) -> Tensor:
    """`contiguous` would leave a 1×1 kernel or a grey image as it is, and a convolution would keep that layout."""
    return tensor.clone(memory_format=torch.contiguous_format)


def _with_parameters(module: nn.Module, make: Callable[[Tensor], Tensor]) -> nn.Module:
    """A copy of a module with other values for its parameters. Those that are tied stay tied."""
    replacements = {id(each): nn.Parameter(make(each), each.requires_grad) for each in module.parameters()}
    return copy.deepcopy(module, memo=replacements)


def _random_like(parameter: Tensor) -> Tensor:
    fan_in = math.prod(parameter.shape[1:])
    return torch.randn(parameter.shape) / math.sqrt(fan_in)
