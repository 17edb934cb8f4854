"""Opening our ONNX files, and checking that they are whole, ours, and of a format that this release knows."""

import json
import os
import zlib
from functools import cache
from pathlib import Path
from typing import Any

from intarsia.errors import FileError
from intarsia.storage.card import CARD_KEY, Card
from intarsia.storage.onnx_end_to_end import network_inside

MAX_MODEL_BYTES = 2**31  # protobuf's own limit
UNREADABLE = "is damaged, or is not an intarsia model. Give a run folder, or a model file from one."
LOG_FATAL_ONLY = 4  # ONNX Runtime's highest log severity

# A file ends with a seal, which holds a checksum of all that comes before it. The seal is one more `metadata_props`
# entry in protobuf's wire format, so appending it keeps the file valid ONNX.
CHECKSUM_KEY = "intarsia.crc32"
CHECKSUM_DIGITS = 8
SEAL_PREFIX = b"".join(
    [
        b"\x72\x1a",  # the model's field 14, `metadata_props`, of 26 bytes
        b"\x0a\x0e" + CHECKSUM_KEY.encode(),  # the entry's field 1, its key, of 14 bytes
        b"\x12\x08",  # the entry's field 2, its value, of 8 bytes
    ]
)
CARD_PREFIX = b"\x0a\x08" + CARD_KEY.encode() + b"\x12"  # in the same format, the card's key and the start of its value
MORE_BYTES_BIT = 0x80  # is set in each byte of a protobuf number but the last


def seal_of(content: bytes | memoryview) -> bytes:
    """The bytes to append to an ONNX file, so that damage to it can be detected.

    Args:
        content: The serialised model.
    """
    checksum = f"{zlib.crc32(content):0{CHECKSUM_DIGITS}x}"
    return SEAL_PREFIX + checksum.encode()


def is_checkpoint(file: Path) -> bool:
    """Whether a model file is a checkpoint. Any other is taken for ONNX.

    Args:
        file: The model file.
    """
    return file.suffix == ".safetensors"


@cache
def import_onnxruntime() -> Any:
    """Import ONNX Runtime with its telemetry turned off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # Windows builds do not read the variable
    return onnxruntime


def open_session(content: bytes, threads: int, *, optimise: bool = True, save_to: Path | None = None) -> Any:
    """Open an ONNX Runtime session on the CPU.

    Args:
        content: The serialised model.
        threads: The number of threads that one call may use.
        optimise: Rewrite the graph for speed. A session opens sooner without this.
        save_to: Write the rewritten graph to this file, using only the rewrites that leave it standard ONNX.
    """
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = LOG_FATAL_ONLY
    options.enable_mem_pattern = False  # it would keep a plan and a block of memory for each image size

    levels = onnxruntime.GraphOptimizationLevel
    if save_to:
        options.graph_optimization_level = levels.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(save_to)
    elif optimise:
        options.graph_optimization_level = levels.ORT_ENABLE_ALL
    else:
        options.graph_optimization_level = levels.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def read_onnx(file: Path) -> tuple[Card, bytes]:
    """Read one of our ONNX files, and verify its seal.

    Args:
        file: The ONNX file.

    Returns:
        Its card, and its content. For an end-to-end file, that is the content of the network inside it.
    """
    if file.stat().st_size >= MAX_MODEL_BYTES:
        raise FileError(file, UNREADABLE)
    content = file.read_bytes()
    if _has_valid_seal(content):
        card = Card.from_json(_sealed_card_text(content), file)
    else:
        card = _unsealed_card(file, content)
    return card, network_inside(content) if card.end_to_end_scale else content


def _unsealed_card(file: Path, content: bytes) -> Card:
    """The card of a file that has no valid seal, which is refused unless it never had one."""
    try:
        metadata = _read_metadata(content)
    except Exception:  # ONNX Runtime's errors share no base class
        raise FileError(file, UNREADABLE) from None

    card = Card.from_json(metadata.get(CARD_KEY), file)
    if CHECKSUM_KEY in metadata:
        raise FileError(file, "is damaged, or was changed after it was written. Restore it or export it again.")
    return card


def _sealed_card_text(content: bytes) -> str | None:
    """Find the card in a file that we wrote. Opening a session for it would take longer than the first prediction."""
    start = content.rfind(CARD_PREFIX)
    if start < 0:
        return None
    start += len(CARD_PREFIX)
    while content[start] & MORE_BYTES_BIT:  # skip the value's length
        start += 1
    text = content[start + 1 :].decode("latin-1")
    _, end = json.JSONDecoder().raw_decode(text)
    return text[:end]


def _read_metadata(content: bytes) -> dict[str, str]:
    """Read through ONNX Runtime, because predicting does not require the onnx package."""
    session = open_session(content, threads=1, optimise=False)
    return session.get_modelmeta().custom_metadata_map


def _has_valid_seal(content: bytes) -> bool:
    seal_length = len(SEAL_PREFIX) + CHECKSUM_DIGITS
    before_seal = memoryview(content)[:-seal_length]  # a view, so that the model is not copied
    return content.endswith(seal_of(before_seal))
