"""The header of a safetensors file, read by hand because predicting does not require that package."""

import json
from pathlib import Path
from typing import Any

SIZE_BYTES = 8  # the file begins with the size of its JSON header, in this many bytes


def read_header(checkpoint: Path) -> tuple[dict[str, Any], int]:
    """The header, and the place in the file from which its tensors' offsets count.

    Args:
        checkpoint: The file.

    Raises:
        ValueError: The file is damaged.
    """
    with checkpoint.open("rb") as file:
        size = int.from_bytes(file.read(SIZE_BYTES), "little")
        size = min(size, checkpoint.stat().st_size)  # a damaged file can claim any size
        header = json.loads(file.read(size))
    if not isinstance(header, dict):
        raise ValueError("The header is not an object.")
    return header, SIZE_BYTES + size
