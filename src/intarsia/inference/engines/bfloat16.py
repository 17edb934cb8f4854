"""Running a float model in bf16, which is about twice as fast where the processor has it, if it passes a check."""

import numpy as np

from intarsia.classes import Array
from intarsia.inference.engines.onnx_runtime import OnnxRuntimeEngine
from intarsia.inference.engines.open_vino import CompiledNetwork, OpenVinoEngine, Runner, Variant, import_openvino
from intarsia.inference.inputs import synthetic_image
from intarsia.inference.preprocess import as_batch
from intarsia.storage.card import Card
from intarsia.utils.console import log
from intarsia.utils.resources import processor_flags

PROBE_SIZE = (256, 256)  # for a network that is compiled for any size
LARGEST_ERROR = 0.025  # of the logits, as a share of their spread


class Bfloat16Engine(OpenVinoEngine):
    """OpenVINO in bf16. Each compiled network is first compared with fp32, which takes its place if they differ much.

    The comparison is on a synthetic image, so that its outcome does not depend on which input happens to come first.

    Args:
        content: The bytes of a float ONNX file.
        card: The model's description.
    """

    def __init__(self, content: bytes, card: Card) -> None:
        super().__init__(content)
        self._card = card

    def _compile(self, variant: Variant) -> Runner:
        preprocessing = self._card.preprocessing
        images, _, *size = variant.shape or (1, preprocessing.bands, *preprocessing.input_shape(PROBE_SIZE, scale=1))
        image = synthetic_image(preprocessing, (size[0], size[1])).astype(variant.dtype)
        probe = as_batch(image).repeat(images, axis=0)
        expected = OnnxRuntimeEngine(self._content).infer(probe, shared=False)
        try:
            network = CompiledNetwork(self._content, variant, "bf16")
            if relative_error(network(probe), expected) <= LARGEST_ERROR:
                return network
        except RuntimeError, MemoryError:  # a layer without a bf16 kernel
            pass
        log.info("This model is not accurate in bf16, so it runs in fp32.")
        return super()._compile(variant)


def has_bfloat16() -> bool:
    """Whether the processor has instructions for bf16. `ONEDNN_MAX_CPU_ISA` can hide them."""
    flags = processor_flags()
    if flags and not any("bf16" in flag for flag in flags):  # which saves importing OpenVINO
        return False
    openvino = import_openvino()
    return bool(openvino.Core().get_property("CPU", "INFERENCE_PRECISION_HINT") == openvino.Type.bf16)


def suits_bfloat16(card: Card) -> bool:
    """Whether a float model may be tried in bf16.

    Its 8 bits cannot hold deeper pixels. A tuned model's thresholds may lie a hair from what they must catch. And a
    model from another project, which has no description of its training images, must give that project's masks.

    Args:
        card: The model's description.
    """
    return card.preprocessing.dtype == "uint8" and card.decisions is None and card.resolution is not None


def relative_error(found: Array, expected: Array) -> float:
    """The root mean square error of some logits, over the spread of the true ones between the classes.

    Args:
        found: (images, classes, rows, columns) logits. If any is not a number, nor is the result.
        expected: The true logits.
    """
    return float(np.sqrt(np.square(found - expected).mean() / expected.var(axis=1).mean()))
