"""How a network's training images were normalised. Its first BatchNorm remembers their mean and contrast."""

import math
from dataclasses import dataclass

import numpy as np
from torch import nn

from intarsia.classes import Array
from intarsia.models.base import IMAGENET_MEAN, IMAGENET_STD

FEWEST_BATCHES = 10  # what remains of BatchNorm's starting values after these favours the default
DECISIVE = 3  # how much greater a log-likelihood must be, to overrule a project's default
DECISIVE_FOR_GREY = 1  # which has no tint to give evidence
IMPLAUSIBLE = -25

# What collections of images are like, for pixels from 0 to 1.
USUAL_BRIGHTNESS = 0.45
BRIGHTNESS_SPREAD = 0.2
TINT_SPREAD = 0.06  # between one colour's mean and the brightness
USUAL_CONTRAST = 0.2
LOG_CONTRAST_SPREAD = 0.55


@dataclass(frozen=True)
class Normalisation:
    """A mean and a standard deviation for pixels from 0 to 1. Each has one value, or one for each band."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def for_bands(self, bands: int) -> tuple[Array, Array]:
        """The mean and standard deviation of each band. Those of the colours are averaged for other bands.

        Args:
            bands: How many the images have.
        """
        mean, std = (each if len(each) == bands else [np.mean(each)] * bands for each in (self.mean, self.std))
        return np.array(mean, float), np.array(std, float)


IMAGENET = Normalisation(IMAGENET_MEAN, IMAGENET_STD)
UNIT = Normalisation((0,), (1,))
SIGNED = Normalisation((0.5,), (0.5,))
RAW = Normalisation((0,), (1 / 255,))
# ImageNet's numbers on pixels that were not divided by 255, as scripts that follow smp's own examples have it.
IMAGENET_RAW = Normalisation(tuple(v / 255 for v in IMAGENET_MEAN), tuple(v / 255 for v in IMAGENET_STD))
NAMED = {"imagenet": IMAGENET, "unit": UNIT, "signed": SIGNED, "raw": RAW, "imagenet-raw": IMAGENET_RAW}


def likeliest_normalisation(network: nn.Module, bands: int, default: Normalisation) -> tuple[Normalisation, str]:
    """The normalisation to use, and why. Only the four that differ widely can be told apart.

    Args:
        network: The network, with its trained weights.
        bands: How many its images have.
        default: What its project does.
    """
    seen = _inputs_seen(network)
    if seen is None:
        return default, "its project's default"
    scores = {each: _log_likelihood(*seen, *each.for_bands(bands)) for each in (default, UNIT, RAW, IMAGENET_RAW)}
    best = max(scores, key=lambda each: scores[each])
    if scores[best] < IMPLAUSIBLE:
        return default, "its project's default, but its BatchNorm has seen other values, so the masks may be wrong"
    if best == default:
        return default, "its project's default, and what its BatchNorm suggests"
    if scores[best] - scores[default] < (DECISIVE_FOR_GREY if bands == 1 else DECISIVE):
        return default, "its project's default, which its BatchNorm does not confirm"
    return best, f"what its BatchNorm suggests, although its project's default is {name_of(default)}"


def name_of(normalisation: Normalisation) -> str:
    """Its name for `--option normalisation`, or else its numbers.

    Args:
        normalisation: Any normalisation.
    """
    names = {value: name for name, value in NAMED.items()}
    mean, std = (",".join(f"{value:.3g}" for value in each) for each in (normalisation.mean, normalisation.std))
    return names.get(normalisation, f"(mean={mean} std={std})")


def _inputs_seen(network: nn.Module) -> tuple[Array, float] | None:
    """Each band's mean, and the contrast, of the inputs in training. None if no BatchNorm has recorded them."""
    conv, norm, *_ = (layer for layer in network.modules() if list(layer.parameters(recurse=False)))
    if not isinstance(conv, nn.Conv2d) or not isinstance(norm, nn.BatchNorm2d):
        return None
    state = {name: tensor.double().numpy() for name, tensor in norm.state_dict().items()}
    if state["num_batches_tracked"] < FEWEST_BATCHES:
        return None

    weight = conv.weight.detach().double().numpy()
    bias = 0 if conv.bias is None else conv.bias.detach().numpy()
    gains = weight.sum(axis=(2, 3))  # (filters, bands): each filter's response to a flat band
    means = np.linalg.lstsq(gains, state["running_mean"] - bias, rcond=None)[0]
    # A filter's variance is the sum of its responses to the images' brightness, to their tints and to their detail.
    responses = [gains.sum(axis=1) ** 2, np.square(gains).sum(axis=1), np.square(weight).sum(axis=(1, 2, 3))]
    variances = np.linalg.lstsq(np.transpose(responses), state["running_var"], rcond=None)[0]
    return (means, math.sqrt(variances.sum())) if variances.sum() > 0 else None


def _log_likelihood(input_means: Array, input_contrast: float, mean: Array, std: Array) -> float:
    """How usual the training images would have been, if they were normalised with `mean` and `std`."""
    colours = input_means * std + mean
    brightness = colours.mean()
    contrast = input_contrast * std.mean()
    deviations = [
        (brightness - USUAL_BRIGHTNESS) / BRIGHTNESS_SPREAD,
        *((colours - brightness) / TINT_SPREAD),
        math.log(contrast / USUAL_CONTRAST) / LOG_CONTRAST_SPREAD,
    ]
    # The second term makes this a density of the inputs, measured against their contrast, and not of the pixels.
    return float(-np.square(deviations).sum() / 2 + np.log(std * input_contrast).sum())
