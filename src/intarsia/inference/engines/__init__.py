"""Engines run a network, and each has a file of its own. Import `pytorch` only where it is needed: it loads torch."""

from intarsia.inference.engines.base import BatchingEngine, Engine, infer_image, largest_batch
from intarsia.inference.engines.choose import (
    ENGINES,
    callers_for,
    cpu_engine,
    engine_for_unknown_work,
    engine_for_work,
    is_installed,
    open_engine,
)
from intarsia.inference.engines.onnx_runtime import OnnxRuntimeEngine, float_feed
from intarsia.inference.engines.open_vino import OpenVinoEngine

__all__ = [
    "ENGINES",
    "BatchingEngine",
    "Engine",
    "OnnxRuntimeEngine",
    "OpenVinoEngine",
    "callers_for",
    "cpu_engine",
    "engine_for_unknown_work",
    "engine_for_work",
    "float_feed",
    "infer_image",
    "is_installed",
    "largest_batch",
    "open_engine",
]
