"""The tables, the charts and the page."""

import base64
import csv
import io
import json
import re
import shutil
from datetime import date
from itertools import combinations, product
from xml.etree import ElementTree

import numpy as np
import pytest
from doubles import averager
from helpers import NAMES, make_dataset, pixels_of, save, write

import intarsia
from intarsia.classes import VOID
from intarsia.evaluation.evaluator import model_evaluator
from intarsia.evaluation.report.charts import precision_recall_chart
from intarsia.evaluation.report.training import write_training_report

ODD_NAMES = ("<script>alert(1)</script>", "=1+1", "道路")
LONG_NAMES = tuple(f"surface_defect_on_the_outer_ring_of_the_bearing_{kind}" for kind in ("none", "scratch", "dent"))
SPOILT_BOXES = ((2900, 1800, 87, 76), (400, 2200, 87, 76))  # left, top, width, height


@pytest.fixture
def page(browser):
    """An offline page, on which any error, dialog or request for another file fails the test."""
    trouble = []
    with browser.new_context(offline=True, viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, trouble.append)
        page.on("request", lambda r: r.url.startswith("data:") or r.url.endswith("report.html") or trouble.append(r))
        yield page
    assert trouble == []


def text_of(report, element_id):
    """The words in one element of a page, without a browser."""
    html = (report / "report.html").read_text()
    inner = re.search(rf'<(\w+) id="{element_id}".*?>(.*?)</\1>', html, re.DOTALL)[2]
    return " ".join(re.sub("<.*?>", " ", inner).split())


def pixels_in(picture):
    return pixels_of(io.BytesIO(base64.b64decode(picture.get_attribute("src").partition(",")[2]))).astype(int)


@pytest.fixture(scope="module")
def odd_report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    data = make_dataset(folder / "data", {"val": 3}, ODD_NAMES)
    for kind, suffix in (("images", ".png"), ("masks", ".png")):
        (data / kind / "val/00.png").rename(data / kind / f"val/<img src=x onerror=alert(1)>{suffix}")
    for path in (data / "masks/val").iterdir():
        save(folder / "guess" / path.name, np.roll(pixels_of(path), (1, 3), (0, 1)))
    intarsia.score(folder / "guess", data, out=folder / "out")
    return folder / "out"


def test_names_stay_text_in_tables_and_charts(odd_report):
    for name in ("per_class", "confusion_matrix"):
        rows = list(csv.reader((odd_report / f"{name}.csv").read_text("utf-8-sig").splitlines()))
        assert [row[0] for row in rows[1:]] == [ODD_NAMES[0], "'=1+1", "道路"]
    for name in ("iou", "recall", "precision"):
        assert set(ODD_NAMES) <= set(ElementTree.parse(odd_report / f"{name}.svg").getroot().itertext())
    assert [row["name"] for row in json.loads((odd_report / "metrics.json").read_text())["classes"]] == list(ODD_NAMES)


def test_the_pages_fit_a_phone_and_sort_their_table(page, odd_report, run):
    page.set_viewport_size({"width": 375, "height": 700})
    for path in (run.path / "report/report.html", odd_report / "report.html"):
        page.goto(path.as_uri())
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") >= 8
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.locator("#classes tbody th").all_inner_texts() == list(ODD_NAMES)
    assert "<img src=x" in page.inner_text("body")
    for descending in (False, True):
        page.get_by_role("button", name="Recall").click()
        recalls = [float(text) for text in page.locator("#classes tbody td:nth-child(3)").all_inner_texts()]
        assert recalls == sorted(recalls, reverse=descending)
        assert len(set(recalls)) > 1


def test_the_theme_follows_the_system_and_the_button(page, odd_report):
    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return np.mean([int(part) for part in re.findall(r"\d+", colour)])

    page.goto((odd_report / "report.html").as_uri())
    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50
    page.click("#theme")
    assert brightness() > 200


@pytest.fixture(scope="module")
def flawed_report(tmp_path_factory):
    """One 800×600 image has half of a small object missed and as much added. Another has two stray pixels."""
    folder = tmp_path_factory.mktemp("flawed")
    truth = np.zeros((600, 800), np.uint8)
    truth[100:130, 600:640] = 1
    shifted = np.roll(truth, 20, axis=1)
    shifted[400:500, :100] = VOID
    stray = truth.copy()
    stray[5, 5:7] = 2
    for name, guess in (("a_stray", stray), ("b_shifted", shifted), ("c_perfect", truth)):
        save(folder / f"data/images/val/{name}.png", np.full((600, 800), 120, np.uint8))
        save(folder / f"data/masks/val/{name}.png", truth)
        save(folder / f"guess/{name}.png", guess)
    write(folder / "data/classes.txt", "\n".join(LONG_NAMES))
    intarsia.score(folder / "guess", folder / "data", out=folder / "out")
    return folder / "out"


def test_the_worst_image_is_cropped_to_its_error_and_enlarges(page, flawed_report):
    page.goto((flawed_report / "report.html").as_uri())
    assert page.locator("#worst h3").all_inner_texts() == ["images/val/b_shifted.png", "images/val/a_stray.png"]
    assert "missed 600 pixels (50% of it), and raised a false alarm on 600" in page.inner_text("#worst .words")

    errors = page.locator("#worst [data-caption=Errors] img").first
    red, _, blue = np.moveaxis(pixels_in(errors), 2, 0)
    is_missed = red > blue + 100
    is_false_alarm = blue > red + 100
    assert min(is_missed.mean(), is_false_alarm.mean()) > 0.03  # each is 0.125% of the whole image
    assert is_missed.nonzero()[1].max() < is_false_alarm.nonzero()[1].min()

    errors.click()
    enlarged = page.locator("#viewer img")
    assert enlarged.get_attribute("src") == errors.get_attribute("src")
    assert enlarged.bounding_box()["height"] > 1.8 * errors.bounding_box()["height"]
    page.keyboard.press("ArrowLeft")
    assert enlarged.get_attribute("alt") == "Prediction"
    page.locator("#viewer").get_by_role("button", name="Photo").click()
    assert np.ptp(pixels_in(enlarged)) <= 2
    page.keyboard.press("Escape")
    assert not enlarged.is_visible()


def test_the_matrix_has_titles_whole_names_and_rows_that_add_up(page, flawed_report):
    page.goto((flawed_report / "report.html").as_uri())
    assert page.locator("#matrix .axis").all_inner_texts() == ["Predicted as", "Labelled as"]
    assert page.locator("#matrix [scope=col]").all_inner_texts() == [*LONG_NAMES, "(no class)"]
    assert page.locator("#matrix tbody tr").first.locator("td").all_inner_texts() == ["99", "", "", "1"]
    assert f"pulls the means down: {LONG_NAMES[2]}" in page.inner_text("#cautions")
    is_cut = "name => name.scrollWidth > name.clientWidth + 1 || name.scrollHeight > name.clientHeight + 1"
    assert not page.locator(".name, #matrix span").evaluate_all(f"names => names.some({is_cut})")
    assert set(LONG_NAMES) <= set(ElementTree.parse(flawed_report / "iou.svg").getroot().itertext())


def test_small_wrong_labels_in_a_large_image_are_all_found_with_their_file(page, model, tmp_path):
    truth = np.zeros((3000, 4000), np.uint8)
    truth[500:900, 500:900] = 1
    shown = np.roll(truth, 30, axis=1)  # a boundary that is a little off is no suspect
    for left, top, width, height in SPOILT_BOXES:
        shown[top : top + height, left : left + width] = 2
    save(tmp_path / "data/images/val/large.jpg", (20 * np.eye(3, dtype=np.uint8))[shown])
    save(tmp_path / "data/masks/val/large.png", truth)
    write(tmp_path / "data/classes.txt", "\n".join(NAMES))
    scores = intarsia.evaluate(averager(model, scale=0.25), tmp_path / "data", out=tmp_path / "out")
    np.testing.assert_allclose(sorted(suspect.box for suspect in scores.suspects), sorted(SPOILT_BOXES), atol=12)

    rows = list(csv.DictReader((tmp_path / "out/suspects.csv").read_text().splitlines()))
    assert [(row["label_file"], row["predicted"]) for row in rows] == [("masks/val/large.png", "blue")] * 2
    page.goto((tmp_path / "out/report.html").as_uri())
    for row, fix in zip(rows, page.locator("#suspects .fix").all_inner_texts(), strict=True):
        assert "masks/val/large.png: {width}×{height} px at x {left}, y {top}".format(**row) in fix
    assert page.locator("#regions tbody tr").count() == 2
    assert "95% interval" not in page.inner_text("#lead")


def test_the_page_opens_with_a_verdict_the_weakest_class_and_a_next_step(data, tmp_path):
    for path in (data / "masks/val").iterdir():
        save(tmp_path / "guess" / path.name, np.where(pixels_of(path) == 2, 1, pixels_of(path)))
    intarsia.score(tmp_path / "guess", data, out=tmp_path / "poor")
    assert text_of(tmp_path / "poor", "verdict") == (
        "The model is poor: its predictions overlap the labels by 25%. The weakest class is “blue”. "
        "Next, train for longer."
    )
    summary = text_of(tmp_path / "poor", "summary")
    for words in ("most often takes for “red”", "more images of “blue”", str(data), "guess", str(date.today())):
        assert words in summary

    intarsia.score(data / "masks/val", data, out=tmp_path / "perfect")
    verdict = text_of(tmp_path / "perfect", "verdict")
    assert verdict.startswith("The model is excellent")
    assert verdict.endswith("100%. Next, try it on new images.")


@pytest.mark.parametrize(("last_miou", "advised"), [("0.8", True), ("0.701", False), ("damaged", False)])
def test_longer_training_is_advised_while_the_runs_score_still_rises(run, data, tmp_path, last_miou, advised):
    copy = shutil.copytree(run.path, tmp_path / "run")
    write(copy / "history.csv", f"epoch,loss,val_miou\n1,0.9,0.3\n2,0.6,\n4,0.5,0.7\n8,0.4,{last_miou}")
    intarsia.evaluate(copy, data, out=tmp_path / "out")
    assert ("Train for longer" in text_of(tmp_path / "out", "steps")) == advised


def test_scores_on_training_images_are_not_presented_as_held_out(model, data, tmp_path):
    dataset = intarsia.open_dataset(data)
    evaluator = model_evaluator(model, dataset, dataset.select("train")[:2])
    history = [{"epoch": 1, "loss": 0.5, "val_miou": None}]
    arguments = (evaluator, 0, history, np.zeros((1, 3, 8, 8)), np.zeros((1, 8, 8), np.uint8), "uint8")

    write_training_report(tmp_path / "bare", *arguments, on_training_images=True)
    assert "cannot tell how good the model is" in text_of(tmp_path / "bare/report", "verdict")
    assert "scored on 2 images that it was trained on" in text_of(tmp_path / "bare/report", "verdict")
    assert "on training images" in text_of(tmp_path / "bare/report", "lead")

    known = {"estimate": (0.6, 0.55, 0.65), "notes": ["A <b>teacher</b> helped."]}
    write_training_report(tmp_path, *arguments, on_training_images=True, **known)
    assert text_of(tmp_path / "report", "verdict").startswith("The model should be at least fair")
    assert text_of(tmp_path / "report", "lead") == "Estimated mIoU 60.0 / 100 95% interval: 55.0 to 65.0"
    cautions = text_of(tmp_path / "report", "cautions")
    assert "A &lt;b&gt;teacher&lt;/b&gt; helped." in cautions
    assert "Only the estimate is for new images" in cautions
    assert "Next, label more images" in text_of(tmp_path / "report", "verdict")
    assert "chose the checkpoint" not in cautions

    write_training_report(tmp_path / "taught", *arguments, on_training_images=True, is_teachers=True, **known)
    assert "Its teacher overlaps" in text_of(tmp_path / "taught/report", "verdict")
    assert "teacher" in text_of(tmp_path / "taught/report", "lead")

    history[0]["step"] = 18
    write_training_report(tmp_path / "short", *arguments, ["Too few steps."], on_training_images=True, **known)
    assert text_of(tmp_path / "short/report", "verdict").endswith("Next, train for longer.")
    assert "stimate" not in text_of(tmp_path / "short/report", "lead")


def test_a_curves_labels_cover_neither_its_dots_nor_each_other(page):
    points = [(90, 6), (90, 8), (100, 12), (100, 14), (100, 28), (90, 25), (90, 37), (80, 40), (70, 44), (60, 86)]
    curve = {0.001 * (1 + n): {"recall": x / 100, "precision": y / 100} for n, (x, y) in enumerate(points)}
    chart = precision_recall_chart("By object", curve, {"recall": 1, "precision": 0.14})
    page.set_content(f'<body style="font: 12px sans-serif">{chart}')
    labels, dots = ([item.bounding_box() for item in page.locator(kind).all()] for kind in (".label", "circle"))
    assert len(labels) >= 4
    for first, second in [*combinations(labels, 2), *product(labels, dots)]:
        assert any(
            first[start] + first[size] <= second[start] or second[start] + second[size] <= first[start]
            for start, size in (("x", "width"), ("y", "height"))
        )
