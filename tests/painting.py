"""The labelling server as its page uses it, but without a browser."""

import json
import zlib
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from unittest.mock import patch
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
from helpers import save, scene

import intarsia
from intarsia.errors import DownloadError
from intarsia.labelling.suggesting import Suggester
from intarsia.labelling.suggesting.encoder import Encoder
from intarsia.models.dinov2 import Dinov2


def no_weights():
    raise DownloadError("The weights could not be downloaded.")


def tiny_encoder():
    return Encoder(Dinov2(1, 3, False, backbone="test_vit"))


@contextmanager
def serving(data, load_encoder=no_weights, **options):
    with (
        patch("intarsia.labelling.assistant.Suggester", partial(Suggester, load_encoder=load_encoder)),
        intarsia.label(data, browser=False, wait=False, **options) as server,
    ):
        yield Client(server.url)


def photos(root, count=3):
    for seed in range(count):
        save(root / f"{seed:02}.png", scene(seed)[0])
    return root


def files_in(root):
    """The content of every file but the painted labels."""
    return {
        path: path.read_bytes() for path in root.rglob("*") if path.is_file() and "intarsia-labels" not in path.parts
    }


def edit(before, after):
    """The bytes of an edit, as `labelling/edits.py` describes them."""
    changes = np.where(before == after, 0, 256 * before.astype(int) + after).ravel().tolist()
    return np.array([(len(list(run)), change) for change, run in groupby(changes)], "<u4").tobytes()


class Client:
    def __init__(self, url):
        self.url = url

    def send(self, path, body=None, **headers):
        request = Request(self.url + path, json.dumps(body).encode() if isinstance(body, dict) else body, headers)
        with build_opener(ProxyHandler({})).open(request) as response:
            return response.read()

    def json(self, path, body=None):
        return json.loads(self.send(f"api/{path}", body))

    @property
    def names(self):
        return [image["name"] for image in self.json("folder")["images"]]

    @property
    def classes(self):
        return [entry["name"] for entry in self.json("status")["classes"] if not entry["isRemoved"]]

    def mask(self, name, kind="labels"):
        number = self.names.index(name)
        facts = self.json(f"images/{number}")
        pixels = np.frombuffer(zlib.decompress(self.send(f"api/images/{number}/{kind}")), np.uint8)
        return pixels.reshape(facts["height"], facts["width"]).copy()

    def paint(self, name, where, value):
        """Set some pixels, and return the mask that this should give."""
        before = self.mask(name)
        after = before.copy()
        after[where] = value
        self.json(f"images/{self.names.index(name)}/labels", edit(before, after))
        return after
