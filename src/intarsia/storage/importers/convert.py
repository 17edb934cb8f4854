"""From another project's checkpoint to a card and a network. What its weights cannot show is assumed, and said."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from intarsia.errors import FileError, IntarsiaError, list_some, require_choice
from intarsia.models import create_model, resolve_options
from intarsia.models.base import Network, NormalisedNetwork
from intarsia.storage.card import Card
from intarsia.storage.importers import bubbliiiing, smp, torchvision_deeplab
from intarsia.storage.importers.base import Importer
from intarsia.storage.importers.class_names import ClassNames, name_classes
from intarsia.storage.importers.inputs import InputOptions, choose_inputs
from intarsia.storage.importers.sources import ACCEPTED
from intarsia.storage.importers.state_dicts import Tensors, read_tensors, renamed, shapes_of

IMPORTERS = (bubbliiiing.DEEPLAB, torchvision_deeplab.DEEPLAB, smp.UNET, smp.DEEPLAB)
CLASSIFIER = ("classifier.weight", "classifier.bias")


@dataclass(frozen=True)
class Imported:
    """A converted checkpoint.

    Args:
        card: Its description.
        module: Its network, in evaluation mode.
        summary: The rest of a sentence about the file, which says what it holds.
        assumed: A line for each setting that neither the weights nor the user gave.
    """

    card: Card
    module: NormalisedNetwork
    summary: str
    assumed: list[str]

    @property
    def notes(self) -> str:
        """The summary, and then all that was assumed."""
        heading = "Its weights do not say how it was trained. If any of these is wrong, state it with --option:"
        lines = [heading, *(f"  {line}" for line in self.assumed)] if self.assumed else []
        return "\n".join([self.summary, *lines])


def convert(file: Path, names: ClassNames | None, options: Mapping[str, Any]) -> Imported:
    """Read a checkpoint. Every tensor of its network must have a place in ours, and every place a tensor.

    Args:
        file: The checkpoint.
        names: The names of its classes, if the user gave them.
        options: What the user stated: its network's options, the `InputOptions`, and `weights`.
    """
    stated = dict(options)
    inputs = _take_input_options(stated)
    importer, tensors, assumed = _find_network(read_tensors(file), stated.pop("weights", None), file)
    reading = importer.read(tensors, stated, file)
    for key in stated:
        require_choice("option", key, [*resolve_options(reading.model, {}), *InputOptions.model_fields, "weights"])
    network_options = resolve_options(reading.model, reading.assumed | reading.options | stated)
    assumed += [_assumption(key, value) for key, value in reading.assumed.items() if key not in stated]

    tensors = _with_two_logits_at_least(reading.tensors)
    classes, class_note = name_classes(len(tensors["classifier.weight"]), names, file)
    network = _filled_network(reading.model, network_options, tensors, f"{file}: is not {importer.title}")
    preprocessing, input_notes = choose_inputs(inputs, reading, network)
    card = Card(reading.model, network_options, network.stride, classes, preprocessing)

    summary = f"is {importer.title} on {network_options['backbone']}. {class_note}".strip()
    module = NormalisedNetwork(network, preprocessing.mean, preprocessing.std).eval()
    return Imported(card, module, summary, assumed + input_notes)


def _take_input_options(stated: dict[str, Any]) -> InputOptions:
    """Remove the input's options from those that the user stated."""
    given = {key: stated.pop(key) for key in InputOptions.model_fields if key in stated}
    try:
        return InputOptions(**given)
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        raise IntarsiaError(f"The option {key} cannot be {given[key]!r}. {first['msg']}.") from None


def _assumption(key: str, value: Any) -> str:
    if key == "backbone":
        return f"backbone={value}: the only common timm encoder with these shapes"
    text = ",".join(map(str, value)) if isinstance(value, tuple) else value
    return f"{key}={text}: its project's default"


def _find_network(tensors: Tensors, wanted: str | None, file: Path) -> tuple[Importer, Tensors, list[str]]:
    """The importer, the network's tensors without their prefix, and a note if the file holds several networks."""
    found = {prefix.rstrip("."): importer for importer in IMPORTERS for prefix in importer.prefixes_in(tensors)}
    if not found:
        cause = f"holds weights of an unknown network ({list_some(tensors, 3)})."
        raise FileError(file, f"{cause} {ACCEPTED} In Python, `evaluate` and `train` take any nn.Module.")

    notes = []
    if wanted is None:
        wanted = min(found, key=lambda name: "ema" in name.lower())  # the first that is not a moving average
        if len(found) > 1:
            notes.append(f"weights={wanted}: it also holds {list_some(name for name in found if name != wanted)}")
    require_choice("weights", wanted, found)
    own = renamed(tensors, {f"{wanted}.": "", "": None}) if wanted else tensors
    floats = {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in own.items()}
    return found[wanted], floats, notes


def _with_two_logits_at_least(tensors: Tensors) -> Tensors:
    """A single logit becomes two, whose softmax is its sigmoid."""
    if len(tensors["classifier.weight"]) > 1:
        return tensors
    return tensors | {name: torch.cat([-tensors[name], tensors[name]]) / 2 for name in CLASSIFIER if name in tensors}


def _filled_network(model: str, options: dict[str, Any], tensors: Tensors, complaint: str) -> Network:
    classes = len(tensors["classifier.weight"])
    with torch.random.fork_rng([]):  # opening a model must not change the caller's random numbers
        network = create_model(model, classes, **options)
        bands = _bands_of(network, tensors)
        if bands != network.channels:
            network = create_model(model, classes, channels=bands, **options)

    own, given = shapes_of(network.state_dict()), shapes_of(tensors)
    differences = {
        "It lacks": [name for name in own if name not in given],
        "It adds": [name for name in given if name not in own],
        "It has other shapes for": [name for name in own if given.get(name, own[name]) != own[name]],
    }
    faults = [f"{words} {list_some(names, 3)}." for words, names in differences.items() if names]
    if faults:
        raise IntarsiaError(f"{complaint} on {options['backbone']}, or was changed. {' '.join(faults)} {ACCEPTED}")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise IntarsiaError(f"{complaint} that can predict: some of its weights are NaN or infinite.")
    network.load_state_dict(network.state_dict() | tensors)
    return network


def _bands_of(network: Network, tensors: Mapping[str, Tensor]) -> int:
    """The width of the input to the checkpoint's first convolution."""
    stem = next(name for name, parameter in network.named_parameters() if parameter.ndim == 4)
    return tensors[stem].shape[1] if stem in tensors and tensors[stem].ndim == 4 else network.channels
