"""U-Net: a decoder that climbs back through every stage of the backbone, and joins each one's features on the way.

Olaf Ronneberger, Philipp Fischer and Thomas Brox, "U-Net: Convolutional Networks for Biomedical Image Segmentation",
MICCAI 2015. https://arxiv.org/abs/1505.04597
"""

import torch
from torch import Tensor, nn

from intarsia.models.backbone_network import BackboneNetwork
from intarsia.models.base import Classifier
from intarsia.models.layers import conv_block, resize
from intarsia.models.options import Share, Width

WIDTH_STRIDE = 4  # the stride at which the decoder has `width` channels


class UpBlock(nn.Module):
    """One step of the decoder: it upsamples, concatenates the backbone's features, and applies two 3×3 convolutions.

    Args:
        deep_width: The width of the features from the step below.
        skip_width: The width of the backbone's features.
        width: The width of the output.
    """

    def __init__(self, deep_width: int, skip_width: int, width: int) -> None:
        super().__init__()
        self.narrow = conv_block(deep_width, width)  # before the upsampling, where it costs a quarter
        self.fuse = nn.Sequential(conv_block(width + skip_width, width, 3), conv_block(width, width, 3))

    def forward(self, deep: Tensor, skip: Tensor) -> Tensor:
        """(N, deep_width, h, w) and (N, skip_width, H, W) to (N, width, H, W)."""
        upsampled = resize(self.narrow(deep), like=skip)
        return self.fuse(torch.cat([upsampled, skip], dim=1))


class UNet(BackboneNetwork):
    """U-Net on a timm backbone. Its logits are at the stride of the backbone's first stage, which is usually 2 or 4.

    Args:
        classes: The number of classes.
        channels: The number of channels in the input images.
        pretrained: Download the backbone's weights.
        backbone: The timm name of a network that has stages at several strides.
        width: The number of channels in the decoder at 1/4. It is in proportion to the stride at the other stages.
        trim: Leave out the last stage of a MobileNet or an EfficientNet, which only adds channels.
        prune: The share of the hidden channels in a MobileNetV2's blocks to leave out.
    """

    def __init__(
        self,
        classes: int,
        channels: int,
        pretrained: bool,
        *,
        backbone: str = "mobilenetv2_100",
        width: Width = 32,
        trim: bool = False,
        prune: Share = 0,
    ) -> None:
        super().__init__(classes, channels, pretrained)
        *skip_widths, deep_width = self.attach_backbone(backbone, pretrained=pretrained, output_stride=None)
        if trim:
            deep_width = self.drop_widening_stage()
        if prune:
            self.prune_backbone(prune)
        self.stride = self.feature_strides[0]

        self.decoder = nn.ModuleList()
        for level in reversed(range(len(skip_widths))):
            block_width = max(1, width * self.feature_strides[level] // WIDTH_STRIDE)
            self.decoder.append(UpBlock(deep_width, skip_widths[level], block_width))
            deep_width = block_width
        self.classifier = Classifier(deep_width, classes)

    def logits(self, images: Tensor) -> list[Tensor]:
        """See `Network.logits`."""
        *skips, features = self.features(images)
        for block, skip in zip(self.decoder, reversed(skips), strict=True):
            features = block(features, skip)
        return [self.classifier(features)]
