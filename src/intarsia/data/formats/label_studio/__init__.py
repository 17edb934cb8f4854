"""Label Studio: one JSON file of tasks, each with the address of an image and its annotations."""

import base64
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import parse_qs, unquote

from intarsia.data.formats.base import Format
from intarsia.data.formats.label_studio.regions import is_region, read_regions
from intarsia.data.formats.shapes.rasterise import blaming
from intarsia.data.formats.shapes.tool_export import ToolExport, read_export
from intarsia.data.formats.shapes.tool_shapes import LabelledImage
from intarsia.data.sample import Problem
from intarsia.data.scan import FileTree, Layout, file_name_of, folder_of
from intarsia.data.splits.lists import NameIndex
from intarsia.errors import FileError, list_some
from intarsia.imaging.read import is_image_name

UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # added to the name of an uploaded file
DOWNLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}__")  # added to the images that come with an export

JsonObject = dict[str, Any]


def find(tree: FileTree) -> Layout | None:
    """Read every JSON and JSON-MIN export in the folder, and find the image of each task.

    Args:
        tree: The folder's files.
    """
    tasks_by_file = {name: tasks for name, document in tree.documents.items() if (tasks := _tasks_in(document))}
    if not tasks_by_file:
        return None
    return read_export(tree, "label-studio", partial(_collect, tasks_by_file))


def _collect(tasks_by_file: dict[str, list[JsonObject]], export: ToolExport) -> None:
    for document in export.tree.documents.values():
        if isinstance(document, FileError):
            export.layout.problems.append(Problem.of("unreadable", document))
    finder = _ImageFinder(export.tree.images)
    for name, tasks in tasks_by_file.items():
        _add_tasks(export, finder, name, tasks)


def _tasks_in(document: Any) -> list[JsonObject]:
    """A document's tasks in the form of the full export. None if it is not an export of images."""
    records = document if isinstance(document, list) else [document]
    if not records or not all(isinstance(record, dict) for record in records):
        return []
    if any(_is_task(record) for record in records):
        tasks = records
    elif any("annotation_id" in record and "annotator" in record for record in records):
        tasks = _tasks_of_rows(records)
    else:
        return []
    has_images = any(_addresses(task["data"]) for task in tasks if _is_task(task))
    return tasks if has_images else []


def _is_task(record: JsonObject) -> bool:
    return isinstance(record.get("data"), dict) and ("annotations" in record or "completions" in record)


def _tasks_of_rows(rows: list[JsonObject]) -> list[JsonObject]:
    """JSON-MIN has a row for each annotation, in which the task's data and the results' values lie side by side."""
    tasks: dict[str, JsonObject] = {}
    for number, row in enumerate(rows):
        task = tasks.setdefault(str(row.get("id", number)), {"id": row.get("id"), "data": row, "annotations": []})
        if row.get("annotation_id") in (None, ""):
            continue
        values = [value for cell in row.values() if isinstance(cell, list) for value in cell if is_region(value)]
        task["annotations"].append({**row, "result": [{**value, "value": value} for value in values]})
    return list(tasks.values())


def _add_tasks(export: ToolExport, finder: _ImageFinder, file: str, tasks: list[JsonObject]) -> None:
    path = export.tree.root / file
    lost = []
    contested = []
    for number, task in enumerate(tasks, start=1):
        with blaming(path, f"task {task.get('id', number)}"):
            annotations = _submitted(task)
            if not annotations:
                continue
            results = max(annotations, key=_precedence)["result"]
            regions = [result for result in results if is_region(result.get("value"))]
            address = _labelled_address(task["data"], regions)
            name = finder.find(address, near=folder_of(file))
            if name is None:
                lost.append(address)
                continue
            if len(annotations) > 1:
                contested.append(file_name_of(name))
            shapes, size = read_regions(regions)
            export.add(LabelledImage(name, file, shapes, size))

    export.report_lost(file, lost)
    if contested:
        message = (
            f"has several annotations for {len(contested)} image(s): {list_some(contested, 3)}. They are not merged: "
            "the one that is marked as ground truth is read, or else the one that was saved last."
        )
        export.layout.warn("shapes", path, message)


def _submitted(task: JsonObject) -> list[JsonObject]:
    """The annotations that were not skipped. Drafts and a model's predictions are kept under other keys."""
    annotations = task.get("annotations") or task.get("completions") or []
    return [one for one in annotations if not one.get("was_cancelled") and not one.get("skipped")]


def _precedence(annotation: JsonObject) -> tuple[bool, str, int]:
    saved_at = annotation.get("updated_at") or annotation.get("created_at") or ""
    number = annotation.get("annotation_id") or annotation.get("id")
    return bool(annotation.get("ground_truth")), str(saved_at), number if isinstance(number, int) else 0


def _addresses(data: JsonObject) -> dict[str, str]:
    """The fields of a task's data that refer to images. Their names are the project's own."""
    texts = {key: value for key, value in data.items() if isinstance(value, str)}
    return {key: text for key, text in texts.items() if any(is_image_name(path) for path in _paths_in(text))}


def _labelled_address(data: JsonObject, regions: list[JsonObject]) -> str:
    """The address of the image that the regions were drawn on."""
    addresses = _addresses(data)
    targets = {region.get("to_name") for region in regions}
    if len(targets) < 2:
        for key in (*targets, "image"):
            if key in addresses:
                return addresses[key]
        if len({file_name_of(text) for text in addresses.values()}) == 1:
            return next(iter(addresses.values()))
    raise ValueError("it does not show exactly one image")


def _paths_in(address: str) -> Iterator[str]:
    """The paths that an address can stand for, the most literal first."""
    yield address
    location, _, query = address.partition("?")
    fields = parse_qs(query.replace("+", "%2B"))
    yield from fields.get("d", [])  # local storage
    yield from fields.get("filepath", [])  # an upload that is kept in the cloud
    for encoded in fields.get("fileuri", []):  # cloud storage
        with suppress(ValueError):
            yield base64.urlsafe_b64decode(encoded).decode()
    yield unquote(location)
    yield from (text.replace("+", " ") for text in fields.get("d", []))


class _ImageFinder:
    """Finds the file that a task's address refers to, whether it is the user's own or the tool's copy."""

    def __init__(self, images: list[str]) -> None:
        self.index = NameIndex(images)
        self.by_upload_name = defaultdict(list)
        for name in images:
            file_name = DOWNLOAD_PREFIX.sub("", file_name_of(name))
            self.by_upload_name[posixpath.join(folder_of(name), _as_uploaded(file_name))].append(name)
        self.upload_index = NameIndex(self.by_upload_name)

    def find(self, address: str, near: str) -> str | None:
        paths = [path.replace("\\", "/") for path in _paths_in(address) if is_image_name(path)]
        for path in paths:
            found = self.index.find(path, near)
            if found:
                return found[0] if len(found) == 1 else None
        for path in paths:
            file_name = file_name_of(path)
            if "upload" in folder_of(path).split("/"):
                file_name = UPLOAD_PREFIX.sub("", file_name)
            keys = self.upload_index.find(posixpath.join(folder_of(path), _as_uploaded(file_name)), near)
            found = [name for key in keys for name in self.by_upload_name[key]]
            if found:
                return found[0] if len(found) == 1 else None
        return None


def _as_uploaded(file_name: str) -> str:
    """The name that the server, which is Django, gives to a file: `a b (1).jpg` becomes `a_b_1.jpg`."""
    return re.sub(r"[^-\w.]", "", file_name.strip().replace(" ", "_"))


FORMAT = Format(name="label-studio", find=find)
