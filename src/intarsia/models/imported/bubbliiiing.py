"""The DeepLabV3+ of github.com/bubbliiiing/deeplabv3-plus-pytorch."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from intarsia.models.base import Classifier
from intarsia.models.imported.base import ImportedNetwork
from intarsia.models.imported.bubbliiiing_backbones import MobileNetV2, Xception
from intarsia.models.imported.cheap_convolutions import convolve_enlarged, convolve_to_tiles, folded, from_tiles
from intarsia.models.layers import ASPP, conv_block, resize, to_nchw, to_nhwc

BACKBONES: dict[str, type[MobileNetV2 | Xception]] = {"mobilenet": MobileNetV2, "xception": Xception}
RATES = (6, 12, 18)
WIDTH = 256
SHALLOW_WIDTH = 48


class BubbliiiingDeepLab(ImportedNetwork):
    """DeepLabV3+ with dense convolutions in its head, which aligns the corners whenever it upsamples.

    Args:
        classes: The number of classes.
        channels: The number of channels in the input images.
        pretrained: Unused.
        backbone: `mobilenet` or `xception`.
        output_stride: What the original calls `downsample_factor`.
    """

    normalisation = ((0, 0, 0), (1, 1, 1))

    def __init__(
        self,
        classes: int,
        channels: int,
        pretrained: bool,
        *,
        backbone: Literal["mobilenet", "xception"] = "mobilenet",
        output_stride: Literal[8, 16] = 16,
    ) -> None:
        super().__init__(classes, channels, pretrained)
        self.backbone_name = backbone
        self.output_stride = output_stride
        self.backbone = BACKBONES[backbone](channels, output_stride)
        shallow_width, deep_width = BACKBONES[backbone].widths
        self.context = ASPP(deep_width, WIDTH, RATES, output_stride, separable=False)
        self.shortcut = conv_block(shallow_width, SHALLOW_WIDTH)
        self.fuse = conv_block(WIDTH + SHALLOW_WIDTH, WIDTH, 3).append(nn.Dropout(0.5))
        self.refine = conv_block(WIDTH, WIDTH, 3).append(nn.Dropout(0.1))
        self.classifier = Classifier(WIDTH, classes)

    def logits(self, images: Tensor) -> list[Tensor]:
        """See `Network.logits`."""
        shallow, deep = self.backbone(images)
        decode = self._decode_cheaply if torch.onnx.is_in_onnx_export() else self._decode
        logits = decode(self.context(deep), self.shortcut(shallow))
        return [resize(logits, like=images, align_corners=True)]

    def _decode(self, context: Tensor, shallow: Tensor) -> Tensor:
        enlarged = resize(context, like=shallow, align_corners=True)
        features = self.fuse(torch.cat([enlarged, shallow], dim=1))
        return self.classifier(self.refine(features))

    def _decode_cheaply(self, context: Tensor, shallow: Tensor) -> Tensor:
        """`_decode` with about a quarter of its multiplications, which are four fifths of the MobileNet model's."""
        height, width = shallow.shape[-2:]
        weight, bias = folded(self.fuse)
        from_context = convolve_enlarged(to_nhwc(context), weight[:, :WIDTH], height, width)
        from_shallow = from_tiles(convolve_to_tiles(to_nhwc(shallow), weight[:, WIDTH:]), height, width)
        features = (from_context + from_shallow + bias).relu()

        weight, bias = folded(self.refine)
        tiles = (convolve_to_tiles(features, weight) + bias).relu()
        tiles = functional.linear(tiles, self.classifier.weight.flatten(1), self.classifier.bias)
        return to_nchw(from_tiles(tiles, height, width))
