"""The format that `torch.save` wrote before 1.6, as bubbliiiing's users still do.

torch opens it only by running its pickle unchecked. So it is repacked as the present zip archive, which `weights_only`
can open. The pickle's instructions are only listed here, and never carried out.

The old format is five pickles: three of a header, the content, and the keys of its storages. Each storage follows, as a
count and that many values.
"""

import io
import pickletools
import zipfile
from typing import Any, BinaryIO

HEADER_PICKLES = 3
COUNT_BYTES = 8
VALUE_BYTES = {
    "torch DoubleStorage": 8,
    "torch LongStorage": 8,
    "torch FloatStorage": 4,
    "torch IntStorage": 4,
    "torch HalfStorage": 2,
    "torch BFloat16Storage": 2,
    "torch ShortStorage": 2,
    "torch CharStorage": 1,
    "torch ByteStorage": 1,
    "torch BoolStorage": 1,
}


def as_archive(old: BinaryIO) -> io.BytesIO:
    """The same checkpoint in the present format. Any other file raises some exception.

    Args:
        old: A checkpoint in the old format.
    """
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for _ in range(HEADER_PICKLES):
            list(pickletools.genops(old))
        content, storage_types = _read_content(old)
        archive.writestr("archive/data.pkl", content)
        archive.writestr("archive/version", "3")
        keys = [argument for _, argument, _ in pickletools.genops(old) if isinstance(argument, str)]
        for key in keys:
            count = int.from_bytes(old.read(COUNT_BYTES), "little")
            archive.writestr(f"archive/data/{key}", old.read(count * VALUE_BYTES[storage_types[key]]))
    packed.seek(0)
    return packed


def _read_content(old: BinaryIO) -> tuple[bytes, dict[str, str]]:
    """The content's pickle as the present format has it, and the type of each storage by its key.

    A storage is referred to as ("storage", type, key, device, count, None). The present format leaves out the None.
    """
    start = old.tell()
    instructions = list(pickletools.genops(old))
    end = old.tell()
    old.seek(start)
    content = bytearray(old.read(end - start))

    pushed: list[Any] = []  # the argument of each instruction
    memo = {}
    storage_types = {}
    latest_none = 0
    unwanted = []
    for opcode, argument, position in instructions:
        if opcode.name in ("BINPUT", "LONG_BINPUT"):
            memo[argument] = pushed[-1]
        elif opcode.name in ("BINGET", "LONG_BINGET"):
            pushed.append(memo[argument])
        elif opcode.name == "NONE":
            latest_none = (position or 0) - start
        elif opcode.name == "BINPERSID" and pushed[-6] == "storage":
            storage_type, key, _device, _count, _tuple = pushed[-5:]
            storage_types[key] = storage_type
            unwanted.append(latest_none)
        else:
            pushed.append(argument)
    for place in reversed(unwanted):
        del content[place]
    return bytes(content), storage_types
