"""`train(model=module)`: suiting a run to a user's own module."""

import copy
import io
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from intarsia.classes import Classes
from intarsia.errors import IntarsiaError
from intarsia.inference.engines import OnnxRuntimeEngine
from intarsia.inference.modules import Normalisation, require_outputs
from intarsia.models.base import NormalisedNetwork
from intarsia.models.own_module import ModuleLayout, OwnModule
from intarsia.models.probing import as_network, odd_multiples, require_logits
from intarsia.storage.card import OWN_MODULE, Card, Preprocessing
from intarsia.storage.tracing.graph import onnx_bytes
from intarsia.training.recipe import Recipe, make_recipe
from intarsia.utils.console import log

NO_MODULE = "This run trains your own module, whose code is not stored. Give it to `intarsia.train` as `model`."
SAFE_MULTIPLE = 32  # at which a module that pads or crops only for odd sizes does neither
TOLERANCE = 0.01  # of the logits' spread
NOISE = 0.01  # added to the weights, so that a layer that starts at zero is checked too
TRANSFORMER_RATE = 3e-4


@dataclass(frozen=True)
class GivenModule:
    """A user's module, and how its input is to be normalised.

    Args:
        module: It is copied for training, and is given the trained weights only at the end.
        normalisation: What the user asked for.
    """

    module: nn.Module
    normalisation: Normalisation | None = None

    def stored_normalisation(self) -> tuple[list[float], list[float]] | None:
        """The normalisation as plain numbers, which JSON can hold."""
        if self.normalisation is None:
            return None
        mean, std = (np.asarray(values, float).ravel().tolist() for values in self.normalisation)
        return mean, std

    def new_network(self, recipe: Recipe, classes: Classes, bands: int) -> OwnModule:
        """A copy of the module, which is proven to give the data's classes and to export.

        Args:
            recipe: What the user asked for.
            classes: The data's classes.
            bands: The number of bands in its images.
        """
        torch.manual_seed(recipe.seed)  # lazy layers draw their weights when they first run
        network = as_network(self.module, bands, size=recipe.crop)
        require_outputs(network.layout, classes)
        if not any(parameter.requires_grad for parameter in network.parameters()):
            raise IntarsiaError(f"{network.layout.name} has no parameter that requires a gradient, so it cannot learn.")

        require_logits(network)
        network.remember()
        cause = _export_fault(network, classes)
        if cause and network.layout.multiple in (1, 2, 4, 8, 16) and not network.layout.size:
            network = OwnModule(network.module, replace(network.layout, multiple=SAFE_MULTIPLE), bands)
            cause = _export_fault(network, classes)
        if cause:
            raise IntarsiaError(
                f"{network.layout.name} cannot be exported to ONNX, which is how a run predicts without its code: "
                f"{cause}\nIts forward pass must not branch on the values of a tensor, or leave PyTorch."
            )
        network.is_pretrained = recipe.pretrained and bool(network.backbone_layers())
        return network

    def resumed_network(self, card: Card) -> OwnModule:
        """A copy of the module, as the network of a run that began with one like it.

        Args:
            card: The run's card.
        """
        layout = ModuleLayout(**card.options)
        bands = card.preprocessing.bands
        found = as_network(self.module, bands, layout.size)
        if (found.layout.name, found.layout.outputs) != (layout.name, layout.outputs):
            raise IntarsiaError(f"The run began with a {layout.name} that gives {layout.outputs} logits. Give it that.")
        network = OwnModule(found.module, layout, bands)
        network.remember()
        return network


def suited_recipe(recipe: Recipe, network: OwnModule) -> Recipe:
    """Fill in the settings that follow from a module, and refuse those that it cannot have.

    Args:
        recipe: What the user asked for.
        network: The module.
    """
    layout = network.layout
    if recipe.borders:
        raise IntarsiaError("Your own module has no logit for borders. Leave out borders.")
    if recipe.calibrate and layout.classifier is None:
        raise IntarsiaError(f"{layout.name} does not end in a layer with a bias, to hold a calibration. Leave it out.")

    asked = recipe.model_dump(exclude_unset=True, exclude_none=True)
    suited: dict[str, Any] = {"borders": False, "loss_stride": 1}  # a coarser loss would not see a checkerboard
    if layout.classifier is None:
        suited["calibrate"] = False
    if layout.size:
        suited["letterbox"] = True
    if _is_mostly_linear(network) and asked.keys().isdisjoint({"optimiser", "learning_rate"}):
        suited |= {"optimiser": "adamw", "learning_rate": TRANSFORMER_RATE}
        log.info("%s is mostly linear layers, so it gets AdamW at a rate of %g.", layout.name, TRANSFORMER_RATE)
    return make_recipe(suited | asked)


def _is_mostly_linear(network: OwnModule) -> bool:
    """As a transformer is. The usual rate is Muon's, which takes only convolutions."""
    linear = sum(layer.weight.numel() for layer in network.modules() if isinstance(layer, nn.Linear))
    return 2 * linear > sum(parameter.numel() for parameter in network.parameters())


def _export_fault(network: OwnModule, classes: Classes) -> str | None:
    """Why the module's graph does not compute what it does, or None if it does at two sizes."""
    layout = network.layout
    bands = network.channels
    plain = Preprocessing(bands, "float32", (0.0,) * bands, (1.0,) * bands, scale=1, multiple=layout.multiple)
    card = Card(OWN_MODULE, network.options, layout.stride, classes, plain)
    module = NormalisedNetwork(copy.deepcopy(network), plain.mean, plain.std).eval().requires_grad_(False)
    for parameter in module.parameters():
        parameter.add_(torch.randn_like(parameter), alpha=NOISE * (float(parameter.abs().mean()) or 1))

    height, width = odd_multiples(layout.multiple)
    try:
        with redirect_stderr(io.StringIO()):  # the tracer prints every graph that it fails on
            engine = OnnxRuntimeEngine(onnx_bytes(card, module.state_dict()))
        for shape in ((height, width), (2 * width, height + layout.multiple)):
            images = torch.randn(1, bands, *shape)
            expected = module(images)[0].numpy()
            found = engine.infer(images.numpy(), shared=False)
            if found.shape != expected.shape or not np.abs(found - expected).max() <= TOLERANCE * expected.std():
                return f"its graph gives other logits than it does for a {shape[1]}×{shape[0]} image."
    except IntarsiaError:  # its advice is for the named networks
        return "it cannot be traced for images of any size."
    except Exception as error:  # the tracers and ONNX Runtime fail in many ways
        root: BaseException = error
        while root.__cause__:
            root = root.__cause__
        return str(root).strip().partition("\n")[0]
    return None
