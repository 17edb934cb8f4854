"""The checkpoints of torchvision's DeepLabV3 models."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from intarsia.data.formats import voc
from intarsia.storage.card import Fitting
from intarsia.storage.importers.base import Importer, Reading
from intarsia.storage.importers.sources import published_url
from intarsia.storage.importers.state_dicts import Tensors, renamed

PREFIXES = {
    "aux_classifier.": None,
    "classifier.0.convs.4.1.": "head.0.convs.4.conv.",
    "classifier.0.convs.4.2.": "head.0.convs.4.norm.",
    "classifier.4.": "classifier.",
    "classifier.": "head.",
}
PUBLISHED_FITTING = Fitting("shorter", (520, 520))


def _read(tensors: Tensors, stated: Mapping[str, Any], file: Path) -> Reading:
    if "backbone.layer3.22.conv1.weight" in tensors:
        backbone = "resnet101"
    elif "backbone.conv1.weight" in tensors:
        backbone = "resnet50"
    else:
        backbone = "mobilenet_v3_large"
    # The size belongs to the published weights. torchvision has no default for a model that was trained elsewhere.
    has_published_classes = len(tensors["classifier.4.weight"]) == len(voc.NAMES)
    is_published = file.name == Path(published_url(f"deeplabv3_{backbone}")).name  # the name holds their checksum
    return Reading(
        model="torchvision-deeplabv3",
        options={"backbone": backbone},
        tensors=renamed(tensors, PREFIXES),
        fitting=PUBLISHED_FITTING if has_published_classes else None,
        is_fitting_fixed=is_published,
        is_normalisation_fixed=is_published,
    )


DEEPLAB = Importer("torchvision's DeepLabV3", ("classifier.0.convs.4.1.weight", "classifier.4.weight"), _read)
