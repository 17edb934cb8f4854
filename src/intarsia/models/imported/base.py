"""What the networks of other projects share."""

from typing import Any

from torch import nn

from intarsia.models.base import Network
from intarsia.models.layers import ImagePooling


class ImportedNetwork(Network):
    """Another project's network. It upsamples its own logits, since each project aligns them in its own way.

    Its weights come from a checkpoint, so `pretrained` downloads nothing.
    """

    stride = 1
    backbone: nn.Module

    def backbone_layers(self, up_to_stride: int | None = None) -> list[nn.Module]:
        """The whole backbone. Its early layers are not told apart.

        Args:
            up_to_stride: Take only the layers down to this stride.
        """
        return [self.backbone] if up_to_stride is None else []


def use_our_pooling(aspp: Any) -> None:
    """Replace the image pooling of a library's ASPP with ours, which is the same but can train on a batch of one.

    Args:
        aspp: The ASPP of torchvision or smp, whose last branch is a pooling, a convolution, BatchNorm and ReLU.
    """
    conv = aspp.convs[-1][1]
    aspp.convs[-1] = ImagePooling(conv.in_channels, conv.out_channels)
