"""The `convert` command: copy a dataset into any format that has a writer."""

from pathlib import Path
from typing import Any

from intarsia.data.dataset import Data, open_dataset
from intarsia.data.formats import WRITERS
from intarsia.errors import require_choice
from intarsia.utils.console import log
from intarsia.utils.files import PathLike, atomic, require_empty, require_outside


def convert(data: Data, *, to: str, out: PathLike, **data_options: Any) -> Path:
    """Write a copy of a dataset in another format. Images are copied byte for byte.

    Args:
        data: A dataset's folder, its manifest, or an open dataset.
        to: The format to write: `voc`, `folders`, `labelme` or `coco`.
        out: A new or empty folder outside the dataset. It is written whole or not at all.
        **data_options: `format`, `classes` and `void`, as for `open_dataset`.

    Returns:
        The folder that was written.
    """
    require_choice("format to convert to", to, WRITERS)
    out = Path(out)
    require_empty(out)
    dataset = open_dataset(data, **data_options)
    require_outside(out, dataset.root)
    dataset.require_valid()
    if dataset.unlabelled:
        log.warning("The %d unlabelled image(s) are not copied.", len(dataset.unlabelled))

    write = WRITERS[to]
    with atomic(out.resolve()) as folder:
        write(dataset, folder)
    return out
