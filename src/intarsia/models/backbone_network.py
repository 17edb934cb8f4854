"""The base class of the networks that are built on a timm backbone."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from intarsia.errors import IntarsiaError
from intarsia.models.backbones import UNDILATED_STRIDE, architecture_of, load_backbone, skip_strides
from intarsia.models.base import IMAGENET_MEAN, IMAGENET_STD, Network
from intarsia.models.layers import resize, to_nchw
from intarsia.models.pruning import narrow_blocks, prune_blocks
from intarsia.models.windows import in_windows

PROBE_SHAPE = (96, 160)  # odd multiples of 32, which no fixed size and no attention window fits by chance
RESNET_MULTI_GRID = (1, 2, 4)


class BackboneNetwork(Network):
    """A network that takes the features of several of a timm backbone's stages.

    Attributes:
        feature_strides: The stride of each of the `features`.
        deeper_stages: The stages that go beyond the last of those strides, in a backbone that cannot be dilated. They
            are upsampled, and join the deepest features.
        window: The one height and width that the backbone takes, or None if it takes any.
    """

    window: tuple[int, int] | None = None

    def attach_backbone(
        self, name: str, *, pretrained: bool, output_stride: int | None, multi_grid: Sequence[int] | None = ()
    ) -> list[int]:
        """Build `self.backbone`. A subclass calls this first, and sizes its head from the result.

        Args:
            name: A timm name, with or without the tag of its weights.
            pretrained: Download its weights.
            output_stride: The stride of its last features, which come after those at the `skip_strides`. None takes
                the backbone as it is, with features at every stride that it has.
            multi_grid: What to multiply the dilation by, in each block of a ResNet's last stage. None is (1, 2, 4) on
                a ResNet, and leaves other backbones as they are.

        Returns:
            The width of each of the `features`.
        """
        self.backbone = load_backbone(name, channels=self.channels, pretrained=pretrained, output_stride=output_stride)
        self.backbone_name = architecture_of(name)
        self.is_pretrained = pretrained
        metadata = self.backbone.pretrained_cfg
        self.normalisation = (metadata.get("mean", IMAGENET_MEAN), metadata.get("std", IMAGENET_STD))

        stage_strides = self.backbone.feature_info.reduction()
        stage_widths = self.backbone.feature_info.channels()
        self.output_stride = stage_strides[-1]
        *skips, deepest = [*skip_strides(output_stride), output_stride] if output_stride else sorted(set(stage_strides))
        self.feature_strides = [*skips, deepest]
        self.stage_indices = [stage_strides.index(stride) for stride in skips]
        self.stage_indices.append(max(index for index, stride in enumerate(stage_strides) if stride == deepest))
        self.deeper_stages = [index for index, stride in enumerate(stage_strides) if stride > deepest]
        widths = [stage_widths[index] for index in self.stage_indices]
        widths[-1] += sum(stage_widths[index] for index in self.deeper_stages)
        self._allow_any_size(widths)

        if multi_grid is None:
            multi_grid = RESNET_MULTI_GRID if self._is_resnet() else ()
        self.multi_grid = multi_grid
        if multi_grid:
            stage = self.last_resnet_stage(option="multi_grid", turned_off="multi_grid=[]")
            dilate(stage, UNDILATED_STRIDE // self.output_stride, multi_grid)
        return widths

    def features(self, images: Tensor) -> list[Tensor]:
        """Run the backbone.

        Args:
            images: Normalised images, (N, channels, H, W).

        Returns:
            Its features from the finest to the deepest, each (N, C, h, w).
        """
        stages = in_windows(self._stages, images, self.window) if self.window else self._stages(images)
        features = [stages[index] for index in self.stage_indices]
        if self.deeper_stages:
            upsampled = [resize(stages[index], like=features[-1]) for index in self.deeper_stages]
            features[-1] = torch.cat([features[-1], *upsampled], dim=1)
        return features

    def backbone_layers(self, up_to_stride: int | None = None) -> list[nn.Module]:
        """The whole backbone, or those of its early layers that have parameters.

        Args:
            up_to_stride: Take only the layers up to the end of the first stage that has this stride.
        """
        if up_to_stride is None:
            return [self.backbone]
        stages = [info["module"] for info in self.backbone.feature_info.info if info["reduction"] == up_to_stride]
        if not stages:
            return []

        # A stage may end inside a block, so look for its last layer, and take everything that comes before that.
        layers = list(self.backbone.named_modules())
        end = 0
        for index, (name, _) in enumerate(layers):
            if _is_inside(name, stages[0]):
                end = index + 1
        return [layer for _, layer in layers[:end] if list(layer.parameters(recurse=False))]

    def last_resnet_stage(self, *, option: str, turned_off: str) -> nn.Sequential:
        """The backbone's last stage, for an option that works only on a ResNet.

        Args:
            option: The option to name in the error if the backbone is no ResNet.
            turned_off: The setting that turns that option off, for the same error.
        """
        if not self._is_resnet():
            raise IntarsiaError(f"The option {option} needs a ResNet backbone. Choose one, or set {turned_off}.")
        return self.backbone.layer4

    def drop_widening_stage(self) -> int:
        """Remove the last stage of a MobileNet or an EfficientNet, which only adds channels.

        Returns:
            The width of the deepest features without it.
        """
        stages: Any = getattr(self.backbone, "blocks", ())
        last_layers = stages[-1].modules() if stages else ()
        convolutions = [layer for layer in last_layers if isinstance(layer, nn.Conv2d)]
        downsamples = any(max(convolution.stride) > 1 for convolution in convolutions)
        if not convolutions or downsamples:
            raise IntarsiaError("The option trim needs a MobileNet or an EfficientNet. Choose one, or set trim=false.")
        stages[-1] = nn.Identity()
        return convolutions[0].in_channels

    def prune_backbone(self, share: float, images: Tensor | None = None) -> None:
        """Leave out some of the hidden channels of a MobileNet's blocks.

        Args:
            share: The share of them to leave out.
            images: Normalised images, (N, channels, H, W), by which to choose. Pretrained weights need them.
        """
        if images is not None:
            prune_blocks(self.backbone, share, images)
        elif self.is_pretrained:
            raise IntarsiaError("Pretrained weights are pruned to suit some images. Use `train`, or set prune=0.")
        else:
            narrow_blocks(self.backbone, share)
        self.pruned_share = share

    def _is_resnet(self) -> bool:
        return hasattr(self.backbone, "layer4") and not self.deeper_stages

    def _stages(self, images: Tensor) -> list[Tensor]:
        """The output of each of the backbone's stages, (N, C, h, w)."""
        stages = self.backbone(images)
        if getattr(self.backbone, "output_fmt", "NCHW") == "NHWC":
            return [to_nchw(stage) for stage in stages]
        return stages

    def _allow_any_size(self, widths: list[int]) -> None:
        """Run the backbone to see whether it needs a `window`, since timm's records do not say that reliably."""
        own_size = tuple(self.backbone.pretrained_cfg["input_size"][1:])
        if not self._gives(widths, PROBE_SHAPE):
            self.window = own_size
            if not self._gives(widths, own_size):
                raise IntarsiaError(
                    f"The backbone '{self.backbone_name}' does not give the features that timm declares for it. "
                    "Choose another, such as resnet50 or pvt_v2_b0."
                )

    def _gives(self, widths: list[int], shape: tuple[int, ...]) -> bool:
        """Whether an image of this size gives features of these widths."""
        self.backbone.eval()
        try:
            with torch.no_grad():
                features = self.features(torch.zeros(1, self.channels, *shape))
        except Exception:  # timm's families refuse in different ways
            return False
        finally:
            self.backbone.train()
        return [feature.shape[1] for feature in features] == widths


def dilate(stage: nn.Sequential, rate: int, multi_grid: Sequence[int]) -> None:
    """Set the dilation of the 3×3 convolutions in a ResNet stage.

    Args:
        stage: The blocks to change.
        rate: The dilation of the stage as a whole.
        multi_grid: What to multiply `rate` by in each block. Any further blocks take the last of these.
    """
    multipliers = multi_grid or (1,)
    for index, block in enumerate(stage):
        multiplier = multipliers[index] if index < len(multipliers) else multipliers[-1]
        dilation = rate * multiplier
        for layer in block.modules():
            if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3):
                layer.dilation = (dilation, dilation)
                layer.padding = (dilation, dilation)


def _is_inside(layer_name: str, stage_name: str) -> bool:
    """Whether a layer is a stage, or part of it. timm flattens some families' module paths with underscores."""
    layer_path = layer_name.replace("_", ".").split(".")
    stage_path = stage_name.replace("_", ".").split(".")
    return layer_path[: len(stage_path)] == stage_path
