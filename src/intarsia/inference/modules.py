"""Between a `Model` and a plain `nn.Module`. Only this, in `inference`, knows what input such a module is given."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from intarsia.classes import Classes, default_colour
from intarsia.data.class_tables.entries import generated_name
from intarsia.data.dataset import Data, Dataset, open_dataset, raise_errors
from intarsia.data.pairs import Pairs
from intarsia.data.survey import survey_images
from intarsia.errors import IntarsiaError, list_some
from intarsia.imaging.scalings import Scaling
from intarsia.inference.engines.pytorch import TorchEngine
from intarsia.inference.predictor import Model
from intarsia.models.base import IMAGENET_MEAN, IMAGENET_STD, Network, NormalisedNetwork
from intarsia.models.own_module import ModuleLayout, OwnModule
from intarsia.models.probing import as_network, odd_multiples, own_copy, require_logits, unwrapped
from intarsia.storage.card import OWN_MODULE, Card, Preprocessing
from intarsia.storage.checkpoint import read_network, read_weights
from intarsia.storage.recall import open_for_models
from intarsia.storage.run_folder import RunFolder
from intarsia.utils.console import log
from intarsia.utils.devices import choose_device
from intarsia.utils.sequences import spaced_subset

CARD_ATTRIBUTE = "intarsia_card"  # JSON text, so that saving the module does not pickle any class of ours
IMAGES_SURVEYED = 32

Normalisation = tuple[float | Sequence[float], float | Sequence[float]]  # a mean and a standard deviation


def card_of(module: nn.Module) -> Card | None:
    """The card of the model whose weights a module was given, if it was given any.

    Args:
        module: Any module.
    """
    text = getattr(unwrapped(module), CARD_ATTRIBUTE, None)
    return Card.from_json(text, Path(type(module).__name__)) if text else None


def trained_module(file: Path) -> nn.Module:
    """A stored model as a module from normalised images to logits.

    Args:
        file: The model's file.
    """
    card, wrapper = read_network(_whole_weights(file))
    network = wrapper.network
    module = network.module if isinstance(network, OwnModule) else network
    setattr(module, CARD_ATTRIBUTE, card.to_json())
    return module


def load_weights(module: nn.Module, file: Path) -> None:
    """Give a module a stored model's weights, and its card.

    Args:
        module: A module of the same architecture.
        file: The model's file.
    """
    file = _whole_weights(file)
    card, weights = read_weights(file)
    give_weights(module, card, weights, is_whole=file.suffix != ".onnx")


def give_weights(module: nn.Module, card: Card, weights: Mapping[str, Tensor], *, is_whole: bool = True) -> None:
    """Load a model's state dict into a module, or leave it untouched if they do not fit.

    Args:
        module: A module of the same architecture.
        card: The model's description.
        weights: The state dict of its `NormalisedNetwork`.
        is_whole: False if the tensors that prediction does not use may be missing.
    """
    if not isinstance(module, nn.Module):
        raise IntarsiaError(f"Weights are loaded into an instance of nn.Module, which {module!r} is not.")
    module = unwrapped(module)
    prefix = "network.module." if card.model == OWN_MODULE else "network."
    state = {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}
    own = module.state_dict()
    misfits = [name for name, tensor in state.items() if name not in own or _differs(own[name], tensor)]
    if is_whole:
        misfits += [name for name in own if name not in state]
    if misfits:
        raise IntarsiaError(f"This {type(module).__name__} is not the model's. It differs in {list_some(misfits)}.")
    module.load_state_dict(state, strict=is_whole)
    setattr(module, CARD_ATTRIBUTE, card.to_json())


def _differs(own: Tensor, stored: Tensor) -> bool:
    return not nn.parameter.is_lazy(own) and own.shape != stored.shape


def _whole_weights(file: Path) -> Path:
    """A run's checkpoint has the same weights as its graph, and also those that serve only training."""
    run = RunFolder.around(file)
    checkpoints = [run.checkpoint("best"), run.checkpoint("last")] if run and file == run.onnx else []
    return next((checkpoint for checkpoint in checkpoints if checkpoint.exists()), file)


def normalised_for_module(
    preprocessing: Preprocessing, dataset: Dataset, given: Normalisation | None, earlier: Card | None = None
) -> Preprocessing:
    """Settle what a module's input is, and say so.

    Args:
        preprocessing: Has the images' bands and type. Its mean and deviation stay if no rule below applies.
        dataset: The data. Pairs of floats reach the module as they were given.
        given: What the user asked for. For 8-bit images it is in units from 0 to 1.
        earlier: The card of the model whose weights the module holds.
    """
    bands = preprocessing.bands
    is_8_bit = preprocessing.dtype == "uint8"
    unit = 255 if is_8_bit else 1
    known = earlier.preprocessing if earlier else None
    pairs = dataset.pairs if dataset.pairs and dataset.pairs.has_floats else None
    if given is not None:
        mean, std = _per_band(given, bands)
        if pairs and _is_applied(Scaling(tuple(mean), tuple(std)), pairs):
            mean, std = _per_band((0, 1), bands)
    elif known and (known.bands, known.dtype) == (bands, preprocessing.dtype):
        return replace(preprocessing, mean=known.mean, std=known.std)
    elif pairs:
        mean, std = _per_band((pairs.scaling.mean, pairs.scaling.std) if pairs.scaling else (0, 1), bands)
    elif is_8_bit and bands in (1, 3):
        mean, std = (np.reshape(values, (bands, -1)).mean(axis=1) for values in (IMAGENET_MEAN, IMAGENET_STD))
    else:
        mean, std = np.divide(preprocessing.mean, unit), np.divide(preprocessing.std, unit)
    pixels = "pixels / 255" if is_8_bit else "pixels"
    log.info("The module is given (%s - %s) / %s.", pixels, mean.round(4).tolist(), std.round(4).tolist())
    return replace(preprocessing, mean=tuple((unit * mean).tolist()), std=tuple((unit * std).tolist()))


def _is_applied(given: Scaling, pairs: Pairs) -> bool:
    """Whether the floats that the module's model reads have had a normalisation already, so need it no more."""
    found = pairs.scaling
    if found is None:
        image = pairs.samples[0].read_raster().pixels
        return image.dtype == np.float32 and given.undo(image) is not None
    is_same = np.allclose(found.mean, given.mean) and np.allclose(found.std, given.std)
    if any(found.mean) and not is_same:
        raise IntarsiaError(
            f"The pairs are normalised already, as {found}. "
            "Leave out `normalisation`, and the module gets them as they are. Or give it images from 0 to 1."
        )
    return False  # they are read as 8-bit images


def _per_band(normalisation: Normalisation, bands: int) -> tuple[np.ndarray, np.ndarray]:
    rule = f"normalisation is (mean, std), each one number or {bands}, and std is above 0."
    try:
        mean, std = (np.broadcast_to(np.asarray(values, float), bands) for values in normalisation)
    except TypeError, ValueError:
        raise IntarsiaError(rule) from None
    if not (np.isfinite([mean, std]).all() and std.min() > 0):
        raise IntarsiaError(rule)
    return mean, std


def require_outputs(layout: ModuleLayout, classes: Classes) -> None:
    """Refuse a module that does not give one logit for each class.

    Args:
        layout: What the module gives.
        classes: The data's classes.
    """
    if layout.classes != len(classes):
        raise IntarsiaError(
            f"{layout.name} gives {layout.outputs} logit(s) for each pixel, but the data has {len(classes)} classes: "
            f"{list_some(classes.names)}. Build it for {len(classes)}, or name all of its classes with `classes`."
        )


def module_as_model(
    module: nn.Module, data: Data, normalisation: Normalisation | None, device: str | None, options: dict[str, Any]
) -> tuple[Model, Data]:
    """Put a copy of a module behind the predictor.

    Args:
        module: If it holds the weights of a model of ours, it keeps that model's classes and preprocessing.
        data: The data that it is to be scored on.
        normalisation: What the user asked for.
        device: Where to run.
        options: How to read the data.

    Returns:
        The model, and the data, which has been opened if the model had to be fitted to it.
    """
    card = card_of(module)
    network = _network_of(module, card) if card else None
    if card is None or network is None:
        dataset = open_dataset(data, **options)
        return _model_for_data(module, dataset, normalisation, device), dataset
    if normalisation is not None:
        data, _ = open_for_models(data, [(card, None)], **options)
        card = replace(card, preprocessing=normalised_for_module(card.preprocessing, data, normalisation))
    return _model_of(network, card, device), data


def _network_of(module: nn.Module, card: Card) -> Network | None:
    """A copy of a module that holds a model's weights. None if it has been given a head for other classes since."""
    bands = card.preprocessing.bands
    network: Any = own_copy(module)
    if card.model == OWN_MODULE:
        network = OwnModule(network, ModuleLayout(**card.options), bands).eval()
    with torch.no_grad():
        logits = network.logits(torch.zeros(1, bands, *odd_multiples(network.output_stride)))[0]
    return network if logits.shape[1] == card.outputs else None


def _model_for_data(
    module: nn.Module, dataset: Dataset, normalisation: Normalisation | None, device: str | None
) -> Model:
    """A module that was trained elsewhere has the data's classes, and sees each image at its own size."""
    survey = survey_images(dataset, spaced_subset(dataset.samples, IMAGES_SURVEYED), with_digests=False)
    if not survey.facts:
        raise_errors(dataset.root, survey.problems)
    bands = survey.bands
    network = as_network(module, bands, size=survey.facts[0].shape)
    layout = network.layout
    if layout.outputs == 1:  # among several probabilities, the likeliest class is still the right one
        require_logits(network)

    classes = dataset.classes
    if not classes.named and layout.classes > len(classes):  # the masks need not show every class
        indices = tuple(range(layout.classes))
        names = tuple(generated_name(index, by_colour=False) for index in indices)
        classes = Classes(names, tuple(map(default_colour, indices)), ids=indices, named=False)
    require_outputs(layout, classes)

    unit = 255.0 if survey.dtype == "uint8" else 1.0
    plain = Preprocessing(bands, survey.dtype, (0.0,) * bands, (unit,) * bands, scale=1, multiple=layout.multiple)
    preprocessing = normalised_for_module(plain, dataset, normalisation, card_of(module))
    return _model_of(network, Card(OWN_MODULE, network.options, layout.stride, classes, preprocessing), device)


def _model_of(network: Network, card: Card, device: str | None) -> Model:
    wrapper = NormalisedNetwork(network, card.preprocessing.mean, card.preprocessing.std)
    return Model(card, TorchEngine(wrapper, choose_device(device)))
