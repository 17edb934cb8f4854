"""The contract that every network meets, and the wrapper that is trained and exported."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from intarsia.models.layers import resize

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

Inputs = Tensor | list[Tensor]  # a batch of images, or each of their feature maps


class Network(nn.Module):
    """A segmentation network. A subclass implements `logits`, and its keyword-only parameters are its options.

    Args:
        classes: The number of classes.
        channels: The number of channels in the input images.
        pretrained: Download pretrained weights for the backbone, if the network has any.

    Attributes:
        stride: Input pixels for each logit, along one side.
        output_stride: Input pixels for each of the deepest features, along one side.
        tile: The side of the largest square that it should take at once, where its memory grows faster than the area.
        classifier: The last layer.
        backbone_name: timm's name for the architecture, where the network is built on one.
        pruned_share: The share of its backbone's hidden channels that is left out.
        is_pretrained: Whether the backbone holds trained weights.
        random_parameters: The backbone's parameters that a source checkpoint left random. They are never frozen,
            and learn at the full rate.
        has_unused_weights: Whether it may hold weights that its logits do not depend on, which an ONNX file lacks.
        fixed_parameters: The parameters that never train, because the user has frozen them.
        normalisation: The mean and standard deviation that the pretrained weights expect, for pixels from 0 to 1.
    """

    stride: int
    output_stride: int
    tile: int | None = None
    classifier: Classifier
    backbone_name: str | None = None
    pruned_share: float = 0
    is_pretrained = False
    random_parameters: frozenset[str] = frozenset()
    has_unused_weights = False
    fixed_parameters: frozenset[str] = frozenset()
    normalisation: tuple[Sequence[float], Sequence[float]] = (IMAGENET_MEAN, IMAGENET_STD)

    def __init__(self, classes: int, channels: int, pretrained: bool) -> None:
        super().__init__()
        self.channels = channels

    def logits(self, images: Tensor) -> list[Tensor]:
        """Run the network up to its last upsampling, which callers can then do more cheaply.

        Args:
            images: Normalised images, (N, channels, H, W).

        Returns:
            The logits, (N, classes, H / stride, W / stride), followed in training by those of any auxiliary
            classifiers.
        """
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        """Compute the logits at the images' own size, (N, classes, H, W).

        Args:
            images: Normalised images, (N, channels, H, W).
        """
        main_logits = self.logits(images)[0]
        return resize(main_logits, like=images)

    def backbone_layers(self, up_to_stride: int | None = None) -> list[nn.Module]:
        """The layers that pretrained weights fill. A network that always starts from scratch has none.

        Args:
            up_to_stride: Take only the layers down to this stride.
        """
        return []

    def backbone_parameters(self, up_to_stride: int | None = None) -> dict[str, nn.Parameter]:
        """The parameters of `backbone_layers` by name, without the `random_parameters`.

        Args:
            up_to_stride: Take only the layers down to this stride.
        """
        in_backbone = {parameter for layer in self.backbone_layers(up_to_stride) for parameter in layer.parameters()}
        return {
            name: parameter
            for name, parameter in self.named_parameters()
            if parameter in in_backbone and name not in self.random_parameters
        }

    def freeze_backbone(self, up_to_stride: int | None = None) -> None:
        """Stop the `backbone_parameters` from learning, and the statistics of their BatchNorm layers too.

        Args:
            up_to_stride: Freeze only the layers down to this stride.
        """
        for layer in self.backbone_layers(up_to_stride):
            layer.eval()
            layer.requires_grad_(False)
        for name in self.random_parameters:
            self.get_parameter(name).requires_grad_(True)
            layer_name = name.rpartition(".")[0]
            self.get_submodule(layer_name).training = True  # `train()` would also unfreeze the layers inside it


class EncodingNetwork(Network):
    """A network whose backbone is best left frozen. It has two halves, so that training can cache the first's output.

    Its `backbone_layers` are all that `encode` uses.
    """

    def encode(self, images: Tensor) -> list[Tensor]:
        """Run the backbone.

        Args:
            images: Normalised images, (N, channels, H, W).

        Returns:
            Feature maps from the finest to the coarsest, whose strides divide the `output_stride`. The finest ends
            with the images' own channels, averaged down to its size.
        """
        raise NotImplementedError

    def decode(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Compute what `logits` gives.

        Args:
            features: What `encode` gave, or the same window of each of its maps.
        """
        raise NotImplementedError

    def logits(self, images: Tensor) -> list[Tensor]:
        """See `Network.logits`."""
        return self.decode(self.encode(images))


class Classifier(nn.Conv2d):
    """A last layer, with one output channel for each class. Training finds such layers by this type.

    Args:
        in_channels: The width of the features that it reads.
        classes: The number of classes.
        kernel_size: The side of its kernel, which is odd.
    """

    def __init__(self, in_channels: int, classes: int, kernel_size: int = 1) -> None:
        super().__init__(in_channels, classes, kernel_size, padding=kernel_size // 2)


class NormalisedNetwork(nn.Module):
    """A network that normalises its own input. This is what is trained and exported.

    Args:
        network: The network to wrap.
        mean: The mean of each channel, in the images' own units.
        std: The standard deviation of each channel, in the same units.
    """

    pixel_mean: Tensor
    pixel_gain: Tensor

    def __init__(self, network: Network, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("pixel_mean", _per_channel(mean))
        self.register_buffer("pixel_gain", 1 / _per_channel(std))

    def forward(self, image: Inputs) -> list[Tensor]:
        """Compute the network's `logits`, at its own stride.

        Args:
            image: Raw pixel values, (N, channels, H, W), or what `encode` gave for them.
        """
        if isinstance(image, Tensor):
            return self.network.logits(self._normalise(image))
        return self._halves().decode(image)

    def encode(self, image: Tensor) -> list[Tensor]:
        """Run the first half of an `EncodingNetwork`.

        Args:
            image: Raw pixel values, (N, channels, H, W).
        """
        return self._halves().encode(self._normalise(image))

    def colours(self, image: Inputs) -> Tensor:
        """The normalised pixels, which may be smaller than the image.

        Args:
            image: What `forward` takes.
        """
        if isinstance(image, Tensor):
            return self._normalise(image)
        return image[0][:, -self.network.channels :]

    def _normalise(self, image: Tensor) -> Tensor:
        return (image - self.pixel_mean) * self.pixel_gain

    def _halves(self) -> EncodingNetwork:
        if not isinstance(self.network, EncodingNetwork):
            raise TypeError(f"{type(self.network).__name__} has no separate halves.")
        return self.network


def _per_channel(values: Sequence[float]) -> Tensor:
    return torch.tensor(values, dtype=torch.float32).view(1, -1, 1, 1)
