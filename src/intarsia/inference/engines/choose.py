"""Choosing and opening the engine for a model file."""

import ctypes
import math
import os
import platform
import sys
import threading
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from intarsia.classes import Array
from intarsia.errors import IntarsiaError, require_choice
from intarsia.inference.engines.base import BatchingEngine, Engine, largest_batch
from intarsia.inference.engines.bfloat16 import Bfloat16Engine, has_bfloat16, suits_bfloat16
from intarsia.inference.engines.onnx_runtime import OnnxRuntimeEngine
from intarsia.inference.engines.open_vino import OpenVinoEngine
from intarsia.storage.card import OWN_MODULE, Card
from intarsia.storage.onnx_file import is_checkpoint, read_onnx
from intarsia.utils.parallel import thread_count
from intarsia.utils.resources import cores, memory_limit, processor_flags

ENGINES = ("onnxruntime", "openvino", "torch")
SMALLEST_COMPILED_BYTES = 1 << 20  # a smaller network compiles in no time, and gains little from it
MOST_COMPILED_SHAPES = 6  # OpenVINO prepares kernels for each new shape, which takes longer than running them
MOST_BATCHED_SHAPES = 6  # with more, few images would meet in a batch, and the rest of it would be padding
SHORT_WORK_PER_CORE = 4e13  # pixels times the model's bytes; about a second for the default network and for dinov2
BYTES_PER_PIXEL = 16  # about what an image takes from its decoding to its overlay


def open_engine(file: Path, engine: str | None = None, device: str | None = None) -> tuple[Card, Engine]:
    """Read a model's description, and start an engine on its network.

    By default that is torch for a checkpoint or for long work on a GPU, and otherwise what `cpu_engine` chooses.

    Args:
        file: A checkpoint or an ONNX file.
        engine: One of `ENGINES`.
        device: Where to run. Only torch runs anywhere but on the CPU.
    """
    if engine is not None:
        require_choice("engine", engine, ENGINES)
    wants_gpu = device is not None and str(device) != "cpu"
    if wants_gpu and engine not in (None, "torch"):
        raise IntarsiaError(f"The {engine} engine runs on the CPU. Leave out --device, or use --engine torch.")
    if engine == "torch" or wants_gpu or (engine is None and is_checkpoint(file)):
        return _open_with_torch(file, device)

    if engine and not is_installed(engine):
        raise IntarsiaError(f"The {engine} engine is not installed. Install it with `pip install {engine}`.")
    if is_checkpoint(file):
        raise IntarsiaError(f"{file}: a checkpoint runs on torch. For {engine}, use `intarsia export` first.")
    card, content = read_onnx(file)
    is_our_choice = engine is None and device is None
    if is_our_choice and card.precision == "fp32" and card.model != OWN_MODULE and _may_have_gpu():
        return card, _GpuForLongWork(file, card, content)
    return card, cpu_engine(content, card, engine)


def cpu_engine(content: bytes, card: Card, engine: str | None = None) -> Engine:
    """Start an engine that runs an ONNX model on the CPU.

    Args:
        content: The bytes of an ONNX file.
        card: The model's description.
        engine: A named engine runs the model in the precision that it is stored in. By default it is OpenVINO for int8
            and for bf16, if it is installed, and otherwise ONNX Runtime.
    """
    is_int8 = card.precision == "int8"
    if engine is None and card.end_to_end_scale:  # engines round differently, and it must give the masks it gives alone
        engine = "onnxruntime"
    if engine == "openvino":
        return OpenVinoEngine(content, is_int8=is_int8)
    if engine == "onnxruntime" or not is_installed("openvino"):
        return OnnxRuntimeEngine(content)
    if len(content) < SMALLEST_COMPILED_BYTES:
        return OpenVinoEngine(content, is_int8=True) if is_int8 else OnnxRuntimeEngine(content)
    quick_to_start = OnnxRuntimeEngine(content)
    if not is_int8 and suits_bfloat16(card) and has_bfloat16():
        # Its masks differ a little from those of fp32, so even one image is worth compiling for.
        return _EitherEngine(quick_to_start, Bfloat16Engine(content, card), fewest_pixels=0)
    # With linear layers, as in a transformer, OpenVINO takes much more memory, and gains little without VNNI's int8.
    has_vnni = not processor_flags().isdisjoint({"avx_vnni", "avx512_vnni"})
    if b"MatMul" in content and not (is_int8 and has_vnni):
        return quick_to_start
    if is_int8:
        return _EitherEngine(quick_to_start, OpenVinoEngine(content, is_int8=True))
    return _EitherEngine(quick_to_start, OpenVinoEngine(content), is_close=True)


@dataclass
class _EitherEngine:
    """Two engines for one model, of which `engine_for_work` takes one. Neither does anything until it is used.

    Args:
        quick_to_start: ONNX Runtime, which needs no compiling.
        quick_to_run: OpenVINO.
        fewest_pixels: The least work that repays compiling, in the pixels of all the images.
        is_close: Whether OpenVINO leads only narrowly, and so only on work that is known to have a single shape.
    """

    quick_to_start: Engine
    quick_to_run: Engine
    fewest_pixels: int = 10_000_000
    is_close: bool = False

    def __post_init__(self) -> None:
        self._for_unknown_work = self.quick_to_start if self.is_close else self.quick_to_run
        self.name = self._for_unknown_work.name

    def infer(self, batch: Array, shared: bool) -> Array:
        return self._for_unknown_work.infer(batch, shared)


class _GpuForLongWork:
    """A GPU, which is started only when needed. Importing torch takes seconds, in which the CPU finishes short work."""

    def __init__(self, file: Path, card: Card, content: bytes) -> None:
        self._file = file
        self._card = card
        self._content = content
        self._quick_to_start = OnnxRuntimeEngine(content)  # in fp32, as the GPU is
        self._started: Engine | None = None
        self._lock = threading.Lock()
        self.name = "torch"

    def infer(self, batch: Array, shared: bool) -> Array:
        return self.started().infer(batch, shared)

    def for_pixels(self, pixels: int) -> Engine:
        is_short = pixels * len(self._content) <= SHORT_WORK_PER_CORE * cores()
        return self._quick_to_start if is_short else self.started()

    def started(self) -> Engine:
        with self._lock:
            if self._started is None and _torch_has_gpu():
                _, self._started = _open_with_torch(self._file, None)
            if self._started is None:  # there is a driver, but this build of torch cannot use it
                self._started = cpu_engine(self._content, self._card)
            return self._started


def engine_for_unknown_work(engine: Engine) -> Engine:
    """The engine for a stream of images whose length is not known.

    Args:
        engine: What `open_engine` gave.
    """
    return engine.started() if isinstance(engine, _GpuForLongWork) else engine


def engine_for_work(engine: Engine, pixels: int, shapes: int, *, allow_bfloat16: bool = True) -> Engine:
    """The engine for work that is known beforehand. An engine that the user named is kept.

    Args:
        engine: What `open_engine` gave.
        pixels: How many pixels all the images have together.
        shapes: How many different shapes of input the network will be given, at most.
        allow_bfloat16: False for work that needs fp32, even if the model that was opened does not.
    """
    if isinstance(engine, _GpuForLongWork):
        engine = engine.for_pixels(pixels)
    if isinstance(engine, _EitherEngine):
        most_shapes = 1 if engine.is_close else MOST_COMPILED_SHAPES
        compiling_repays = pixels >= engine.fewest_pixels and shapes <= most_shapes
        is_allowed = allow_bfloat16 or not isinstance(engine.quick_to_run, Bfloat16Engine)
        engine = engine.quick_to_run if compiling_repays and is_allowed else engine.quick_to_start
    if isinstance(engine, OpenVinoEngine) and shapes > 1:
        engine.expect_many_shapes()
    if isinstance(engine, BatchingEngine) and shapes > MOST_BATCHED_SHAPES:
        engine = copy(engine)
        engine.largest_batch = 1
    return engine


def callers_for(engine: Engine, shapes: Sequence[tuple[int, ...]] = ()) -> int:
    """How many threads should give images to an engine at once. A lone one should let each call use every core.

    Args:
        engine: The engine that they share.
        shapes: The height and width of each image, if they are known.
    """
    threads = thread_count()
    callers = threads + largest_batch(engine) - 1  # some wait for their batch, while the rest read and write
    if engine.name == "openvino":
        callers += 1  # it runs on its own threads, and one more caller keeps them busy
    if not shapes:
        return callers
    bytes_each = BYTES_PER_PIXEL * max(map(math.prod, shapes))
    at_once = min(len(shapes), memory_limit() // 2 // bytes_each)
    return 1 if at_once <= max(1, threads // 4) else min(callers, at_once)


def is_installed(engine: str) -> bool:
    """Whether an engine's package is there. It is not imported.

    Args:
        engine: One of `ENGINES`.
    """
    return find_spec(engine) is not None


def _torch_has_gpu() -> bool:
    from intarsia.utils.devices import choose_device

    return choose_device(None).type != "cpu"


def _may_have_gpu() -> bool:
    """A cheap look for Apple silicon or a CUDA driver, since asking torch takes seconds."""
    if not is_installed("torch"):
        return False
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
        return driver.cuInit(0) == 0
    except OSError:
        return False


def _open_with_torch(file: Path, device: str | None) -> tuple[Card, Engine]:
    if not is_installed("torch"):
        raise IntarsiaError(f"{file}: this needs torch, which is not installed. Give an ONNX file and use the CPU.")
    from intarsia.inference.engines.pytorch import TorchEngine
    from intarsia.storage.checkpoint import read_network
    from intarsia.utils.devices import choose_device, torch_memory_errors

    chosen = choose_device(device)
    card, module = read_network(file)
    try:
        with torch_memory_errors():
            return card, TorchEngine(module, chosen)
    except MemoryError:
        raise IntarsiaError(f"The device '{chosen}' has no room for the model. Free it, or use --device cpu.") from None
