"""What the scripts are written with."""

from typing import TYPE_CHECKING, Any

import onnxscript
from onnx import TensorProto
from onnxscript.values import Opset

from intarsia.storage.onnx_end_to_end import DOMAIN

__all__ = ["DOUBLE", "FLOAT", "INT32", "INT64", "UINT8", "Tensor", "op", "script"]

if TYPE_CHECKING:
    Tensor = Any
else:
    Tensor = onnxscript.onnx_types.TensorType  # of any type and shape

op: Any = onnxscript.opset18
FLOAT = TensorProto.FLOAT
DOUBLE = TensorProto.DOUBLE
INT32 = TensorProto.INT32
INT64 = TensorProto.INT64
UINT8 = TensorProto.UINT8


def script() -> Any:
    """The decorator that compiles a function to ONNX."""
    return onnxscript.script(Opset(DOMAIN, 1), default_opset=op)
