"""Building a graph from calls of scripts."""

from typing import Any

import numpy as np
import onnx
from onnx import helper

from intarsia.storage.onnx_end_to_end import DOMAIN


class Steps:
    """A graph that is built one step at a time."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.functions: dict[str, onnx.FunctionProto] = {}

    def add(self, operation: Any, *arguments: Any, output: str = "", **attributes: Any) -> str:
        """Add a step, and return the name of its result.

        Args:
            operation: A script, or the name of one of ONNX's operators.
            *arguments: The names of earlier results, or numbers and arrays.
            output: A name for the result, which otherwise gets a new one.
            **attributes: An operator's attributes.
        """
        inputs = [argument if isinstance(argument, str) else self._constant(argument) for argument in arguments]
        if isinstance(operation, str):
            name, domain = operation, ""
        else:
            name, domain = operation.name, DOMAIN
            self.functions |= {function.name: function for function in _with_callees(operation)}
        output = output or f"step_{len(self.nodes)}"
        self.nodes.append(helper.make_node(name, inputs, [output], domain=domain, **attributes))
        return output

    def _constant(self, value: Any) -> str:
        output = f"constant_{len(self.nodes)}"
        self.nodes.append(
            helper.make_node("Constant", [], [output], value=onnx.numpy_helper.from_array(np.array(value)))
        )
        return output


def _with_callees(script: Any) -> list[onnx.FunctionProto]:
    functions = [*script.to_model_proto().functions, script.to_function_proto()]
    for function in functions:  # ONNX Script overlooks the calls inside a loop or a branch
        if all(opset.domain != DOMAIN for opset in function.opset_import):
            function.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    return functions
