"""The requests that the page makes. `page/js/api.js` is the other side."""

from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

from flask import Blueprint, Flask, Response, abort, current_app, request
from isal import isal_zlib
from pydantic import BaseModel, Field, ValidationError
from werkzeug.exceptions import HTTPException

from intarsia.classes import Array, is_background
from intarsia.data.painted.folder import PaintedClass
from intarsia.errors import FileError, IntarsiaError
from intarsia.labelling import pictures
from intarsia.labelling.guards import HEADERS, MOST_UPLOAD_BYTES
from intarsia.labelling.images import Images
from intarsia.labelling.workspace import Workspace
from intarsia.utils.console import printable

THUMBNAILS_KEPT = 2000
Json = dict[str, Any]

api = Blueprint("api", __name__, url_prefix="/api")


# The bodies of requests


class NewClasses(BaseModel):
    names: list[str]


class NewName(BaseModel):
    name: str


class Skipped(BaseModel):
    skipped: list[int]


class TrainingChoices(BaseModel):
    network: Literal["accurate", "fast", "offline"]
    minutes: Annotated[float, Field(gt=0, le=24 * 60)] | None


def create_app(workspace: Workspace) -> Flask:
    """The page and its requests, still without `guards.guarded`.

    Args:
        workspace: The folder that is being labelled.
    """
    app = Flask(__name__, static_folder=Path(__file__).with_name("page"), static_url_path="")
    app.config["MAX_CONTENT_LENGTH"] = MOST_UPLOAD_BYTES
    app.extensions["workspace"] = workspace
    app.extensions["thumbnail"] = lru_cache(THUMBNAILS_KEPT)(
        lambda name: pictures.small_picture(workspace.images.read_once(name))
    )
    app.add_url_rule("/", "page", lambda: app.send_static_file("index.html"))
    app.register_blueprint(api)
    app.after_request(_with_headers)
    for kind in (IntarsiaError, OSError, ValidationError):
        app.register_error_handler(kind, lambda error: ({"error": printable(error)}, 422))
    app.register_error_handler(HTTPException, lambda error: ({"error": error.description}, error.code))
    return app


def _with_headers(response: Response) -> Response:
    response.headers.update(HEADERS)
    return response


def _workspace() -> Workspace:
    return current_app.extensions["workspace"]


@api.before_request
def _require_folder() -> None:
    """Otherwise its labels would seem to be gone, and a save would make the folder afresh."""
    root = _workspace().folder.root
    if not root.is_dir():
        raise FileError(root, "has been moved or deleted. Put it back, or start again on its new place.")


def _name(number: int) -> str:
    names = _workspace().images.names
    return names[number] if number < len(names) else abort(404, "There is no such image.")


def _mask_response(mask: Array, **headers: str) -> Response:
    """A byte for each pixel, which the browser inflates by itself."""
    content = isal_zlib.compress(mask.tobytes(), level=1)
    return Response(content, mimetype="application/octet-stream", headers=headers | {"Content-Encoding": "deflate"})


# The folder


@api.get("/folder")
def folder() -> Json:
    """What seldom changes."""
    workspace = _workspace()
    images = workspace.images
    return {
        "name": printable(images.dataset.root.resolve().name),
        "labelsFolder": printable(workspace.folder.path),
        "images": [{"name": printable(name), "split": images.split(name)} for name in images.names],
        "canAddImages": images.can_add,
        "mostUploadBytes": MOST_UPLOAD_BYTES,
        "hasRecipe": workspace.has_recipe,
    }


@api.get("/status")
def status() -> Json:
    """What the page asks for every second, with the revision of the `image` that it shows."""
    workspace = _workspace()
    assistant = workspace.assistant
    number = request.args.get("image", type=int)
    return {
        "classes": [_class_facts(entry) for entry in workspace.classes.entries()],
        "marks": _marks(workspace.images, workspace.masks.painted),
        "revision": None if number is None else workspace.masks.revision(_name(abs(number))),
        "suggester": asdict(assistant.suggester.status) | {"version": assistant.version},
        "model": assistant.model and printable(assistant.model),
        "training": workspace.training.status(),
    }


def _class_facts(entry: PaintedClass) -> Json:
    return {
        "name": printable(entry.name),
        "colour": entry.colour,
        "isBackground": is_background(entry.name),
        "isOwn": entry.original is not None,
        "isRemoved": entry.removed,
    }


def _marks(images: Images, painted: set[str]) -> str:
    """A letter for each image: `p` if it was painted on, `l` if it came with labels, and `-` if it has none."""
    return "".join("p" if name in painted else "l" if images.has_own_labels(name) else "-" for name in images.names)


@api.post("/classes")
def add_classes() -> Json:
    workspace = _workspace()
    values = workspace.classes.add(NewClasses.model_validate_json(request.get_data()).names)
    workspace.assistant.follow_classes(workspace.classes.names())
    return {"values": values}


@api.post("/classes/<int:value>")
def rename_class(value: int) -> Json:
    workspace = _workspace()
    workspace.classes.rename({value: NewName.model_validate_json(request.get_data()).name})
    workspace.assistant.follow_classes(workspace.classes.names())
    return {}


@api.post("/classes/<int:value>/remove")
def remove_class(value: int) -> Json:
    workspace = _workspace()
    workspace.classes.remove(value)
    workspace.assistant.follow_classes(workspace.classes.names())
    return {}


@api.post("/images")
def add_image() -> Json:
    _workspace().images.add(request.args["name"], request.get_data())
    return {}


# One image


@api.get("/images/<int:number>")
def image(number: int) -> Json:
    workspace = _workspace()
    name = _name(number)
    height, width, bands = workspace.images.read(name).shape
    return {"width": width, "height": height, "bands": bands, "warning": printable(workspace.masks.read(name).warning)}


@api.get("/images/<int:number>/picture")
def picture(number: int) -> Response:
    pixels = _workspace().images.read(_name(number))
    content, media_type = pictures.picture(pixels, request.args.getlist("band", int)[:3], "stretch" in request.args)
    return Response(content, mimetype=media_type)


@api.get("/images/<int:number>/thumbnail")
def thumbnail(number: int) -> Response:
    return Response(current_app.extensions["thumbnail"](_name(number)), mimetype="image/jpeg")


@api.get("/images/<int:number>/labels")
def labels(number: int) -> Response:
    found = _workspace().masks.read(_name(number))
    return _mask_response(found.mask, Revision=found.revision)


@api.post("/images/<int:number>/labels")
def edit_labels(number: int) -> Json:
    """If `earlier` is not the revision that the page knows, another tab has painted, and the page reads them again."""
    workspace = _workspace()
    name = _name(number)
    earlier, saved = workspace.masks.edit(name, request.get_data())
    workspace.assistant.learn(name, saved.mask)
    return {"earlier": earlier, "revision": saved.revision}


@api.get("/images/<int:number>/suggestion")
def suggestion(number: int) -> Response:
    workspace = _workspace()
    mask = workspace.assistant.suggest(_name(number), len(workspace.classes.entries()))
    return Response(status=204) if mask is None else _mask_response(mask)


@api.get("/images/<int:number>/prediction")
def prediction(number: int) -> Response:
    workspace = _workspace()
    return _mask_response(workspace.assistant.suggester.predict(_name(number), len(workspace.classes.entries())))


@api.get("/images/<int:number>/suspects")
def suspects(number: int) -> Json:
    workspace = _workspace()
    name = _name(number)
    mask = workspace.masks.read(name).mask
    found = workspace.assistant.suggester.suspects(name, mask, len(workspace.classes.entries()))
    return {"suspects": [asdict(suspect) | {"image": number} for suspect in found]}


@api.post("/images/<int:number>/next")
def next_images(number: int) -> Json:
    workspace = _workspace()
    skipped = {_name(abs(other)) for other in Skipped.model_validate_json(request.get_data()).skipped}
    offered = workspace.assistant.offer(_name(number), skipped)
    return {"images": [workspace.images.names.index(name) for name in offered]}


# Training


@api.post("/training")
def start_training() -> Json:
    choices = TrainingChoices.model_validate_json(request.get_data())
    _workspace().train(choices.network, choices.minutes)
    return {}


@api.post("/training/stop")
def stop_training() -> Json:
    _workspace().training.stop()
    return {}
