"""Who may ask, what may be sent, and what survives."""

import io
import os
import re
import subprocess
import sys
import threading
import time
from http.client import HTTPConnection
from unittest.mock import patch
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit

import numpy as np
import psutil
import pytest
import tifffile
from helpers import pixels_of, refused, save, scene
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from painting import Client, edit, no_weights, photos, serving, tiny_encoder

from intarsia.labelling.edits import apply_edits
from intarsia.labelling.guards import MOST_UPLOAD_BYTES

BLANK = np.full((48, 64), 255, np.uint8)
small_masks = arrays(np.uint8, (3, 5), elements=st.sampled_from([0, 1, 255]))


@pytest.fixture
def page(tmp_path):
    with serving(photos(tmp_path / "data"), classes="background,red") as client:
        yield client


def status_of(page, path, body=None, **headers):
    try:
        page.send(path, body, **headers)
    except HTTPError as error:
        return error.code
    return 200


@given(small_masks, small_masks, small_masks, small_masks)
def test_an_edit_changes_only_pixels_that_are_as_the_page_saw_them(seen, first, second, saved):
    assert np.array_equal(apply_edits(seen, edit(seen, first) + edit(first, second), 2), second)
    merged = apply_edits(saved, edit(seen, first), 2)
    assert np.array_equal(merged, np.where(saved == seen, first, saved))
    assert np.array_equal(apply_edits(merged, edit(seen, first), 2), merged)


def test_only_the_printed_address_is_served(page):
    address = urlsplit(page.url)
    origin = f"http://{address.netloc}"
    assert status_of(page, "", Origin=origin) == status_of(page, "", Host=f"localhost:{address.port}") == 200
    for path in ("", "api/folder", "js/main.js", "wrong/api/folder", f"{address.path[1:-2]}/api/folder", "%C3%A9/"):
        assert status_of(Client(f"{origin}/"), path) == 403
    for host in ("example.test", "127.0.0.1.example.test", "localhost.example.test"):
        assert status_of(page, "api/folder", Host=host) == 403
    for other in ("http://example.test", "http://127.0.0.1:1", "null"):
        assert status_of(page, "api/classes", {"names": ["x"]}, Origin=other) == 403
    assert page.classes == ["background", "red"]
    listening = [found.laddr for found in psutil.Process().net_connections() if found.status == "LISTEN"]
    assert [ip for ip, port in listening if port == address.port] == ["127.0.0.1"]


def test_nothing_outside_the_dataset_is_read_or_written(page, tmp_path):
    for path in ("../routes.py", "js/..%2F..%2Froutes.py", "api/images/3", "api/images/-1", "api/images/00.png"):
        assert status_of(page, path) == 404
    content = (tmp_path / "data/00.png").read_bytes()
    for name in ("../outside.png", "..\\outside.png", ".hidden.png", "intarsia.toml", "01.png", ""):
        assert status_of(page, f"api/images?name={quote(name)}", content) == 422
    assert status_of(page, "api/images?name=text.png", b"no image") == 422
    with patch("intarsia.labelling.images.MOST_PIXELS", 100):
        assert status_of(page, "api/images?name=large.png", content) == 422

    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "data/intarsia-labels/masks").symlink_to(tmp_path / "elsewhere")
    assert status_of(page, "api/images/0/labels", edit(BLANK, BLANK * 0)) == 422
    assert sorted(path.name for path in tmp_path.rglob("*.png")) == ["00.png", "01.png", "02.png"]


def test_bad_requests_change_nothing(page):
    good = edit(BLANK, BLANK * 0)
    for body in (b"", good[:-1], edit(BLANK[1:], BLANK[1:] * 0), edit(BLANK, BLANK * 0 + 2), good * 1000, b"\xff" * 8):
        assert status_of(page, "api/images/0/labels", body) == 422
    for name in ("", " ", "void", "x" * 101, "a\x1bb", "Background", 7):
        assert status_of(page, "api/classes/1", {"name": name}) == 422
    assert status_of(page, "api/classes", {"names": [f"class {number}" for number in range(300)]}) == 422
    assert status_of(page, "api/training", {"network": "fast", "minutes": 1}) == 422  # nothing is painted
    assert (page.classes, page.json("status")["marks"]) == (["background", "red"], "---")

    address = urlsplit(page.url)
    connection = HTTPConnection(address.netloc)
    connection.request(
        "POST", f"{address.path}api/images?name=a.png", headers={"Content-Length": MOST_UPLOAD_BYTES + 1}
    )
    assert connection.getresponse().status == 413
    connection.close()


def test_two_servers_on_one_folder_keep_each_others_work(page, tmp_path):
    with serving(tmp_path / "data") as other:
        page.json("classes", {"names": ["green"]})
        assert other.json("classes", {"names": ["blue"]}) == {"values": [3]}
        page.paint("00.png", np.s_[:10], 2)
        stale = BLANK.copy()
        stale[5:20] = 3
        other.json("images/0/labels", edit(BLANK, stale))
    assert page.mask("00.png")[:, 0].tolist() == [2] * 10 + [3] * 10 + [255] * 28


def test_deep_and_multi_band_images_are_shown(tmp_path):
    ramp = np.tile(np.linspace(1000, 1400, 64).astype(np.uint16), (48, 1))
    save(tmp_path / "deep.png", ramp)
    bands = np.dstack([ramp, ramp, ramp, ramp, ramp[:, ::-1] * 20])
    tifffile.imwrite(tmp_path / "five.tif", bands, photometric="minisblack", planarconfig="contig")
    with serving(tmp_path) as page:
        deep = pixels_of(io.BytesIO(page.send("api/images/0/picture")))
        chosen = pixels_of(io.BytesIO(page.send("api/images/1/picture?band=4&band=0&band=0&stretch")))
        assert pixels_of(io.BytesIO(page.send("api/images/1/thumbnail"))).shape == (48, 64, 3)
        assert status_of(page, "api/images/1/picture?band=5") == 422
    assert deep[0, [0, -1]].tolist() == [[0, 0, 0], [255, 255, 255]]
    assert chosen[0, [0, -1]].tolist() == [[255, 0, 0], [0, 255, 255]]


def test_held_out_images_are_offered_last(tmp_path):
    photos(tmp_path / "test", 2)
    photos(tmp_path / "train", 3)
    with serving(tmp_path, classes="x,y") as page:
        assert sorted(page.json("images/2/next", {"skipped": []})["images"]) == [3, 4]
        assert sorted(page.json("images/2/next", {"skipped": [3, 4]})["images"]) == [0, 1]


def test_held_out_labels_teach_no_training_image_and_stored_ones_teach_their_own(tmp_path):
    photos(tmp_path / "test", 1)
    photos(tmp_path / "train", 1)
    with serving(tmp_path, classes="x,y,z") as page:
        for name, values in (("train/00.png", (0, 1)), ("test/00.png", (2, 2))):
            page.paint(name, np.s_[:10], values[0])
            page.paint(name, np.s_[-10:], values[1])
    with serving(tmp_path, tiny_encoder) as page:
        while page.json("status")["suggester"] != {"state": "ready", "reason": "", "pending": 0, "version": 1}:
            time.sleep(0.05)
        assert 2 in page.mask("test/00.png", "suggestion")
        page.paint("test/00.png", np.s_[10:30], 2)
        assert 2 not in page.mask("train/00.png", "suggestion")


def test_closing_does_not_wait_for_the_weights(tmp_path):
    began, released, ended = (threading.Event() for _ in range(3))

    def download():
        began.set()
        released.wait(5)
        ended.set()
        no_weights()

    with serving(photos(tmp_path, 1), download):
        began.wait()
    assert not ended.is_set()
    released.set()


def test_a_folder_that_was_moved_is_not_made_again(page, tmp_path):
    (tmp_path / "data").rename(tmp_path / "moved")
    assert status_of(page, "api/images/0/labels", edit(BLANK, BLANK * 0)) == status_of(page, "api/status") == 422
    assert not (tmp_path / "data").exists()


def test_the_process_for_training_ends_with_the_server(tmp_path):
    """`label` stands in for `train`, since it would never end by itself."""
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as server:
        command = [sys.executable, "-m", "intarsia.labelling.tethered", str(server.pid), "label", str(tmp_path)]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"HF_HUB_OFFLINE": "1"})
        assert b"http" in process.stdout.readline() and process.poll() is None
        server.kill()
    try:
        process.communicate(timeout=120)
    finally:
        process.kill()


def test_a_port_in_use_is_refused(page, tmp_path):
    with refused("--port"), serving(tmp_path / "data", port=urlsplit(page.url).port):
        pass


def test_the_command_prints_its_address_and_a_kill_loses_nothing(tmp_path):
    save(tmp_path / "a.png", scene(0)[0])
    command = [sys.executable, "-m", "intarsia", "label", str(tmp_path), "--classes", "x,y"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {"HF_HUB_OFFLINE": "1"}
    ) as process:
        try:
            painted = Client(re.search(r"http\S+", process.stdout.readline())[0]).paint("a.png", np.s_[3], 1)
        finally:
            process.kill()
    with serving(tmp_path) as page:
        assert page.classes == ["x", "y"]
        assert np.array_equal(page.mask("a.png"), painted)
