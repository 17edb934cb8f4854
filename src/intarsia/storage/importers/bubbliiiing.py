"""The checkpoints of github.com/bubbliiiing/deeplabv3-plus-pytorch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from intarsia.storage.card import Fitting
from intarsia.storage.importers.base import Importer, Reading
from intarsia.storage.importers.normalisation import UNIT
from intarsia.storage.importers.state_dicts import Tensors, renamed

# Its name and ours for each convolution of the head, and then for the BatchNorm that follows it.
HEAD = (
    *(
        (f"aspp.branch{n + 1}.0.", f"context.branches.{n}.0.", f"aspp.branch{n + 1}.1.", f"context.branches.{n}.1.")
        for n in range(4)
    ),
    ("aspp.branch5_conv.", "context.branches.4.conv.", "aspp.branch5_bn.", "context.branches.4.norm."),
    ("aspp.conv_cat.0.", "context.project.0.", "aspp.conv_cat.1.", "context.project.1."),
    ("shortcut_conv.0.", "shortcut.0.", "shortcut_conv.1.", "shortcut.1."),
    ("cat_conv.0.", "fuse.0.", "cat_conv.1.", "fuse.1."),
    ("cat_conv.4.", "refine.0.", "cat_conv.5.", "refine.1."),
)


def _read(tensors: Tensors, stated: Mapping[str, Any], file: Path) -> Reading:
    tensors = dict(tensors)
    prefixes = {"cls_conv.": "classifier."}
    for conv, our_conv, norm, our_norm in HEAD:
        prefixes |= {conv: our_conv, norm: our_norm}
        bias, mean = f"{conv}bias", f"{norm}running_mean"
        # Our convolutions have no bias before a BatchNorm, where it only moves the mean.
        if bias in tensors and mean in tensors and tensors[bias].shape == tensors[mean].shape:
            tensors[mean] = tensors[mean] - tensors.pop(bias)
    return Reading(
        model="bubbliiiing-deeplabv3plus",
        options={"backbone": "xception" if "backbone.conv1.weight" in tensors else "mobilenet"},
        assumed={"output_stride": 16},  # dilating a layer leaves its weights as they are
        tensors=renamed(tensors, prefixes),
        fitting=Fitting("letterbox", (512, 512)),
        normalisation=UNIT,
        is_normalisation_fixed=True,
    )


DEEPLAB = Importer("bubbliiiing's DeepLabV3+", ("cls_conv.weight", "aspp.branch5_conv.weight"), _read)
