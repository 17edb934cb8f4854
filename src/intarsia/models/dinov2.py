"""A vision transformer that was pretrained without labels, under a small decoder of our own.

Maxime Oquab, Timothée Darcet, Théo Moutakanni and others, "DINOv2: Learning Robust Visual Features without
Supervision", TMLR 2024. https://arxiv.org/abs/2304.07193
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from intarsia.models.backbones import architecture_of, load_timm, load_transformer
from intarsia.models.base import IMAGENET_MEAN, IMAGENET_STD, Classifier, EncodingNetwork
from intarsia.models.decoders import LightDecoder
from intarsia.models.layers import conv_block, resize, to_nchw
from intarsia.models.options import Width

SIZES = {
    "small": "vit_small_patch14_dinov2.lvd142m",
    "base": "vit_base_patch14_dinov2.lvd142m",
    "large": "vit_large_patch14_dinov2.lvd142m",
}
DEPTHS_READ = (0.75, 1)  # the blocks whose outputs are joined, as shares of the transformer's depth
DETAIL_BACKBONE = "mobilenetv2_100"
DETAIL_STAGES = 3  # down to 1/8
CHANNEL_DROPOUT = 0.3


class Dinov2(EncodingNetwork):
    """The transformer tells what each patch shows, and the first stages of a MobileNet tell where its edges are.

    Args:
        classes: The number of classes.
        channels: The number of channels in the input images.
        pretrained: Download the weights of both backbones.
        backbone: `small`, `base` or `large`, or the timm name of any plain vision transformer.
        width: The number of channels in which the decoder starts.
    """

    stride = 4
    output_stride = 16
    tile = 768  # attention compares every patch with every other

    def __init__(
        self, classes: int, channels: int, pretrained: bool, *, backbone: str = "small", width: Width = 128
    ) -> None:
        super().__init__(classes, channels, pretrained)
        name = SIZES.get(backbone, backbone)
        self.backbone = load_transformer(name, channels=channels, pretrained=pretrained)
        self.backbone_name = architecture_of(backbone)
        self.is_pretrained = pretrained
        metadata = self.backbone.pretrained_cfg
        self.normalisation = (metadata.get("mean", IMAGENET_MEAN), metadata.get("std", IMAGENET_STD))
        depth = len(self.backbone.blocks)
        self.blocks_read = sorted({math.ceil(share * depth) - 1 for share in DEPTHS_READ})

        self.detail = load_timm(
            DETAIL_BACKBONE, pretrained=pretrained, features_only=True, in_chans=channels, out_indices=(1, 2)
        )
        self.detail.blocks = self.detail.blocks[:DETAIL_STAGES]
        fine_width, middle_width = self.detail.feature_info.channels()

        patch_width = len(self.blocks_read) * self.backbone.embed_dim
        self.context = nn.Sequential(
            nn.Dropout2d(CHANNEL_DROPOUT),
            conv_block(patch_width, width),
            conv_block(width, width, 3, separable=True),
        )
        self.patch_classifier = Classifier(width, classes)
        self.decoder = LightDecoder([fine_width + channels, middle_width, width], width)
        self.classifier = Classifier(self.decoder.out_channels, classes)

    def encode(self, images: Tensor) -> list[Tensor]:
        """See `EncodingNetwork.encode`. The features are at 1/4, 1/8 and 1/16."""
        fine, middle = self.detail(images)
        # Both backbones know only three colours, so the decoder gets each band for itself too.
        bands = functional.avg_pool2d(images, self.stride, ceil_mode=True)
        return [torch.cat([fine, bands], dim=1), middle, self._patch_features(images)]

    def decode(self, features: Sequence[Tensor]) -> list[Tensor]:
        """See `EncodingNetwork.decode`."""
        *skips, patches = features
        context = self.context(patches)
        coarse_logits = self.patch_classifier(context)
        correction = self.classifier(self.decoder(skips, context))
        logits = correction + resize(coarse_logits, like=correction)
        return [logits, coarse_logits] if self.training else [logits]

    def backbone_layers(self, up_to_stride: int | None = None) -> list[nn.Module]:
        """Both backbones. They are frozen together or not at all, so there are no early layers to choose.

        Args:
            up_to_stride: Take only the layers down to this stride.
        """
        return [self.backbone, self.detail] if up_to_stride is None else []

    def _patch_features(self, images: Tensor) -> Tensor:
        """Run the transformer. The image is resized so that each patch, whatever its size, stands for 16 pixels."""
        transformer = self.backbone
        rows, columns = ((side - 1) // self.output_stride + 1 for side in images.shape[-2:])
        patch_height, patch_width = transformer.patch_embed.patch_size
        resized = functional.interpolate(images, (rows * patch_height, columns * patch_width), mode="bilinear")
        tokens = _with_positions(transformer, transformer.patch_embed.proj(resized))

        outputs = []
        for index, block in enumerate(transformer.blocks):
            tokens = block(tokens)
            if index in self.blocks_read:
                outputs.append(transformer.norm(tokens[:, transformer.num_prefix_tokens :]))
        return to_nchw(torch.cat(outputs, dim=2).unflatten(1, (rows, columns)))


def _with_positions(transformer: Any, patches: Tensor) -> Tensor:
    """Turn (N, C, rows, columns) patches into the tokens that the first block takes.

    timm's own way to resize the position table compares sizes, which would fix them in an exported graph.
    """
    prefix_tokens = [token for token in (transformer.cls_token, transformer.reg_token) if token is not None]
    table_rows, table_columns = transformer.patch_embed.grid_size
    prefix_positions = 0 if transformer.no_embed_class else transformer.num_prefix_tokens
    table = to_nchw(transformer.pos_embed[:, prefix_positions:].unflatten(1, (table_rows, table_columns)))
    positions = functional.interpolate(table, patches.shape[-2:], mode="bicubic")
    tokens = (patches + positions).flatten(2).transpose(1, 2)
    if prefix_tokens:
        prefix = torch.cat(prefix_tokens, dim=1)
        if prefix_positions:
            prefix = prefix + transformer.pos_embed[:, :prefix_positions]
        tokens = torch.cat([prefix.expand(tokens.shape[0], -1, -1), tokens], dim=1)
    return transformer.norm_pre(tokens)
