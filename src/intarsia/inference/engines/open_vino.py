"""OpenVINO as an engine: the fastest on a CPU, once it has compiled the network."""

import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from intarsia.classes import Array
from intarsia.inference.engines.base import as_memory_error
from intarsia.inference.engines.onnx_runtime import OnnxRuntimeEngine
from intarsia.utils.parallel import thread_count
from intarsia.utils.resources import cores, processor_flags

KERNELS_KEPT = 1000  # by each stream, for inputs of many sizes; OpenVINO's own 5000 take hundreds of megabytes

Runner = Callable[[Array], Array]  # from a batch to its logits


class Variant(NamedTuple):
    """What a network is compiled for.

    Args:
        shape: The (images, bands, height, width) of every batch, or None for any.
        dtype: The type of the pixels.
        shared: Whether each call takes only its own cores.
    """

    shape: tuple[int, ...] | None
    dtype: np.dtype
    shared: bool


class OpenVinoEngine:
    """Runs an ONNX model on the CPU, in the precision that it is stored in.

    The network is compiled for the first shape that comes, which makes it faster. If a second shape comes, it is
    compiled once more, for any shape. So neither the time nor the memory grows with the number of sizes.

    Args:
        content: The bytes of an ONNX file.
        is_int8: Whether the model is quantised.
    """

    name = "openvino"

    def __init__(self, content: bytes, *, is_int8: bool = False) -> None:
        self._content = content
        self._is_int8 = is_int8
        self._first_shape: tuple[int, ...] | None = None
        self._has_many_shapes = False
        self._runners: dict[Variant, Runner] = {}
        self._lock = threading.RLock()

    def infer(self, batch: Array, shared: bool) -> Array:
        """See `Engine.infer`."""
        return self._runner_for(batch, shared)(batch)

    def expect_many_shapes(self) -> None:
        """Compile for any shape from now on. Calling this first keeps the rounding independent of the inputs' order."""
        with self._lock:
            if not self._has_many_shapes:
                self._has_many_shapes = True
                self._runners.clear()

    def _runner_for(self, batch: Array, shared: bool) -> Runner:
        with self._lock:
            self._first_shape = self._first_shape or batch.shape
            if batch.shape != self._first_shape:
                self.expect_many_shapes()
            variant = Variant(None if self._has_many_shapes else batch.shape, batch.dtype, shared)
            if variant not in self._runners:
                self._runners[variant] = self._compile(variant)
            return self._runners[variant]

    def _compile(self, variant: Variant) -> Runner:
        # OpenVINO can crash on this combination (openvinotoolkit/openvino#37577).
        if self._is_int8 and variant.shape is None and "amx_int8" in processor_flags():
            safe_engine = OnnxRuntimeEngine(self._content)
            return lambda batch: safe_engine.infer(batch, variant.shared)
        return CompiledNetwork(self._content, variant, "f32")


class CompiledNetwork:
    """A network that OpenVINO has compiled. Several threads may call it at once.

    Args:
        content: The bytes of an ONNX file.
        variant: The batches that it will take.
        precision: That of the float layers: `f32` or `bf16`.
    """

    def __init__(self, content: bytes, variant: Variant, precision: str) -> None:
        settings = {
            "INFERENCE_PRECISION_HINT": precision,
            "NUM_STREAMS": str(thread_count() if variant.shared else 1),
            "INFERENCE_NUM_THREADS": cores(),
            "ENABLE_CPU_PINNING": False,  # our own threads, and other programs, need the same cores
            "CPU_RUNTIME_CACHE_CAPACITY": KERNELS_KEPT,
        }
        if variant.shared:
            settings["ENABLE_HYPER_THREADING"] = True
        core = import_openvino().Core()
        self._compiled = core.compile_model(_specialised(core.read_model(content), variant), "CPU", settings)
        self._of_thread = threading.local()  # a request runs one batch at a time
        self._first_call = threading.Lock()
        self._has_run = False

    def __call__(self, batch: Array) -> Array:
        """The logits of (images, bands, height, width) pixels."""
        if not self._has_run:
            with self._first_call:  # OpenVINO's bindings can deadlock if two threads make the first call at once
                if not self._has_run:
                    logits = self._run(batch)
                    self._has_run = True
                    return logits
        return self._run(batch)

    def _run(self, batch: Array) -> Array:
        channels_last = np.require(batch.transpose(0, 2, 3, 1), requirements=("C_CONTIGUOUS", "WRITEABLE"))
        with as_memory_error(RuntimeError):
            if not hasattr(self._of_thread, "request"):
                self._of_thread.request = self._compiled.create_infer_request()
            return self._of_thread.request.infer([channels_last], share_inputs=True)[0].transpose(0, 3, 1, 2)


def import_openvino() -> Any:
    """Import OpenVINO with its telemetry turned off."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    import openvino

    return openvino


def _specialised(model: Any, variant: Variant) -> Any:
    """The model with its channels last at both ends, as images are decoded and as logits are. Bytes stay bytes."""
    openvino = import_openvino()
    if variant.shape:
        # `model.reshape` would work out every node's shape, which `build` does again.
        model.get_parameters()[0].set_partial_shape(openvino.PartialShape(list(variant.shape)))
        for node in model.get_ops():
            if node.get_type_name() == "Interpolate":
                # Folding the resizing of a transformer's position table takes seconds. Left alone, it is run just once.
                node.get_rt_info()["DisableConstantFolding_0"] = True
    steps = openvino.preprocess.PrePostProcessor(model)
    steps.input().tensor().set_element_type(openvino.Type(variant.dtype))
    for end in (steps.input(), steps.output()):
        end.tensor().set_layout(openvino.Layout("NHWC"))
        end.model().set_layout(openvino.Layout("NCHW"))
    return steps.build()
