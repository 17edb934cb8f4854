"""DeepLabV3+: ASPP, and a decoder that brings back the backbone's fine features.

Liang-Chieh Chen, Yukun Zhu, George Papandreou, Florian Schroff and Hartwig Adam, "Encoder-Decoder with Atrous
Separable Convolution for Semantic Image Segmentation", ECCV 2018. https://arxiv.org/abs/1802.02611
"""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor, nn

from intarsia.models.backbone_network import BackboneNetwork
from intarsia.models.base import Classifier
from intarsia.models.decoders import Decoder, LightDecoder
from intarsia.models.layers import ASPP, conv_block
from intarsia.models.options import OutputStride, Rates, Share, Width


class EncoderDecoder(BackboneNetwork):
    """What the forms of DeepLabV3+ share: a backbone, a context module, a decoder, and logits at 1/4."""

    stride = 4

    def attach_head(
        self,
        context: nn.Module,
        decoder: Decoder | LightDecoder,
        *,
        classes: int,
        context_width: int,
        feature_widths: Sequence[int],
        deep_supervision: bool,
    ) -> None:
        """Add all that follows the backbone.

        Args:
            context: The module that reads the backbone's deepest features, such as ASPP.
            decoder: The module that brings its output up to 1/4.
            classes: The number of classes.
            context_width: The width of the context module's output.
            feature_widths: The widths of the backbone's features, from the finest to the deepest.
            deep_supervision: Add auxiliary classifiers on the context and on the 1/8 features.
        """
        self.context = context
        self.decoder = decoder
        self.classifier = Classifier(decoder.out_channels, classes)
        self.auxiliary = nn.ModuleList()
        if deep_supervision:
            self.auxiliary.append(Classifier(context_width, classes))
            self.auxiliary.append(Classifier(feature_widths[1], classes))

    def logits(self, images: Tensor) -> list[Tensor]:
        """See `Network.logits`."""
        *skips, deepest = self.features(images)
        context = self.context(deepest)  # (N, width, H / output_stride, W / output_stride)
        decoded = self.decoder(skips, context)  # 1/4
        logits = [self.classifier(decoded)]
        if self.training and self.auxiliary:
            context_classifier, middle_classifier = self.auxiliary
            logits.append(context_classifier(context))
            logits.append(middle_classifier(skips[1]))  # 1/8
        return logits


class DeepLabV3Plus(EncoderDecoder):
    """DeepLabV3+, with a choice of four heads.

    Args:
        classes: The number of classes.
        channels: The number of channels in the input images.
        pretrained: Download the backbone's weights.
        backbone: The timm name of a network that has stages at several strides.
        head: What follows the backbone.
            `dense` is ASPP and the decoder with ordinary convolutions.
            `separable` is the same with depthwise separable ones.
            `compact` has segmentation_models.pytorch's layers: `separable`, with one of the decoder's two 3×3
            convolutions moved before the upsampling.
            `light` is our own: a narrow separable ASPP, and a `LightDecoder`.
        output_stride: The stride of the backbone's last features. None is 32 for the light head, and otherwise 16.
        multi_grid: What to multiply the dilation by, in each block of a ResNet's last stage.
        rates: The dilations of ASPP at output stride 16.
        width: The number of channels in ASPP. None is 128 for the light head, and otherwise 256.
        deep_supervision: Add auxiliary classifiers on the context and on the 1/8 features, in training only.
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
        head: Literal["light", "compact", "separable", "dense"] = "light",
        output_stride: OutputStride | None = None,
        multi_grid: Rates = (),
        rates: Rates = (6, 12, 18),
        width: Width | None = None,
        deep_supervision: bool = False,
        trim: bool = False,
        prune: Share = 0,
    ) -> None:
        super().__init__(classes, channels, pretrained)
        if output_stride is None:
            output_stride = 32 if head == "light" else 16
        if width is None:
            width = 128 if head == "light" else 256

        feature_widths = self.attach_backbone(
            backbone, pretrained=pretrained, output_stride=output_stride, multi_grid=multi_grid
        )
        if trim:
            feature_widths[-1] = self.drop_widening_stage()
        if prune:
            self.prune_backbone(prune)
        deepest_width = feature_widths[-1]

        context: nn.Module
        decoder: Decoder | LightDecoder
        if head == "light":
            context = nn.Sequential(
                conv_block(deepest_width, width),
                ASPP(width, width, rates, output_stride, separable=True),
            )
            decoder = LightDecoder(feature_widths, width)
        elif head == "compact":
            context = nn.Sequential(
                ASPP(deepest_width, width, rates, output_stride, separable=True),
                nn.Dropout(0.5),
                conv_block(width, width, 3, separable=True),
            )
            decoder = Decoder(feature_widths, width, output_stride, separable=True, fuses_twice=False)
        else:
            separable = head == "separable"
            context = ASPP(deepest_width, width, rates, output_stride, separable=separable)
            decoder = Decoder(feature_widths, width, output_stride, separable=separable)

        self.attach_head(
            context,
            decoder,
            classes=classes,
            context_width=width,
            feature_widths=feature_widths,
            deep_supervision=deep_supervision,
        )
