"""Defaults fitted to the data by general rules. Each rule says what it chose and why."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from intarsia.errors import IntarsiaError
from intarsia.models import NETWORKS, resolve_options
from intarsia.models.base import EncodingNetwork, Network
from intarsia.storage.card import Preprocessing
from intarsia.training.data_stats import DataStats
from intarsia.training.recipe import Recipe, ResolvedRecipe
from intarsia.training.samples import FEW_LABELS
from intarsia.training.working_scale import working_scale
from intarsia.utils.console import percent
from intarsia.utils.devices import gpu_precision

LONG_MINUTES = 15
SHORT_MINUTES = 0.125  # in which the default network takes only some dozens of steps
LARGE_COST = 10  # of a network for which SHORT_CPU is meant
CROP_MULTIPLE = 32
PRUNED_SHARE = 0.33  # of the default backbone's hidden channels; leaving out half costs more accuracy
EARLY_STRIDE = 4  # a backbone's layers up to this stride are its early ones

# The length of a run that is given neither epochs nor minutes.
DEFAULT_STEPS = 4000
FEWEST_EPOCHS = 3
MOST_EPOCHS = 300


@dataclass(frozen=True)
class ComputeProfile:
    """The sizes that suit an amount of computing power.

    Args:
        name: How messages refer to it.
        working_pixels: The pixels that an image should have at the working scale.
        crop: The side of a crop.
        batch: The crops that one device takes at a time.
        backbone_rate: A pretrained backbone's share of the learning rate. More steps need a lower one to keep as much
            of the pretrained weights.
    """

    name: str
    working_pixels: int
    crop: int
    batch: int
    backbone_rate: float


CPU = ComputeProfile("a CPU", working_pixels=300_000, crop=160, batch=8, backbone_rate=0.5)
LONG_CPU = ComputeProfile(
    f"a CPU with {LONG_MINUTES} minutes or more", working_pixels=400_000, crop=256, batch=6, backbone_rate=0.35
)
SHORT_CPU = ComputeProfile(
    "so large a network in so short a time", working_pixels=50_000, crop=96, batch=8, backbone_rate=0.5
)
GPU = ComputeProfile("a GPU", working_pixels=1_000_000, crop=384, batch=16, backbone_rate=0.35)

# The working pixels of an image for a foundation model, whose cost on a CPU is in encoding each image.
ENCODED_PIXELS = 390_000
LONG_ENCODED_PIXELS = 530_000
HURRIED_PIXELS = 230_000  # of a training view, where there are many
HURRIED_IMAGES_A_MINUTE = 40
UNTIMED_MINUTES = 3  # what a run that the clock does not decide is taken to allow


class RecipeFitter:
    """Fills in the settings that a recipe leaves open, and keeps the reason for each.

    Call `fit_to_data`, build the network, and then call `fit_to_network` and `fit_epochs`.

    Args:
        recipe: What the user asked for.
        stats: The measurements of the training data.
        device: Where the network will train.
        cost: The network's `relative_cost`.

    Attributes:
        light_minutes: The time in which the default network would take as many steps. None in an untimed run.
        is_hurried: Whether a foundation model has too many images to encode them all at its working scale.
    """

    def __init__(self, recipe: Recipe, stats: DataStats, device: torch.device, cost: float = 1) -> None:
        self.recipe = recipe
        self.stats = stats
        self.device = device
        self.encodes = issubclass(NETWORKS.get(recipe.model, Network), EncodingNetwork)
        step_cost = 1 if self.encodes else cost  # a step on cached features costs only a decoder
        self.light_minutes = recipe.minutes and recipe.minutes / step_cost
        self.profile = _choose_profile(device, self.light_minutes, is_large=step_cost >= LARGE_COST)
        has_many_images = stats.images > HURRIED_IMAGES_A_MINUTE * (recipe.minutes or UNTIMED_MINUTES)
        self.is_hurried = self.encodes and has_many_images and self.profile is not GPU
        if self.encodes:
            self.profile = _for_encoding(self.profile, self.is_hurried)
        self.reasons: list[str] = []

    def fill(self, key: str, value: Any, reason: str) -> Any:
        """Set a field, unless the user or an earlier rule has.

        Args:
            key: The field's name.
            value: Its default.
            reason: Why, for the user to read.

        Returns:
            The value that the field ends up with.
        """
        if getattr(self.recipe, key) is None:
            self.recipe = self.recipe.model_copy(update={key: value})
            shown = f"{min(value):.2g} to {max(value):.2g}" if key == "class_weights" else str(value).lower()
            self.reasons.append(f"{key} = {shown}: {reason}")
        return getattr(self.recipe, key)

    def resolved(self) -> ResolvedRecipe:
        """The recipe, once `fit_to_data` and `fit_to_network` have filled it in."""
        return ResolvedRecipe.from_recipe(self.recipe)

    def fit_to_data(self, world_size: int, multiple: int = 1) -> None:
        """Apply the rules that come before the network is built.

        Args:
            world_size: The number of ranks that share each batch.
            multiple: What a crop's sides must be a multiple of.
        """
        profile = self.profile
        crop_was_given = self.recipe.crop is not None
        scale = self._fit_scale()
        whole_image = math.ceil(max(self.stats.shape) * scale / CROP_MULTIPLE) * CROP_MULTIPLE
        side = min(profile.crop, max(CROP_MULTIPLE, whole_image))
        side = math.ceil(side / multiple) * multiple
        self.fill("crop", (side, side), f"what {profile.name} learns fastest from, within the image's size")
        self.fill("batch", profile.batch * world_size * self.recipe.accumulate, f"{profile.batch} a device at a time")
        self._fit_class_weights()
        self._fit_to_labels()
        self._fit_symmetries()
        if self.recipe.model in NETWORKS:  # a user's own module has no options
            self._fit_options(fitted_crop_side=None if crop_was_given else side)

    def fit_to_network(self, network: Network) -> None:
        """Apply the rules that depend on the network.

        Args:
            network: The network, with its starting weights.
        """
        recipe = self.recipe
        if recipe.frozen_share and not network.backbone_layers():
            raise IntarsiaError(f"{recipe.model} has no backbone to freeze. Set frozen_share = 0.")
        if recipe.frozen_stride and not network.backbone_layers(recipe.frozen_stride):
            raise IntarsiaError(f"This {recipe.model} has no early layers to freeze. Set frozen_stride = 0.")

        suits_early_layers = network.is_pretrained and self.stats.is_photo
        if suits_early_layers and self.device.type == "cpu" and network.backbone_layers(EARLY_STRIDE):
            reason = "pretrained early layers suit 8-bit images, and cost the most to train"
            self.fill("frozen_stride", EARLY_STRIDE, reason)
        else:
            self.fill("frozen_stride", 0, "no early layers are frozen apart from the rest")

        if network.is_pretrained:
            reason = "its features serve as they are" if self.encodes else "pretrained weights need less"
            self.fill("backbone_rate", self.profile.backbone_rate, reason)
        else:
            self.fill("backbone_rate", 1.0, "all weights are new")

        if self.device.type != "cpu":
            self.fill("precision", gpu_precision(self.device), "the fastest that this GPU has")
        elif torch.cpu._is_avx512_bf16_supported():
            self.fill("precision", "bf16", "this processor computes it natively")
        else:
            self.fill("precision", "fp32", "bf16 would be no faster here")

    def preprocessing_for(self, network: Network) -> Preprocessing:
        """Pretrained weights bring their own normalisation. Other data is standardised band by band.

        Args:
            network: The network, with its starting weights. Call `fit_to_data` first.
        """
        stats = self.stats
        mean = stats.mean
        std = stats.std
        if network.is_pretrained and stats.is_photo:
            # These are for colours from 0 to 1. A grey image takes the mean of the three.
            colour_mean, colour_std = network.normalisation
            mean = 255 * np.reshape(colour_mean, (stats.bands, -1)).mean(axis=1)
            std = 255 * np.reshape(colour_std, (stats.bands, -1)).mean(axis=1)
        return Preprocessing(
            bands=stats.bands,
            dtype=stats.dtype,
            mean=tuple(mean.tolist()),
            std=tuple(std.tolist()),
            scale=self.recipe.scale or 1.0,
            multiple=network.output_stride,
            letterbox=self.recipe.crop if self.recipe.letterbox else None,
            tile=network.tile,
        )

    def fit_epochs(self, epoch_crops: int) -> None:
        """Choose the length of a run that the clock does not decide.

        Args:
            epoch_crops: The number of crops in an epoch.
        """
        if self.recipe.minutes is not None:
            return
        batch = self.resolved().batch
        epochs = round(DEFAULT_STEPS * batch / epoch_crops)
        epochs = min(MOST_EPOCHS, max(FEWEST_EPOCHS, epochs))
        self.fill("epochs", epochs, f"about {epochs * epoch_crops // batch} steps")

    def _fit_scale(self) -> float:
        if self.recipe.letterbox:
            return self.fill("scale", 1.0, "letterboxing sets the size")
        stats = self.stats
        scale = working_scale(stats, self.profile.working_pixels, self.encodes)
        view_scale = working_scale(stats, HURRIED_PIXELS, self.encodes)
        is_cached = not self.recipe.backbone_rate
        if self.is_hurried and is_cached and self.recipe.scale is None and view_scale < scale:
            # What a decoder learns on smaller views carries over to the full size, where it scores higher.
            self.fill("view_scale", view_scale, "there are many training images to encode in the time")

        height, width = stats.shape
        thinnest = "" if stats.is_sparse else f", the thinnest class {stats.thinnest:.0f} px across"
        return self.fill("scale", scale, f"images are about {width}×{height}{thinnest}")

    def _fit_class_weights(self) -> None:
        shares = self.stats.shares
        weights = 1 / np.log(1.1 + shares)
        relative = tuple(np.round(weights / weights.min(), 3).tolist())
        chosen = self.fill("class_weights", relative, "1 / log(1.1 + share of pixels)")
        if chosen != "none" and len(chosen) != len(shares):
            raise IntarsiaError(f"class_weights has {len(chosen)} numbers for {len(shares)} classes.")

    def _fit_to_labels(self) -> None:
        """Suit the sampling and the loss to how many labels there are, and to how much of each image they cover."""
        if self.stats.is_sparse:
            reason = f"only {percent(self.stats.labelled_share)}% of the pixels have a label"
            self.fill("rare_share", 1.0, reason)
            self.fill("smoothness", 6.0, reason)
            self.fill("calibrate", False, "sparse labels do not show how common each class is")
        self.fill("rare_share", 0.5, "these crops aim at a class drawn by 1 / √(its pixels)")
        if self.stats.images <= FEW_LABELS:
            self.fill("calibrate", False, "so few images are learnt by heart, and show no bias")
        self.fill("calibrate", True, "a bias for each class undoes the favour shown to rare ones")

    def _fit_symmetries(self) -> None:
        """Mirror and turn crops only where the result could be a real image."""
        if self.stats.has_sides:
            reason = "two classes keep to their own sides"
            self.fill("flip", False, reason)
            self.fill("turn", False, reason)
            return
        self.fill("flip", True, "no class keeps to one side")
        if self.stats.has_top:
            self.fill("turn", False, "the scenes have a top and a bottom")
        else:
            self.fill("turn", True, "nothing tells top from bottom")

    def _fit_options(self, fitted_crop_side: int | None) -> None:
        """Complete the network's own options. `fitted_crop_side` is None where the user chose the crop."""
        given = self.recipe.options
        options = resolve_options(self.recipe.model, given)

        has_open_rates = "rates" in options and "rates" not in given and not options.get("cascade")
        if has_open_rates and fitted_crop_side is not None:
            feature_side = fitted_crop_side / 16  # rates are stated for an output stride of 16
            unit = max(1, round(feature_side / 6))  # so that three units are half the side
            options["rates"] = (unit, 2 * unit, 3 * unit)
            self.reasons.append(f"rates = {options['rates']}: ASPP's widest tap reaches about half the crop")

        is_default_network = not self.recipe.init and given.keys().isdisjoint({"trim", "backbone", "head"})
        if "trim" in options and is_default_network:
            options["trim"] = True
            self.reasons.append("trim = true: the default network scores as well without its backbone's last stage")
            if "prune" not in given and self._repays_pruning():
                options["prune"] = PRUNED_SHARE
                self.reasons.append(f"prune = {PRUNED_SHARE}: a lighter backbone takes more steps, and predicts faster")
        self.recipe = self.recipe.model_copy(update={"options": options})

    def _repays_pruning(self) -> bool:
        """More steps make up for pruning only where steps are scarce, and there are labels enough to relearn from."""
        recipe = self.recipe
        if recipe.backbone_rate == 0:  # a frozen backbone relearns nothing
            return False
        is_fast_network = recipe.model == "deeplabv3plus" and recipe.pretrained
        return is_fast_network and self.profile is CPU and self.stats.is_photo and self.stats.images > FEW_LABELS


def _choose_profile(device: torch.device, minutes: float | None, is_large: bool) -> ComputeProfile:
    if device.type != "cpu":
        return GPU
    if minutes is not None and minutes >= LONG_MINUTES:
        return LONG_CPU
    if minutes is not None and minutes < SHORT_MINUTES and is_large:
        return SHORT_CPU
    return CPU


def _for_encoding(profile: ComputeProfile, is_hurried: bool) -> ComputeProfile:
    """A foundation model stays frozen, and sees images as large as there is time to encode."""
    pixels = ENCODED_PIXELS if profile is CPU or is_hurried else LONG_ENCODED_PIXELS
    return replace(profile, working_pixels=pixels, backbone_rate=0)
