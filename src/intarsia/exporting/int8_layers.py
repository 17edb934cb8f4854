"""The arithmetic of one int8 layer: the scales of its input and its weights, and how the weights are rounded.

Three steps keep the error small. The input's channels are brought to similar ranges, and the weights make up for that
(Xiao and others, "SmoothQuant", 2023). Each weight's rounding error is passed on to the weights not yet rounded
(Frantar and others, "GPTQ", 2023). And the bias takes up the mean of the error that remains.
"""

from dataclasses import dataclass

import numpy as np

from intarsia.classes import Array

LARGEST_INPUT = 255
LARGEST_WEIGHT = 127
# Without VNNI, an x86 processor adds products in pairs in 16 bits, which saturate unless 2 × 255 × weight fits.
LARGEST_PAIRED_WEIGHT = 63
LARGEST_BIAS = 1 << 30  # an engine may round the bias to an int32, in the units of the products
SMALLEST_RANGE = 1e-6
NARROWEST_RANGE = 0.05  # of the widest channel's, so that a channel that was quiet in calibration has room
DAMPING = 0.05  # of the mean variance, added to each so that the covariance is safe to invert
TINY = 1e-12


@dataclass(frozen=True)
class InputStatistics:
    """What a layer's input was like in calibration.

    Args:
        low: The least value of each channel.
        high: The greatest.
        samples: (places, channels): the values at some places.
    """

    low: Array
    high: Array
    samples: Array


@dataclass(frozen=True)
class Int8Layer:
    """A layer whose input is multiplied by `gains`, and then rounded to a uint8.

    Args:
        gains: The factor for each input channel, or None if there is no need for any.
        step: What one unit of the uint8 stands for.
        zero_point: The uint8 that stands for 0.
        weights: (outputs, inputs of a group, taps) int8 values.
        weight_scales: What one unit of each output's weights stands for.
        bias: What to add to each output.
    """

    gains: Array | None
    step: float
    zero_point: int
    weights: Array
    weight_scales: Array
    bias: Array


def quantise_layer(weights: Array, bias: Array, inputs: InputStatistics, *, is_linear: bool) -> Int8Layer:
    """Quantise a convolution or a linear layer.

    Args:
        weights: (outputs, inputs of a group, taps) floats.
        bias: A float for each output.
        inputs: What the layer was given in calibration.
        is_linear: Whether it is a linear layer, as in a transformer.
    """
    outputs, group_width, taps = weights.shape
    channels = len(inputs.low)
    groups = channels // group_width
    is_depthwise = groups == channels == outputs > 1

    ranges = _not_too_narrow(np.maximum(inputs.high, -inputs.low))
    if is_depthwise:  # each channel's weights have a scale of their own, so they can make up for any gain
        gains = ranges.max() / ranges
    elif is_linear:  # a few channels are far larger than the rest, and the input and the weights share that burden
        gains = np.sqrt(_not_too_narrow(np.abs(weights).max(axis=(0, 2))) / ranges)
    else:
        gains = np.ones_like(ranges)
    low = min(0, (inputs.low * gains).min())
    high = max(SMALLEST_RANGE, (inputs.high * gains).max())
    step = float(high - low) / LARGEST_INPUT

    # The input channel that each weight reads, as (outputs, inputs of a group).
    channel_of = np.arange(channels).reshape(groups, group_width).repeat(outputs // groups, axis=0)
    scaled = weights / gains[channel_of][..., None]
    largest = LARGEST_WEIGHT if is_depthwise else LARGEST_PAIRED_WEIGHT  # depthwise kernels widen before they add
    least_scales = np.abs(bias) / (step * LARGEST_BIAS) + TINY
    scales = np.maximum(np.abs(scaled).max(axis=(1, 2)) / largest, least_scales)
    exact = scaled / scales[:, None, None]

    samples = inputs.samples * gains
    if groups == 1 and taps == 1:
        rounded = _round_with_feedback(exact[..., 0], samples / step, largest)[..., None]
    else:
        rounded = exact.round()
    mean_error = scales * ((rounded - exact).sum(axis=2) * samples.mean(axis=0)[channel_of]).sum(axis=1)
    needed_gains = gains if is_depthwise or is_linear else None
    return Int8Layer(needed_gains, step, round(-low / step), rounded.astype(np.int8), scales, bias - mean_error)


def _not_too_narrow(ranges: Array) -> Array:
    return np.maximum(ranges, max(NARROWEST_RANGE * ranges.max(), SMALLEST_RANGE))


def _round_with_feedback(weights: Array, samples: Array, largest: int) -> Array:
    """Round (outputs, inputs) weights one input at a time, while the inputs that vary with it make up for its error."""
    centred = samples - samples.mean(axis=0)
    covariance = (centred.T @ centred).astype(np.float64) / len(samples)
    covariance += np.eye(len(covariance)) * (DAMPING * covariance.diagonal().mean() + 1)  # 1 is the inputs' own step
    spread = np.linalg.cholesky(np.linalg.inv(covariance)).astype(np.float32)

    by_input = np.ascontiguousarray(weights.T, np.float32)
    errors = np.zeros_like(by_input)
    for index, row in enumerate(by_input):
        wanted = row - spread[index, :index] @ errors[:index]
        row[:] = wanted.round().clip(-largest, largest)
        errors[index] = (wanted - row) / spread[index, index]
    return by_input.T
