"""An end-to-end file that has been run alone, and compared with the predictor."""

from pathlib import Path

from intarsia.classes import Array
from intarsia.data.dataset import Dataset
from intarsia.exporting.agreement import images_to_compare, masks_of, require_agreement
from intarsia.exporting.end_to_end.assembly import end_to_end_bytes
from intarsia.inference.engines import OnnxRuntimeEngine
from intarsia.inference.predictor import Model
from intarsia.storage.card import Card
from intarsia.storage.onnx_file import open_session
from intarsia.utils.console import log
from intarsia.utils.resources import cores


def checked_end_to_end(out: Path, card: Card, network: bytes, dataset: Dataset | None) -> tuple[bytes, float]:
    """The content of an end-to-end file, and the share of pixels on which it agrees with `predict`.

    It also says what the graph leaves out.

    Args:
        out: The file that is to be written.
        card: The model's description, with its `end_to_end_scale`.
        network: The bytes of an ONNX file that holds its network alone.
        dataset: Real images to compare on, if there are any.
    """
    content = end_to_end_bytes(card, network)
    session = open_session(content, cores())

    def run_alone(image: Array) -> Array:
        return session.run(None, {"image": image[..., 0] if image.shape[2] == 1 else image})[0]

    predict = masks_of(Model(card, OnnxRuntimeEngine(network)))
    agreement = require_agreement(out, "predict's", predict, run_alone, images_to_compare(card, dataset))
    _say_limits(card)
    return content, agreement


def _say_limits(card: Card) -> None:
    if card.resolution and not card.preprocessing.letterbox:
        height, width = card.resolution.usual_shape
        log.info(
            "The graph does not estimate magnification, as predict does with other models. It takes every image at "
            "scale %g, relative to the training images (about %d×%d). For another camera, export with --scale.",
            card.end_to_end_scale,
            width,
            height,
        )
    if card.has_borders:
        log.info("The graph gives each pixel's class. Only predict splits touching objects at the learnt borders.")
