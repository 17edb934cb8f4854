"""Putting a model's steps together, in one graph from "image" to "mask"."""

import base64
import math

import numpy as np
import onnx
from onnx import helper

from intarsia.classes import VOID
from intarsia.exporting.end_to_end.decoding import NO_THRESHOLD, decode
from intarsia.exporting.end_to_end.fitting import boxed_logits, smoothly_resized, with_shorter_side
from intarsia.exporting.end_to_end.resizing import input_size, rescale, resize_once, size_of
from intarsia.exporting.end_to_end.running import letterboxed_logits, tiled_logits
from intarsia.exporting.end_to_end.script import FLOAT
from intarsia.exporting.end_to_end.specks import without_specks
from intarsia.exporting.end_to_end.steps import Steps
from intarsia.inference.forward import DEFAULT_TILE, LARGEST_WHOLE
from intarsia.storage.card import Card, Fitting, Preprocessing
from intarsia.storage.decisions import Decisions
from intarsia.storage.onnx_end_to_end import DOMAIN, NETWORK, SHELL_KEY, WEIGHT
from intarsia.storage.onnx_writing import with_card


def end_to_end_bytes(card: Card, content: bytes) -> bytes:
    """The content of an end-to-end file.

    Args:
        card: The model's description, with its `end_to_end_scale`.
        content: The bytes of an ONNX file that holds its network alone.
    """
    preprocessing = card.preprocessing
    scale = float(card.end_to_end_scale or 1)
    steps = Steps()
    image = steps.add("Cast", "image", to=FLOAT)
    if preprocessing.bands == 1:
        image = steps.add("Unsqueeze", image, [2])
    size = steps.add(size_of, image)
    if preprocessing.fitting:
        logits = _add_fitted(steps, card, image, preprocessing.fitting)
    elif preprocessing.letterbox:
        logits = _add_letterboxed(steps, card, image)
    else:
        working_size = _add_input_size(steps, preprocessing, size, scale * preprocessing.scale)
        if scale != 1:
            image = steps.add(rescale, image, scale, _levels(preprocessing))
        logits = _add_tiled(steps, card, image, working_size)
    mask = _add_decisions(steps, card, logits, size, scale)
    steps.add("Identity", mask, output="mask")

    sides: list[str | int] = ["height", "width"]
    image_type = helper.np_dtype_to_tensor_dtype(np.dtype(preprocessing.dtype))
    image_shape = sides if preprocessing.bands == 1 else [*sides, preprocessing.bands]
    inputs = [helper.make_tensor_value_info("image", image_type, image_shape)]
    outputs = [helper.make_tensor_value_info("mask", onnx.TensorProto.UINT8, sides)]
    network = onnx.load_from_string(content)
    model = helper.make_model(
        helper.make_graph(steps.nodes, "end_to_end", inputs, outputs),
        functions=[*network.functions, *(steps.functions | {NETWORK: _as_function(network)}).values()],
        opset_imports=[*network.opset_import, helper.make_opsetid(DOMAIN, 1)],
        ir_version=network.ir_version,
    )
    for field in ("node", "initializer"):
        network.graph.ClearField(field)
    network.ClearField("metadata_props")
    return with_card(model, card, {SHELL_KEY: base64.b64encode(network.SerializeToString()).decode()})


def _as_function(network: onnx.ModelProto) -> onnx.FunctionProto:
    """The network in the form that `network_inside` reads."""
    weights = [
        helper.make_node("Constant", [], [tensor.name], name=WEIGHT + tensor.name, value=tensor)
        for tensor in network.graph.initializer
    ]
    nodes = [*weights, *network.graph.node]
    return helper.make_function(DOMAIN, NETWORK, ["image"], ["scores"], nodes, list(network.opset_import))


def _add_input_size(steps: Steps, preprocessing: Preprocessing, size: str, scale: float) -> str:
    return steps.add(input_size, size, scale, preprocessing.smallest_side, preprocessing.multiple)


def _add_tiled(steps: Steps, card: Card, image: str, working_size: str | tuple[int, int]) -> str:
    preprocessing = card.preprocessing
    levels = _levels(preprocessing)
    usual_tile = preprocessing.tile or DEFAULT_TILE
    tile = preprocessing.input_shape((usual_tile, usual_tile), scale=1)
    largest_whole = min(LARGEST_WHOLE, usual_tile**2)
    return steps.add(
        tiled_logits, image, working_size, levels, tile, largest_whole, preprocessing.multiple, card.stride
    )


def _add_letterboxed(steps: Steps, card: Card, image: str) -> str:
    preprocessing = card.preprocessing
    box = preprocessing.letterbox or ()
    canvas = preprocessing.input_shape(box, scale=1)
    return steps.add(
        letterboxed_logits, image, canvas, _levels(preprocessing), box, _bar_value(preprocessing), card.stride
    )


def _add_fitted(steps: Steps, card: Card, image: str, fitting: Fitting) -> str:
    preprocessing = card.preprocessing
    if fitting.fit == "letterbox":
        return steps.add(boxed_logits, image, fitting.size, _bar_value(preprocessing))
    if fitting.fit == "stretch":
        stretched = steps.add(resize_once, image, fitting.size, _levels(preprocessing))
        return _add_tiled(steps, card, stretched, fitting.size)
    size = steps.add(with_shorter_side, image, min(fitting.size))
    working_size = _add_input_size(steps, preprocessing, size, 1.0)
    return _add_tiled(steps, card, steps.add(smoothly_resized, image, size), working_size)


def _add_decisions(steps: Steps, card: Card, logits: str, size: str, scale: float) -> str:
    classes = card.classes
    decisions = (card.decisions or Decisions()).at_scale(scale)
    thresholds = [decisions.thresholds.get(name, NO_THRESHOLD) for name in classes.names]
    mask = steps.add(decode, logits, size, np.array(thresholds, np.float32), card.preprocessing.softmax_first)

    background = decisions.background_in(classes)
    min_areas = np.zeros(VOID + 1, np.float32)
    for index, area in classes.by_index(decisions.min_areas).items():
        min_areas[index] = 0 if index == background else math.ceil(area)
    if not min_areas.any():
        return mask
    return steps.add(without_specks, mask, min_areas, len(classes), VOID if background is None else background)


def _bar_value(preprocessing: Preprocessing) -> float:
    return float(np.array(preprocessing.bar_value).astype(preprocessing.dtype))


def _levels(preprocessing: Preprocessing) -> int:
    dtype = np.dtype(preprocessing.dtype)
    return np.iinfo(dtype).max if dtype.kind == "u" else 0
