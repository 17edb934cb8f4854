"""torchvision's DeepLabV3 models, built by torchvision."""

from typing import Literal

from torch import Tensor, nn

from intarsia.models.base import Classifier
from intarsia.models.imported.base import ImportedNetwork, use_our_pooling
from intarsia.models.layers import resize

Backbone = Literal["mobilenet_v3_large", "resnet50", "resnet101"]


class TorchvisionDeepLab(ImportedNetwork):
    """`torchvision.models.segmentation.deeplabv3_*`, without the auxiliary head.

    Args:
        classes: The number of classes.
        channels: The number of channels in the input images.
        pretrained: Unused.
        backbone: The end of torchvision's name for the model.
    """

    def __init__(self, classes: int, channels: int, pretrained: bool, *, backbone: Backbone = "resnet50") -> None:
        from torchvision.models import get_model  # here, since it is slow to import

        super().__init__(classes, channels, pretrained)
        model = get_model(f"deeplabv3_{backbone}", weights_backbone=None)
        self.backbone_name = backbone
        self.output_stride = 8 if backbone.startswith("resnet") else 16
        self.backbone = model.backbone
        *layers, last = model.classifier
        self.head = nn.Sequential(*layers)
        self.classifier = Classifier(last.in_channels, classes)
        use_our_pooling(layers[0])

        stem = next(layer for layer in self.backbone.modules() if isinstance(layer, nn.Conv2d))
        if channels != stem.in_channels:
            stem.in_channels = channels
            stem.weight = nn.Parameter(stem.weight.new_empty(stem.out_channels, channels, *stem.kernel_size))
            stem.reset_parameters()

    def logits(self, images: Tensor) -> list[Tensor]:
        """See `Network.logits`."""
        features = self.head(self.backbone(images)["out"])
        return [resize(self.classifier(features), like=images)]
