"""DeepLabV3: a dilated backbone with ASPP, or with a cascade of further stages.

Liang-Chieh Chen, George Papandreou, Florian Schroff and Hartwig Adam, "Rethinking Atrous Convolution for Semantic
Image Segmentation", 2017. https://arxiv.org/abs/1706.05587
"""

import copy
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from intarsia.errors import IntarsiaError
from intarsia.models.backbone_network import BackboneNetwork, dilate
from intarsia.models.backbones import UNDILATED_STRIDE
from intarsia.models.base import Classifier
from intarsia.models.layers import ASPP, conv_block
from intarsia.models.options import OutputStride, Rates, Width

DEFAULT_RATES = (6, 12, 18)


class DeepLabV3(BackboneNetwork):
    """DeepLabV3. It has no decoder, so its logits are at the backbone's output stride.

    Args:
        classes: The number of classes.
        channels: The number of channels in the input images.
        pretrained: Download the backbone's weights.
        backbone: The timm name of a network that has stages at several strides.
        output_stride: The stride of the backbone's last features.
        multi_grid: What to multiply the dilation by, in each block of a ResNet's last stage. None is (1, 2, 4) on a
            ResNet, and leaves other backbones as they are.
        rates: The dilations of ASPP at output stride 16.
        width: The number of channels in the head.
        cascade: Replace ASPP with this many copies of a ResNet's last stage, at doubling dilations.
        refine: Add the 3×3 convolution that torchvision's head has before its classifier.
    """

    def __init__(
        self,
        classes: int,
        channels: int,
        pretrained: bool,
        *,
        backbone: str = "resnet50",
        output_stride: OutputStride = 16,
        multi_grid: Rates | None = None,
        rates: Rates = DEFAULT_RATES,
        width: Width = 256,
        cascade: Annotated[int, Field(ge=0, le=3)] = 0,
        refine: bool = False,
    ) -> None:
        super().__init__(classes, channels, pretrained)
        feature_widths = self.attach_backbone(
            backbone, pretrained=pretrained, output_stride=output_stride, multi_grid=multi_grid
        )
        deepest_width = feature_widths[-1]
        self.stride = output_stride

        self.context: nn.Module
        if cascade:
            if rates != DEFAULT_RATES:
                raise IntarsiaError("The cascade form has no ASPP, so it takes no rates. Set one of cascade and rates.")
            self.context = nn.Sequential(*self._cascade_stages(cascade), conv_block(deepest_width, width))
        else:
            self.context = ASPP(deepest_width, width, rates, output_stride, separable=False)
        self.refine = conv_block(width, width, 3) if refine else nn.Identity()
        self.classifier = Classifier(width, classes)

    def _cascade_stages(self, count: int) -> list[nn.Sequential]:
        """Copies of the backbone's last stage, each dilated twice as much as the one before."""
        last_stage = self.last_resnet_stage(option="cascade", turned_off="cascade=0")
        if len(last_stage) < 2:
            raise IntarsiaError("The cascade form needs a ResNet with two or more blocks a stage, such as resnet18.")
        blocks = list(last_stage)
        blocks[0] = blocks[-1]  # the first block changes the width, so the last one stands in for it

        stages = []
        rate = UNDILATED_STRIDE // self.output_stride
        for _ in range(count):
            rate *= 2
            stage = nn.Sequential(*(copy.deepcopy(block) for block in blocks))
            dilate(stage, rate, self.multi_grid)
            stages.append(stage)
        return stages

    def logits(self, images: Tensor) -> list[Tensor]:
        """See `Network.logits`."""
        deepest = self.features(images)[-1]
        context = self.context(deepest)  # (N, width, H / output_stride, W / output_stride)
        context = self.refine(context)
        return [self.classifier(context)]
