"""What a notebook shows, read back by an HTML parser."""

import base64
import io
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
from helpers import scene
from PIL import Image

import intarsia

NAMES = ("background", "<script>x</script>", 'a" & <b>')


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = {}, []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] = dict(attributes)

    def handle_data(self, text):
        self.texts.append(text.strip())


def test_a_prediction_shows_its_overlay_and_its_classes(model):
    prediction = model.predict(scene(40)[0])
    prediction = replace(prediction, classes=replace(prediction.classes, names=NAMES), name="<i>.png")
    page = Page(prediction._repr_html_())
    assert {*NAMES, "<i>.png"} <= set(page.texts)
    assert page.tags.keys().isdisjoint({"script", "i"})
    picture = Image.open(io.BytesIO(base64.b64decode(page.tags["img"]["src"].partition(",")[2])))
    np.testing.assert_array_equal(picture, prediction.overlay(legend=False))
    assert len(repr(prediction)) < 200


def test_scores_show_a_table():
    image, mask = scene(0)
    scores = intarsia.score([np.roll(mask, 3)], [(image, mask)], classes=NAMES)
    page = Page(scores._repr_html_())
    assert "script" not in page.tags
    for row in scores.classes:
        assert page.texts[page.texts.index(row["name"]) + 1] == f"{100 * row['iou']:.1f}"
