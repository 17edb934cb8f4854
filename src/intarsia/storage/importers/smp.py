"""The checkpoints of segmentation_models.pytorch's `Unet` and `DeepLabV3Plus`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from intarsia.storage.importers.base import Importer, Reading
from intarsia.storage.importers.smp_encoders import find_encoder, normalisation_of
from intarsia.storage.importers.sources import SMP_CONFIG, SMP_WEIGHTS
from intarsia.storage.importers.state_dicts import Tensors, renamed
from intarsia.utils.files import read_json

PREFIXES = {
    "classification_head.": None,
    "encoder.": "backbone.",
    "decoder.aspp.0.convs.4.1.": "decoder.aspp.0.convs.4.conv.",
    "decoder.aspp.0.convs.4.2.": "decoder.aspp.0.convs.4.norm.",
    "segmentation_head.0.": "classifier.",
}
# The arguments in a config.json that the weights do not show, and our names for them.
FROM_CONFIG = {
    "encoder_name": "backbone",
    "encoder_output_stride": "output_stride",
    "decoder_atrous_rates": "rates",
    "decoder_interpolation": "interpolation",
}
HEAD = "segmentation_head.0.weight"


def _read_unet(tensors: Tensors, stated: Mapping[str, Any], file: Path) -> Reading:
    blocks: list[Any] = []
    while (name := f"decoder.blocks.{len(blocks)}.conv1.0.weight") in tensors:
        blocks.append(tensors[name])
    options = {
        "widths": tuple(len(weight) for weight in blocks),
        "batch_norm": "decoder.blocks.0.conv1.1.running_mean" in tensors,
        "attention": any(".attention1." in name for name in tensors),
    }
    return _reading("smp-unet", tensors, options, {"interpolation": "nearest"}, stated, file)


def _read_deeplab(tensors: Tensors, stated: Mapping[str, Any], file: Path) -> Reading:
    options = {"width": tensors[HEAD].shape[1], "separable": "decoder.aspp.0.convs.1.0.0.weight" in tensors}
    assumed = {"output_stride": 16, "rates": (12, 24, 36)}
    return _reading("smp-deeplabv3plus", tensors, options, assumed, stated, file)


def _reading(
    model: str,
    tensors: Tensors,
    options: dict[str, Any],
    assumed: dict[str, Any],
    stated: Mapping[str, Any],
    file: Path,
) -> Reading:
    options = options | _configured(file)
    encoder = stated.get("backbone") or options.get("backbone")
    if encoder is None:
        encoder = find_encoder(tensors, file)
        if encoder.startswith("tu-"):  # it is the only common one that fits, but a rarer one may too
            assumed = assumed | {"backbone": encoder}
        else:
            options["backbone"] = encoder
    return Reading(
        model=model,
        options=options,
        assumed={key: value for key, value in assumed.items() if key not in options},
        tensors=renamed(tensors, PREFIXES),
        normalisation=normalisation_of(str(encoder)),
        needs_whole_strides=model != "smp-unet",
    )


def _configured(file: Path) -> dict[str, Any]:
    """The options in the config.json that `save_pretrained` wrote beside the weights, if it did."""
    path = file.with_name(SMP_CONFIG)
    config = read_json(path) if file.name == SMP_WEIGHTS and path.is_file() else None
    if not isinstance(config, dict):
        return {}
    return {ours: config[theirs] for theirs, ours in FROM_CONFIG.items() if theirs in config}


UNET = Importer("smp's Unet", (HEAD, "decoder.blocks.0.conv1.0.weight"), _read_unet)
DEEPLAB = Importer("smp's DeepLabV3Plus", (HEAD, "decoder.aspp.0.convs.4.1.weight"), _read_deeplab)
