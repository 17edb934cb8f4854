"""Making our ONNX files from a finished graph, and deciding where one may be written. Neither needs torch."""

import os
from collections.abc import Mapping
from pathlib import Path

import onnx

from intarsia.errors import FileError
from intarsia.storage.card import CARD_KEY, Card
from intarsia.storage.onnx_file import read_onnx, seal_of
from intarsia.storage.run_folder import RunFolder


def with_card(graph: onnx.ModelProto, card: Card, metadata: Mapping[str, str] | None = None) -> bytes:
    """The content of an ONNX file that holds a graph, the model's description and a checksum.

    Args:
        graph: A graph with its weights. Its metadata is replaced.
        card: The model's description.
        metadata: Further entries for its metadata.
    """
    onnx.helper.set_model_props(graph, {CARD_KEY: card.to_json(), **(metadata or {})})
    graph.producer_name = "intarsia"
    graph.producer_version = ""
    content = graph.SerializeToString()
    return content + seal_of(content)


def require_replaceable(out: Path, source: Path, overwrite: bool) -> None:
    """Refuse an `out` that a model may not be written to. Only an earlier export is replaced, and only on request.

    Args:
        out: The file to write.
        source: The file of the model that it is made from.
        overwrite: Whether the user asked to replace an earlier export.
    """
    if out.suffix != ".onnx":
        raise FileError(out, "does not end in .onnx. Give --out a file name such as model.onnx.")
    if not os.path.lexists(out):
        return
    run = RunFolder(out.parent)
    belongs_to_run = out == run.onnx and run.record.exists()
    if belongs_to_run or out.resolve() == source.resolve():
        raise FileError(out, "already exists, and is the model of a run or the one to export. Choose another --out.")
    if not _is_our_model(out):
        raise FileError(out, "already exists, and is not a model that intarsia wrote. Choose another --out.")
    if not overwrite:
        raise FileError(out, "already exists. Choose another --out, or pass --overwrite to replace it.")


def _is_our_model(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        read_onnx(path)
    except FileError:
        return False
    return True
