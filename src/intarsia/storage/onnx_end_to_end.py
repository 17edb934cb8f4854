"""Taking the network out of an end-to-end file, which holds it as an ONNX function.

The predictor runs that network as it does any other, so every option and every kind of result works with such a file.
This reads protobuf's wire format itself, because the small install for predicting has no onnx package.
"""

import base64
from collections.abc import Iterator

DOMAIN = "intarsia"  # of the functions in an end-to-end file
NETWORK = "network"  # the function's name
WEIGHT = "weight:"  # a function has no initializers, so each is a constant whose node's name begins with this
SHELL_KEY = "intarsia.network"  # metadata: the network's own model without its nodes and weights, in base64

# The numbers of the fields in onnx.proto.
MODEL_GRAPH = 7
MODEL_METADATA = 14
MODEL_FUNCTION = 25
ENTRY_KEY = 1
ENTRY_VALUE = 2
FUNCTION_NAME = 1
FUNCTION_NODE = 7
NODE_NAME = 3
NODE_ATTRIBUTE = 5
ATTRIBUTE_TENSOR = 5
GRAPH_NODE = 1
GRAPH_INITIALIZER = 5

HAS_LENGTH = 2  # the wire type of strings and messages. The other fields that are passed over are all varints.


def network_inside(content: bytes) -> bytes:
    """The bytes of an ONNX model that holds the network alone.

    Args:
        content: The bytes of an end-to-end file.
    """
    entries = _values(memoryview(content), MODEL_METADATA)
    shell = next(_first(entry, ENTRY_VALUE) for entry in entries if _first(entry, ENTRY_KEY) == SHELL_KEY.encode())
    functions = _values(memoryview(content), MODEL_FUNCTION)
    network = next(function for function in functions if _first(function, FUNCTION_NAME) == NETWORK.encode())
    graph = []
    for node in _values(network, FUNCTION_NODE):
        if bytes(_first(node, NODE_NAME)).startswith(WEIGHT.encode()):
            graph.append(_field(GRAPH_INITIALIZER, _first(_first(node, NODE_ATTRIBUTE), ATTRIBUTE_TENSOR)))
        else:
            graph.append(_field(GRAPH_NODE, node))
    return base64.b64decode(shell) + _field(MODEL_GRAPH, b"".join(graph))  # protobuf merges the two graphs


def _values(message: memoryview, number: int) -> Iterator[memoryview]:
    """Each string or message that a message has in one field."""
    while message:
        tag, message = _read_varint(message)
        length, message = _read_varint(message)
        if tag & 7 == HAS_LENGTH:
            if tag >> 3 == number:
                yield message[:length]
            message = message[length:]


def _first(message: memoryview, number: int) -> memoryview:
    return next(_values(message, number), memoryview(b""))


def _field(number: int, value: bytes | memoryview) -> bytes:
    return _varint(number << 3 | HAS_LENGTH) + _varint(len(value)) + value


def _read_varint(message: memoryview) -> tuple[int, memoryview]:
    """A number, and what follows it. Each byte holds seven bits, the lowest first, and whether more are to come."""
    if message[0] < 128:
        return message[0], message[1:]
    higher, rest = _read_varint(message[1:])
    return higher * 128 + message[0] - 128, rest


def _varint(number: int) -> bytes:
    higher, lowest = divmod(number, 128)
    return bytes([lowest + 128]) + _varint(higher) if higher else bytes([lowest])
