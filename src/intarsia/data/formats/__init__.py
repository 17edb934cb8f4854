"""The dataset formats, and how a folder's format is recognised.

To add a format, write one file or folder that exports a `Format`, and list it in `FORMATS`. The formats share
`mask_files/` (masks that patterns name), `shapes/` (shapes to masks), `pairing` (images to label files), and `writing`
(copying the images).
"""

from dataclasses import replace
from pathlib import Path

from intarsia.data.formats import camvid, cityscapes, coco, cvat, folders, geojson, label_studio, labelme, voc, yolo
from intarsia.data.formats.joining import refuse_to_choose
from intarsia.data.formats.unread import unread_labels
from intarsia.data.manifest.source import MANIFEST_NAME, Source, UnclearDataError
from intarsia.data.problems import NoLabelsError
from intarsia.data.sample import Problem
from intarsia.data.scan import FileTree, Layout
from intarsia.errors import FileError, require_choice
from intarsia.utils.parallel import or_error

# In the order in which they are tried. The unmistakable ones come first, since `folders` would accept their files too.
FORMATS = {
    format.name: format
    for format in (
        cityscapes.FORMAT,
        voc.FORMAT,
        camvid.FORMAT,
        folders.FORMAT,
        labelme.FORMAT,
        coco.FORMAT,
        yolo.FORMAT,
        label_studio.FORMAT,
        cvat.FORMAT,
        geojson.FORMAT,
    )
}
WRITERS = {name: format.write for name, format in FORMATS.items() if format.write}


def recognise(tree: FileTree, format: str | None) -> Layout:
    """Read a folder in the one format that fits it. It is an error if none does, or if several do.

    Args:
        tree: The folder's files.
        format: The name of the only format to try, or None to try them all.
    """
    if format is None:
        candidates = list(FORMATS.values())
    else:
        require_choice("format", format, FORMATS)
        candidates = [FORMATS[format]]

    layouts = []
    refusal = None
    for candidate in candidates:
        try:
            layout = candidate.find(tree)
        except FileError as error:
            if candidate is not folders.FORMAT:
                raise
            refusal = error  # the mask files may only be by-products of another format
            continue
        if layout is None:
            continue
        if candidate.is_unmistakable:
            return layout
        layouts.append(layout)

    readable = [layout for layout in layouts if layout.samples]
    if isinstance(refusal, UnclearDataError) and readable:
        # The doubt may only be about images without masks, which the other format's labels put in a new light.
        masks = or_error(folders.find)(replace(tree, source=replace(tree.source, missing="unlabelled")))
        if isinstance(masks, Layout):
            refuse_to_choose(tree, [masks, *readable])
        name = readable[0].format
        raise FileError(
            refusal.file,
            f"{refusal.cause}\nThat leaves out its {name} labels. To read those instead, give --format {name}. "
            f"If they are of other images, join the two with a [[sources]] table for each in {MANIFEST_NAME}.",
        )
    if refusal and not readable:
        raise refusal
    if not layouts:
        raise _unrecognised(tree, format)

    # A layout without samples is still worth having if there is no better one: its problems say what is wrong.
    best = readable or layouts
    if len(best) > 1:
        refuse_to_choose(tree, best)
        names = [layout.format for layout in best]
        options = " or ".join(f"--format {name}" for name in names)
        readings = {f"To read it as {name} from now on": [Source(format=name)] for name in names}
        raise UnclearDataError(tree.root, f"can be read as {' and as '.join(names)}. Choose with {options}.", readings)
    _mention_unread(tree, best[0])
    return best[0]


def _mention_unread(tree: FileTree, layout: Layout) -> None:
    """Where images lack labels, name a file that may hold them."""
    unread = unread_labels(tree) if layout.unlabelled or not layout.samples else None
    if unread and layout.samples:
        layout.warn("unread", Path(unread.file), unread.cause)
    elif unread:
        layout.problems.insert(0, Problem.of("unread", unread))


def _unrecognised(tree: FileTree, format: str | None) -> FileError:
    """Why no format fits. The likeliest causes are labels of another kind, and a JSON file that cannot be read."""
    unread = unread_labels(tree, only_certain=True)
    if not unread:
        for document in tree.documents.values():
            if isinstance(document, FileError):
                return document
        unread = unread_labels(tree)
    if unread:
        return NoLabelsError(unread.file, unread.cause)
    return NoLabelsError(
        tree.root,
        f"has {len(tree.images)} image(s) and no {format or 'known kind of'} labels for them. "
        "Put images in images/ and masks of the same names in masks/, or give a labelling tool's export. "
        f"Masks that lie elsewhere can be described in {MANIFEST_NAME}, with `images` and `labels` patterns. "
        "To paint labels, run `intarsia label`.",
    )
