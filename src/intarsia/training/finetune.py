"""`--init`: starting from one of our models, or from another project's checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from intarsia.classes import Classes, name_key
from intarsia.errors import FileError, IntarsiaError
from intarsia.models import NETWORKS, resolve_options
from intarsia.models.backbones import architecture_of
from intarsia.models.base import Classifier, Network
from intarsia.models.imported.base import ImportedNetwork
from intarsia.storage.card import Card, Preprocessing
from intarsia.storage.checkpoint import read_network
from intarsia.storage.importers.convert import Imported, convert
from intarsia.storage.importers.inputs import InputOptions
from intarsia.storage.importers.sources import is_foreign, weights_file
from intarsia.storage.importers.state_dicts import renamed
from intarsia.storage.run_folder import model_file
from intarsia.utils.console import log

# Our DeepLabV3's options, and the beginnings of its tensors' names, for torchvision's on a ResNet.
AS_TORCHVISION = {"output_stride": 8, "multi_grid": (), "rates": (6, 12, 18), "refine": True}
FROM_TORCHVISION = {
    "head.0.convs.": "context.branches.",
    "head.0.project.": "context.project.",
    "head.1.": "refine.0.",
    "head.2.": "refine.1.",
}
STATE_BY_EXPORT = "export the checkpoint with --option, and give --init that file."
BACKBONE_OPTIONS = ("trim", "prune", "multi_grid")  # each suits only some families of backbone


@dataclass(frozen=True)
class SourceCheckpoint:
    """The weights that `--init` names.

    Args:
        file: Where they were read from.
        model: The name of their network.
        options: That network's options.
        tensors: The state dict, under our names.
        card: Its description.
    """

    file: Path
    model: str
    options: dict[str, Any]
    tensors: dict[str, Tensor]
    card: Card

    @property
    def bands(self) -> int:
        """The number of bands that the source was trained on."""
        return self.card.preprocessing.bands

    @property
    def dtype(self) -> str:
        """The pixel type that the source was trained on."""
        return self.card.preprocessing.dtype

    @property
    def backbone_name(self) -> str | None:
        """The architecture of the source's backbone, or None if its network has none."""
        return architecture_of(self.options["backbone"]) if "backbone" in self.options else None

    @property
    def pruned_share(self) -> float:
        """The share of its backbone's hidden channels that is left out."""
        return self.options.get("prune", 0)

    def options_for(self, model: str, given: dict[str, Any]) -> dict[str, Any]:
        """The network options that a run inherits.

        Args:
            model: The network that the run asks for. Another than the source's takes only the shape of its backbone.
            given: The options that the run asks for.
        """
        if model != self.model:
            options = resolve_options(model, given)
            can_match = "prune" in options and architecture_of(options["backbone"]) == self.backbone_name
            return {"prune": self.pruned_share} if can_match else {}
        backbone = given.get("backbone")
        if backbone is None or architecture_of(str(backbone)) == self.backbone_name:
            return self.options
        return {key: value for key, value in self.options.items() if key not in BACKBONE_OPTIONS}

    def matching_tensors(self, network: Network) -> dict[str, Tensor]:
        """The source's tensors that a network can take whole, with the stem adapted to the network's bands.

        Args:
            network: The network to be trained.
        """
        has_same_backbone = (network.backbone_name, network.pruned_share) == (self.backbone_name, self.pruned_share)
        matching = {}
        for name, own in network.state_dict().items():
            given = self.tensors.get(name)
            if given is None:
                continue
            # Different backbones share many names and shapes, which mean nothing to each other.
            if name.startswith("backbone.") and not has_same_backbone:
                continue
            is_stem = given.ndim == own.ndim == 4 and given.shape[1] == self.bands and own.shape[1] == network.channels
            if is_stem and self.bands != network.channels:
                from timm.models import adapt_input_conv  # here, since timm is slow to import

                given = adapt_input_conv(network.channels, given, base_chans=self.bands)
            if given.shape == own.shape:
                matching[name] = given
        return matching

    def missing_from_backbone(self, network: Network) -> set[str]:
        """The names of the backbone's parameters that the source cannot fill.

        Args:
            network: The network to be trained.
        """
        return network.backbone_parameters().keys() - self.matching_tensors(network).keys()

    def load_into(self, network: Network, classes: Classes) -> list[str]:
        """Load what fits, and mark on the network what is still random.

        Args:
            network: The network to fill. Any pretrained weights in it stay where the source has none.
            classes: The network's classes. Those that the source knows by name keep their weights.

        Returns:
            The names of the tensors, on either side, that were not loaded.
        """
        own = network.state_dict()
        matching = self.matching_tensors(network)
        classifiers = tuple(f"{name}." for name, layer in network.named_modules() if isinstance(layer, Classifier))
        left_out = []
        source_classes = self._classes_beside(classes)
        for name, tensor in own.items():
            given = self.tensors.get(name)
            if given is not None and name.startswith(classifiers) and given.shape[1:] == tensor.shape[1:]:
                new_classes = _copy_known_classes(given, source_classes, tensor, classes)
                if new_classes:
                    left_out.append(f"{name} (for {', '.join(new_classes)})")
            elif name in matching:
                tensor.copy_(matching[name])
            else:
                left_out.append(name)

        is_mostly_left_out = 2 * len(left_out) > len(own)
        if is_mostly_left_out and not self._may_swap_backbone_with(network):
            raise FileError(self.file, f"holds a {self.model} that shares little with this network. Leave out --model.")
        if not network.is_pretrained:
            network.random_parameters = frozenset(self.missing_from_backbone(network))
            network.is_pretrained = self.fills_stem(network)
        unused = sorted(self.tensors.keys() - own.keys())
        return [name for name in left_out + unused if "num_batches_tracked" not in name]

    def _may_swap_backbone_with(self, network: Network) -> bool:
        """Another project's network shares no head with ours, so nothing would be left of it."""
        own_type = NETWORKS[self.model]
        if issubclass(own_type, ImportedNetwork) and not isinstance(network, own_type):
            return False
        return bool(network.backbone_name and self.backbone_name)

    def _classes_beside(self, classes: Classes) -> Classes:
        """The source's classes. Another project's unnamed ones are taken for the data's, if there are as many."""
        own = self.card.classes
        is_imported = not self.card.provenance.convention.entries
        return classes if is_imported and not own.named and len(own) == len(classes) else own

    def fills_stem(self, network: Network) -> bool:
        """Whether the layer that meets the pixels comes from the source.

        Args:
            network: The network to be trained.
        """
        stem = next(name for name, parameter in network.named_parameters() if parameter.ndim > 1)
        return stem in self.matching_tensors(network)

    def with_source_normalisation(self, preprocessing: Preprocessing) -> Preprocessing:
        """Normalise images as the source's stem expects, wherever its statistics can describe them.

        Args:
            preprocessing: What the data alone would get. Other kinds of pixel keep it, which standardises them.
        """
        if self.dtype != preprocessing.dtype:
            return preprocessing
        source = self.card.preprocessing
        if self.bands == preprocessing.bands:
            return replace(preprocessing, mean=source.mean, std=source.std)
        if self.dtype == "uint8" and {self.bands, preprocessing.bands} == {1, 3}:
            # The adapted stem treats the three colours alike, as the sum or the thirds of the source's filters.
            mean = (float(np.mean(source.mean)),) * preprocessing.bands
            std = (float(np.mean(source.std)),) * preprocessing.bands
            return replace(preprocessing, mean=mean, std=std)
        return preprocessing


def _copy_known_classes(source: Tensor, source_classes: Classes, target: Tensor, classes: Classes) -> list[str]:
    """Copy a classifier's rows by class name. Gives the classes that the source lacks."""
    rows = {name_key(name): row for row, name in enumerate(source_classes.names)}
    new_classes = []
    for row, name in enumerate(classes.names):
        if name_key(name) in rows:
            target[row] = source[rows[name_key(name)]]
        else:
            new_classes.append(name)
    both_have_borders = len(source) > len(source_classes) and len(target) > len(classes)
    if both_have_borders:
        target[-1] = source[-1]
    return new_classes


def read_source_checkpoint(path: Path, options: Mapping[str, Any]) -> SourceCheckpoint:
    """Read the weights that `--init` names.

    Args:
        path: Any MODEL.
        options: The network options that the run asks for.
    """
    if is_foreign(path):
        file = weights_file(path)
        imported = _import_source(file, options)
        card, module = imported.card, imported.module
    else:
        file = model_file(path)
        card, module = read_network(file)

    tensors = module.network.state_dict()
    if card.model == "torchvision-deeplabv3" and card.options["backbone"].startswith("resnet"):
        # Our own DeepLabV3 can be the same network, and has more options and frozen early layers.
        options = card.options | AS_TORCHVISION
        return SourceCheckpoint(file, "deeplabv3", options, renamed(tensors, FROM_TORCHVISION), card)
    return SourceCheckpoint(file, card.model, card.options, tensors, card)


def _import_source(file: Path, options: Mapping[str, Any]) -> Imported:
    """Convert another project's checkpoint, and say what was assumed that the run will keep."""
    refused = [key for key in options if key in (*InputOptions.model_fields, "weights")]
    if refused:
        raise IntarsiaError(f"`train` does not take the option {refused[0]}. To state it, {STATE_BY_EXPORT}")
    backbone = options.get("backbone")  # for smp, it tells which of timm's encoders the source has
    imported = convert(file, None, {"backbone": backbone} if str(backbone).startswith("tu-") else {})
    log.info("%s %s", file, imported.summary)

    replaced = ("input_size", "fit", *options)  # the size is fitted to the data
    kept = [f"\n  {line}" for line in imported.assumed if line.partition("=")[0] not in replaced]
    if kept:
        log.warning("These were assumed of %s. If one is wrong, %s%s", file, STATE_BY_EXPORT, "".join(kept))
    return imported
