"""Loading timm's networks as feature extractors, and refusing those that cannot serve."""

from functools import cache
from typing import Any

import torch

from intarsia.errors import DownloadError, IntarsiaError, unknown
from intarsia.utils.console import silenced

UNDILATED_STRIDE = 32  # a backbone's output stride when none of its stages is dilated
LONGEST_WAIT = 86_400  # seconds
LONGEST_CAUSE = 200  # characters quoted from a failed download's error


def architecture_of(backbone: str) -> str:
    """A timm name without the tag of its weights: `resnet50` for `resnet50.a1_in1k`.

    Args:
        backbone: A timm name, with or without a tag.
    """
    return backbone.partition(".")[0]


def load_timm(name: str, *, pretrained: bool, **settings: Any) -> Any:
    """Call `timm.create_model`, with a clear error if its weights cannot be downloaded.

    Args:
        name: A timm name.
        pretrained: Download its weights.
        **settings: Further arguments for timm.
    """
    import timm  # imported late, because it takes longer than torch itself
    from huggingface_hub import constants

    # Mirrors of the Hub advise a timeout of many years, which overflows in the system's call.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_WAIT)
    try:
        with silenced("timm"):  # it lists the classifier's weights, which a backbone has no use for
            return timm.create_model(name, pretrained=pretrained, **settings)
    except Exception as error:
        if not pretrained:
            raise
        first_line = str(error).strip().partition("\n")[0]
        raise DownloadError(
            f"The pretrained weights of '{name}' could not be loaded: {first_line[:LONGEST_CAUSE]}\n"
            "Check the connection to huggingface.co, or pass --no-pretrained to start from random weights."
        ) from error


def load_backbone(name: str, *, channels: int, pretrained: bool, output_stride: int | None) -> Any:
    """Build a timm network that returns the features of each of its stages.

    Args:
        name: A timm name, with or without the tag of its weights.
        channels: The number of channels in the input images.
        pretrained: Download its weights.
        output_stride: The stride of its last features. Stages that would go deeper are dilated instead, if
            timm can do that. None leaves the network as it is.
    """
    _require_known(name)
    if output_stride is None or not _dilates_to(name, output_stride):
        _require_strides(name, output_stride)
        output_stride = None
    return _feature_extractor(name, output_stride, channels=channels, pretrained=pretrained)


def load_transformer(name: str, *, channels: int, pretrained: bool) -> Any:
    """Build one of timm's plain vision transformers, without a classifier.

    Args:
        name: A timm name, with or without the tag of its weights.
        channels: The number of channels in the input images.
        pretrained: Download its weights.
    """
    from timm.layers import PatchEmbed
    from timm.models import VisionTransformer

    _require_known(name)
    with torch.device("meta"):  # allocates no weights
        probe: Any = load_timm(name, pretrained=False)
    is_plain = type(probe) is VisionTransformer and type(probe.patch_embed) is PatchEmbed
    if not is_plain or probe.pos_embed is None:
        raise IntarsiaError(
            f"The backbone '{name}' is no plain vision transformer, which dinov2 needs. Choose small, base or large."
        )
    return load_timm(name, pretrained=pretrained, in_chans=channels, num_classes=0, global_pool="", fc_norm=False)


def skip_strides(output_stride: int) -> list[int]:
    """The strides at which a decoder takes features from a backbone, beside its last ones.

    Args:
        output_stride: The stride of the backbone's last features.
    """
    return [4, 8, 16] if output_stride > 16 else [4, 8]


def _feature_extractor(name: str, output_stride: int | None, *, channels: int = 3, pretrained: bool = False) -> Any:
    settings: dict[str, Any] = {}
    if name.startswith("swin"):  # they then pad to whole attention windows, and mask them as they go
        settings["strict_img_size"] = False
    if output_stride and output_stride < UNDILATED_STRIDE:  # only when needed, as some families lack the setting
        settings["output_stride"] = output_stride
    return load_timm(name, pretrained=pretrained, features_only=True, in_chans=channels, **settings)


def _require_known(name: str) -> None:
    import timm

    if not timm.is_model(name):
        raise unknown("backbone", name, timm.list_models())
    architecture = architecture_of(name)
    if name != architecture:
        tagged_names = timm.list_pretrained(f"{architecture}.*")
        if name not in tagged_names:
            raise unknown("backbone", name, tagged_names)


def _require_strides(name: str, output_stride: int | None) -> None:
    """Refuse a backbone that, left undilated, lacks some of the features that the network takes."""
    strides = _stage_strides(name, None)
    if len(set(strides)) < 2:
        raise IntarsiaError(
            f"The backbone '{name}' has no stages at several strides. Choose one such as resnet18 or pvt_v2_b0, "
            "or --model dinov2 for a plain vision transformer."
        )
    if output_stride is None:
        return
    missing = [stride for stride in (*skip_strides(output_stride), output_stride) if stride not in strides]
    if missing:
        raise IntarsiaError(
            f"The backbone '{name}' has stages at strides {', '.join(map(str, strides))}, and this network needs one "
            f"at {missing[0]}. Choose another backbone, or --model unet, which takes whichever stages there are."
        )


def _dilates_to(name: str, output_stride: int) -> bool:
    """Whether timm can end a backbone at this stride, with features at each of the `skip_strides`."""
    strides = _stage_strides(name, output_stride)
    return all(stride in strides for stride in skip_strides(output_stride)) and strides[-1] == output_stride


@cache
def _stage_strides(name: str, output_stride: int | None) -> list[int]:
    """The stride of each of a backbone's stages. There are none if timm cannot build it so."""
    try:
        with torch.device("meta"):  # allocates no weights
            return _feature_extractor(name, output_stride).feature_info.reduction()
    except Exception:  # timm's families refuse in different ways
        return []
