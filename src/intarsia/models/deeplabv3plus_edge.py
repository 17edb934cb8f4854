"""DeepLabV3+ with edge-gradient interpolation and a dual-branch decoder.

"A new deeplabv3+ semantic segmentation model of edge gradient interpolation with double branch structure" (in
Chinese). http://html.rhhz.net/tis/html/202111023.htm
"""

from typing import Literal

from intarsia.models.decoders import Decoder
from intarsia.models.deeplabv3plus import EncoderDecoder
from intarsia.models.interpolation import Bilinear, EdgeGradient
from intarsia.models.layers import ASPP
from intarsia.models.options import OutputStride, Rates, Width


class EdgeDeepLabV3Plus(EncoderDecoder):
    """DeepLabV3+ with two changes to its decoder, which switch on separately as in the paper's ablation.

    Args:
        classes: The number of classes.
        channels: The number of channels in the input images.
        pretrained: Download the backbone's weights.
        backbone: The timm name of a network that has stages at several strides.
        head: Whether the 3×3 convolutions after the backbone are depthwise `separable`, or ordinary (`dense`).
        output_stride: The stride of the backbone's last features.
        multi_grid: What to multiply the dilation by, in each block of a ResNet's last stage. None is (1, 2, 4) on a
            ResNet, and leaves other backbones as they are.
        rates: The dilations of ASPP at output stride 16.
        width: The number of channels in ASPP and the decoder.
        edge_interpolation: Upsample in the decoder with `EdgeGradient`, rather than bilinearly.
        dual_branch: Join the context with the 1/8 features before the 1/4 ones.
        deep_supervision: Add auxiliary classifiers on the context and on the 1/8 features, in training only.
    """

    def __init__(
        self,
        classes: int,
        channels: int,
        pretrained: bool,
        *,
        backbone: str = "resnet101",
        head: Literal["separable", "dense"] = "dense",
        output_stride: OutputStride = 16,
        multi_grid: Rates | None = None,
        rates: Rates = (8, 14, 20),
        width: Width = 256,
        edge_interpolation: bool = True,
        dual_branch: bool = True,
        deep_supervision: bool = False,
    ) -> None:
        super().__init__(classes, channels, pretrained)
        feature_widths = self.attach_backbone(
            backbone, pretrained=pretrained, output_stride=output_stride, multi_grid=multi_grid
        )
        separable = head == "separable"
        context = ASPP(feature_widths[-1], width, rates, output_stride, separable=separable)
        decoder = Decoder(
            feature_widths,
            width,
            output_stride,
            separable=separable,
            dual_branch=dual_branch,
            upsampler=EdgeGradient if edge_interpolation else Bilinear,
        )
        self.attach_head(
            context,
            decoder,
            classes=classes,
            context_width=width,
            feature_widths=feature_widths,
            deep_supervision=deep_supervision,
        )
