"""`Unet` and `DeepLabV3Plus` of segmentation_models.pytorch, built by that library."""

import warnings
from typing import Any, Literal

from torch import Tensor
from torch.nn import functional

from intarsia.errors import IntarsiaError
from intarsia.models.backbones import architecture_of
from intarsia.models.base import Classifier
from intarsia.models.imported.base import ImportedNetwork, use_our_pooling
from intarsia.models.layers import crop, resize
from intarsia.models.options import Rates, Width


def import_smp() -> Any:
    """The library, which is an optional dependency."""
    try:
        import segmentation_models_pytorch
    except ImportError:
        raise IntarsiaError(
            "This model is built by segmentation_models.pytorch, which is not installed. "
            "Install it with `pip install segmentation-models-pytorch`."
        ) from None
    return segmentation_models_pytorch


class SmpNetwork(ImportedNetwork):
    """An smp model, without any classification head. Its encoder is the `backbone`."""

    has_unused_weights = True  # several encoders keep the last layers of their ImageNet classifier

    def build(self, architecture: str, backbone: str, classes: int, **arguments: Any) -> None:
        """Have the library build the layers. A subclass calls this first.

        Args:
            architecture: The name of smp's class.
            backbone: smp's name for the encoder.
            classes: The number of classes.
            **arguments: Further arguments of smp's class.
        """
        create = getattr(import_smp(), architecture)
        try:
            with warnings.catch_warnings(action="ignore"):  # it calls some encoders' names deprecated
                model = create(backbone, encoder_weights=None, in_channels=self.channels, **arguments)
        except (KeyError, ValueError, RuntimeError, TypeError, AssertionError) as error:
            reason = str(error).partition(", supported encoders")[0].strip("\"'")
            raise IntarsiaError(f"smp cannot build this {architecture} on the encoder '{backbone}': {reason}") from None
        self.backbone_name = architecture_of(backbone)
        self.output_stride = model.encoder.output_stride
        self.backbone = model.encoder
        self.decoder = model.decoder
        last = model.segmentation_head[0]
        self.classifier = Classifier(last.in_channels, classes, last.kernel_size[0])


class SmpUnet(SmpNetwork):
    """`smp.Unet`.

    Args:
        classes: The number of classes.
        channels: The number of channels in the input images.
        pretrained: Unused.
        backbone: smp's `encoder_name`.
        widths: Its `decoder_channels`, whose number is its `encoder_depth`.
        batch_norm: Whether the decoder has BatchNorm.
        attention: Whether the decoder has scSE attention.
        interpolation: Its `decoder_interpolation`.
    """

    def __init__(
        self,
        classes: int,
        channels: int,
        pretrained: bool,
        *,
        backbone: str = "resnet34",
        widths: tuple[Width, ...] = (256, 128, 64, 32, 16),
        batch_norm: bool = True,
        attention: bool = False,
        interpolation: Literal["nearest", "nearest-exact", "bilinear", "bicubic"] = "nearest",
    ) -> None:
        super().__init__(classes, channels, pretrained)
        self.build(
            "Unet",
            backbone,
            classes,
            encoder_depth=len(widths),
            decoder_channels=widths,
            decoder_use_norm="batchnorm" if batch_norm else False,
            decoder_attention_type="scse" if attention else None,
            decoder_interpolation=interpolation,
        )

    def logits(self, images: Tensor) -> list[Tensor]:
        """See `Network.logits`."""
        return [self.classifier(self.decoder(self.backbone(images)))]


class SmpDeepLabV3Plus(SmpNetwork):
    """`smp.DeepLabV3Plus`. In evaluation, the images' sides must be multiples of the output stride.

    Args:
        classes: The number of classes.
        channels: The number of channels in the input images.
        pretrained: Unused.
        backbone: smp's `encoder_name`.
        output_stride: Its `encoder_output_stride`.
        width: Its `decoder_channels`.
        rates: Its `decoder_atrous_rates`.
        separable: Its `decoder_aspp_separable`.
    """

    def __init__(
        self,
        classes: int,
        channels: int,
        pretrained: bool,
        *,
        backbone: str = "resnet34",
        output_stride: Literal[8, 16] = 16,
        width: Width = 256,
        rates: Rates = (12, 24, 36),
        separable: bool = True,
    ) -> None:
        super().__init__(classes, channels, pretrained)
        self.build(
            "DeepLabV3Plus",
            backbone,
            classes,
            encoder_output_stride=output_stride,
            decoder_channels=width,
            decoder_atrous_rates=rates,
            decoder_aspp_separable=separable,
        )
        use_our_pooling(self.decoder.aspp[0])

    def logits(self, images: Tensor) -> list[Tensor]:
        """See `Network.logits`."""
        if not self.training:
            return [self._logits(images)]
        height, width = images.shape[-2:]  # a crop may have any size
        padded = functional.pad(images, (0, -width % self.output_stride, 0, -height % self.output_stride))
        return [crop(self._logits(padded), like=images)]

    def _logits(self, images: Tensor) -> Tensor:
        logits = self.classifier(self.decoder(self.backbone(images)))
        return resize(logits, like=images, align_corners=True)
