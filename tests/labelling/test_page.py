"""Whole jobs in Chromium. What was saved is read from the files, and compared with other libraries' shapes."""

import shutil
from contextlib import ExitStack, contextmanager

import cv2
import numpy as np
import painting
import pytest
import tomli_w
from helpers import NAMES, TINY, pixels_of, save, scene, write
from painting import files_in, photos, tiny_encoder
from playwright.sync_api import expect
from skimage.draw import polygon2mask
from skimage.segmentation import flood

import intarsia

PATIENCE = 300_000  # milliseconds; nothing here is timed
expect.set_options(timeout=PATIENCE / 5)


class Tab:
    """A user at one tab. Points are the image's (x, y)."""

    def __init__(self, page, url):
        self.page = page
        page.goto(url)

    def ready(self, name):
        expect(self.page.locator("#image-name")).to_have_text(name)
        return self

    def on_screen(self, points):
        photo = self.page.locator("#photo")
        box = photo.bounding_box()
        zoom = box["width"] / photo.evaluate("photo => photo.naturalWidth")
        return [(box["x"] + zoom * float(x), box["y"] + zoom * float(y)) for x, y in points]

    def keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def stroke(self, *points):
        first, *others = self.on_screen(points)
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for point in others:
            self.page.mouse.move(*point)
        self.page.mouse.up()

    def click(self, *points):
        for point in self.on_screen(points):
            self.page.mouse.click(*point)

    def shows(self, selector, text, **options):
        expect(self.page.locator(selector)).to_contain_text(text, **options)

    def saved(self, root, name):
        expect(self.page.locator("#save-state")).to_have_text("Saved")
        return pixels_of(root / f"intarsia-labels/masks/{name}.png")


@contextmanager
def serving(*arguments, **options):
    """A server whose tabs close before it does, or their last requests would fail."""
    with painting.serving(*arguments, **options) as server, ExitStack() as tabs:
        server.tabs = tabs
        yield server


@pytest.fixture
def open_tab(browser):
    """Any error in a script, any dialog, and any request to another place fails the test."""
    trouble = []
    with browser.new_context(viewport={"width": 1100, "height": 640}) as context:

        def open_tab(server, outlives_server=False):
            page = context.new_page()
            if not outlives_server:
                server.tabs.callback(page.close)
            page.on("pageerror", lambda error: trouble.append(error))
            page.on("dialog", lambda dialog: trouble.append(dialog))
            page.on("request", lambda sent: sent.url.startswith((server.url, "blob:")) or trouble.append(sent))
            return Tab(page, server.url)

        yield open_tab
    assert trouble == []


def test_from_an_empty_folder_to_a_trained_model(open_tab, tmp_path):
    root = tmp_path / "data"
    root.mkdir()
    recipe = write(
        tmp_path / "tiny.toml", tomli_w.dumps(TINY | {"epochs": 150, "learning_rate": 0.01, "folds": 0, "batch": 4})
    )
    with serving(root, tiny_encoder, recipe=recipe) as server:
        tab = open_tab(server)
        tab.shows("#stage-note", "no images yet")
        tab.page.set_input_files("#files", sorted(photos(tmp_path / "camera", 4).iterdir()))
        expect(tab.page.locator("#welcome")).to_be_visible()
        tab.page.keyboard.type("red, blue\n")
        tab.shows("#coach", "Paint a stroke on “background”")
        tab.shows("#tally", "0 of 4")

        for number in range(3):
            tab.ready(f"{number:02}.png")
            truth = scene(number)[1]
            tab.keys("1")
            tab.stroke((1, 1), (1, 46), (62, 46))
            for value in (1, 2):
                rows, columns = np.nonzero(truth == value)
                tab.keys(str(value + 1))
                tab.stroke((columns.min() + 2, rows.min() + 2), (columns.max() - 1, rows.max() - 1))
            tab.shows("#coach", "where the suggestion is wrong")
            assert np.mean(tab.saved(root, f"{number:02}.png") == 255) > 0.8  # a suggestion is no label
            tab.keys("ArrowRight")

        tab.ready("03.png").keys("t")
        tab.page.get_by_role("button", name="Start training").click()
        tab.page.get_by_role("button", name="Stop").click()
        tab.shows("#training-title", "Stopped")
        tab.page.get_by_role("button", name="Start training").click()
        tab.shows("#training-notes", "score", timeout=PATIENCE)
        tab.shows("#training-notes", "This model now makes the suggestions")
        tab.shows("#training-title", "Trained: mIoU")
        tab.keys("Escape")
        tab.shows("#suggester", "From the model runs/1")
        assert [image.name for image in intarsia.open_dataset(root).unlabelled] == ["03.png"]
        suggestion = server.mask("03.png", "suggestion")
        tab.keys("Shift+A")
        assert np.array_equal(tab.saved(root, "03.png"), suggestion)

    model = intarsia.load(root / "intarsia-labels/runs/1")
    image, truth = scene(50)
    assert model.classes.names == NAMES
    assert np.mean(model.predict(image).mask == truth) > 0.85


def test_every_tool_paints_the_pixels_that_it_should(open_tab, tmp_path):
    with serving(photos(tmp_path), classes=NAMES) as server:
        tab = open_tab(server).ready("00.png")
        tab.shows("#suggester", "painting works. The weights could not be downloaded.")

        corners = np.array([(5.2, 6.1), (40.3, 3.2), (22.4, 15.3), (33.1, 41.3), (-1.2, 30.4)])
        tab.keys("p", "2")
        tab.click(*corners, (50, 20))
        tab.keys("Backspace", "Enter")
        with_polygon = tab.saved(tmp_path, "00.png")
        assert np.count_nonzero((with_polygon == 1) != polygon2mask((48, 64), corners[:, ::-1] - 0.5)) < 8

        tab.keys("b", "3", "+", "Shift+ArrowRight")  # the brush must follow a zoom and a pan
        tab.stroke((45.5, 12.5), (45.5, 35.5))
        with_stroke = tab.saved(tmp_path, "00.png")
        assert np.argwhere(with_stroke != with_polygon).tolist() == [[row, 45] for row in range(12, 36)]

        tab.keys("0", "e", "]", "]", "]", "]")
        tab.stroke((-1.5, 20.5), (35, 20.5))
        erased = tab.saved(tmp_path, "00.png")
        assert (erased[19:22, :35] == 255).all() and np.array_equal(erased[:18], with_stroke[:18])

        tab.keys("f", "1")
        tab.click((10, 10))
        filled = np.where(flood(erased, (10, 10), connectivity=1), 0, erased)
        assert np.array_equal(tab.saved(tmp_path, "00.png"), filled)

        tab.keys("ArrowRight")
        tab.ready("01.png").keys("ArrowLeft")
        tab.ready("00.png").keys("Control+z", "Control+z")
        assert np.array_equal(tab.saved(tmp_path, "00.png"), with_stroke)
        tab.keys("Control+Shift+Z")
        assert np.array_equal(tab.saved(tmp_path, "00.png"), erased)


def test_a_model_suggests_regions_and_finds_a_wrong_label(open_tab, data, run, tmp_path):
    for kind in ("images", "masks"):
        shutil.copytree(data / kind / "val", tmp_path / kind)
    shutil.copy(data / "classes.txt", tmp_path)
    truth = pixels_of(tmp_path / "masks/17.png")
    save(tmp_path / "masks/17.png", np.where(truth == 1, 2, truth).astype(np.uint8))
    (tmp_path / "masks/19.png").unlink()
    files = files_in(tmp_path)
    with serving(tmp_path, model=run) as server:
        tab = open_tab(server).ready("images/19.png")
        expect(tab.page.get_by_role("button", name="Accept all")).to_be_enabled()
        suggestion = server.mask("images/19.png", "suggestion")
        row, column = np.unravel_index(
            cv2.distanceTransform(np.uint8(suggestion == 2), cv2.DIST_L1, 3).argmax(), (48, 64)
        )
        tab.keys("a")
        tab.click((column, row))
        accepted = np.where(flood(suggestion, (row, column), connectivity=1), 2, 255)
        assert np.array_equal(tab.saved(tmp_path, "images/19.png"), accepted)

        tab.keys("Shift+A")
        tab.shows("#coach", "Every pixel has a label")

        tab.keys("r")
        tab.ready("images/17.png").shows("#review", "Labelled “blue”, but the model is")
        tab.keys("m")
        tab.shows("#tally", "4 of 4")
        expect(tab.page.get_by_role("button", name="Undo")).to_be_enabled()
        assert np.mean(tab.saved(tmp_path, "images/17.png") == truth) > 0.98
    assert files_in(tmp_path) == files


def test_two_tabs_keep_each_others_work(open_tab, tmp_path):
    with serving(photos(tmp_path), classes=NAMES) as server:
        first, second = (open_tab(server).ready("00.png") for _ in range(2))
        second.page.route("**/status*", lambda route: route.abort())  # so that it paints on labels that are out of date
        first.keys("2")
        first.stroke((5.5, 20.5), (50.5, 20.5))
        first.saved(tmp_path, "00.png")
        second.keys("3")
        second.stroke((30.5, 5.5), (30.5, 40.5))
        both = second.saved(tmp_path, "00.png")
        assert (both[20, 5:51] == 1).all() and (np.delete(both[5:41, 30], 15) == 2).all()

        second.page.unroute("**/status*")
        second.shows("#toast", "another tab")
        second.keys("Control+z")
        assert np.array_equal(second.saved(tmp_path, "00.png"), np.where(both == 2, 255, both))

        first.keys("ArrowRight")
        first.ready("01.png").stroke((5.5, 20.5), (50.5, 20.5))
        first.page.close()  # without waiting for the save
        second.shows("#tally", "2 of 3")


def test_failures_are_shown_and_a_save_is_tried_again(open_tab, tmp_path):
    with serving(photos(tmp_path), classes=NAMES, recipe="missing.toml") as server:
        tab = open_tab(server, outlives_server=True).ready("00.png")
        obstacle = write(tmp_path / "intarsia-labels/masks", "a file where the folder should be")
        tab.stroke((5.5, 20.5), (50.5, 20.5))
        tab.shows("#alarm", "cannot be written")
        tab.shows("#save-state", "Not saved")
        tab.stroke((5.5, 30.5), (50.5, 30.5))  # is refused
        obstacle.unlink()
        assert np.unique(np.nonzero(tab.saved(tmp_path, "00.png") == 0)[0]).tolist() == [20]
        expect(tab.page.locator("#alarm")).to_be_hidden()

        tab.keys("ArrowRight")
        tab.ready("01.png")
        (tmp_path / "01.png").unlink()
        tab.stroke((5.5, 20.5))
        tab.page.get_by_role("button", name="Discard it").click()
        tab.shows("#stage-note", "cannot be opened")
        tab.keys("ArrowLeft")
        tab.ready("00.png")

        tab.keys("t")
        tab.page.get_by_role("button", name="Start training").click()
        tab.shows("#training-title", "The training failed")
        tab.shows("#training-notes", "missing.toml")
        tab.keys("Escape")
    tab.stroke((5.5, 30.5))
    tab.shows("#alarm", "The server does not answer")


def test_names_stay_text_and_a_long_list_has_few_rows(open_tab, tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    first = save(tmp_path / f"{markup}.png", scene(0)[0])
    for number in range(500):
        (tmp_path / f"photo {number:03}.png").hardlink_to(first)
    with serving(tmp_path, classes="a,b") as server:
        tab = open_tab(server).ready(f"{markup}.png")
        tab.keys("c")
        tab.page.keyboard.type("裂缝\n")
        tab.shows("#coach", "“裂缝”")
        tab.keys("F2")
        tab.page.keyboard.type(f"{markup}\n")
        tab.shows("#classes", markup)
        assert server.classes == ["a", "b", markup]
        tab.keys("2", "Delete")
        expect(tab.page.locator("#classes .class")).to_have_count(2)
        tab.keys("2")
        tab.stroke((5.5, 20.5))
        assert (tab.saved(tmp_path, f"{markup}.png")[20, 5], server.classes) == (2, ["a", markup])
        tab.keys("1", "c", "Escape", "q", "Delete")
        tab.shows("#toast", f"is painted on {markup}.png")
        assert tab.page.locator(".row").count() < 12
        tab.page.get_by_placeholder("Find an image").fill("499")
        tab.page.locator(".row").click()
        tab.ready("photo 499.png").page.reload()
        tab.ready("photo 499.png").keys("?")
        tab.shows("#help[open]", "Accept the whole suggestion")
