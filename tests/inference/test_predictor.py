"""Prediction in Python."""

from itertools import count, islice

import numpy as np
import pytest
import torch
from doubles import averager, blobs
from helpers import refused, save, scene
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import intarsia
from intarsia.classes import Classes
from intarsia.inference import contested, forward
from intarsia.inference.decode import decode
from intarsia.storage.decisions import Decisions

IMAGE, MASK = scene(500)


@given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 70), st.integers(1, 70), st.integers(1, 5))
def test_decoding_equals_bilinear_upsampling_then_argmax(rows, columns, height, width, strip):
    scores = np.random.default_rng(0).standard_normal((rows, columns, 4), np.float32) + np.float32([1, 0, 0, 0])
    full = torch.nn.functional.interpolate(
        torch.tensor(scores).permute(2, 0, 1)[None], (height, width), mode="bilinear"
    )[0]
    strips = np.split(scores, range(strip, rows, strip))
    classes = Classes(tuple("abcd"), colours=())
    mask = decode(strips, (rows, columns), (height, width), classes, Decisions()).mask
    torch.testing.assert_close(full.gather(0, torch.tensor(mask).long()[None])[0], full.amax(0), atol=1e-5, rtol=0)


@pytest.mark.parametrize("softmax_first", [False, True])
def test_leaving_out_the_classes_that_cannot_win_a_cell_changes_no_pixel(softmax_first, monkeypatch):
    monkeypatch.setattr(contested, "MOST_VALUES_AT_ONCE", 10_000)  # so that there are several chunks
    random = np.random.default_rng(0)
    scores = random.standard_normal((6, 7, 200), np.float32) * 5
    scores[..., 199] = scores[..., 198] = 11  # it wins between the corners, and ties with a later class
    values = torch.tensor(scores).permute(2, 0, 1)[None]
    full = torch.nn.functional.interpolate(values.softmax(1) if softmax_first else values, (83, 61), mode="bilinear")[0]

    classes = Classes(tuple(map(str, range(200))), colours=())
    decoded = decode([scores], (6, 7), (83, 61), classes, Decisions(), softmax_first=softmax_first)
    np.testing.assert_array_equal(decoded.mask, full.argmax(0))


def test_the_confidence_across_an_edge_counts_every_class():
    scores = np.zeros((1, 2, 150), np.float32)
    scores[0, 0, 0] = scores[0, 1, 1] = 6
    full = torch.nn.functional.interpolate(torch.tensor(scores).permute(2, 0, 1)[None], (32, 64), mode="bilinear")[0]
    classes = Classes(tuple(map(str, range(150))), colours=())
    decoded = decode([scores], (1, 2), (32, 64), classes, Decisions(), with_confidence=True)
    np.testing.assert_allclose(decoded.confidence / 65535, full.softmax(0).amax(0), atol=1e-3)


@pytest.mark.parametrize(
    "settings", [{}, {"tile": 96}, {"flip": True, "scales": (0.75, 1.25)}, {"tile": 128, "flip": True}, {"scale": 1.3}]
)
@pytest.mark.parametrize("preprocessing", [{}, {"scale": 0.5}, {"scale": 1.5}, {"letterbox": (256, 256)}])
def test_masks_are_aligned_with_the_image(model, preprocessing, settings):
    image = blobs((361, 483))
    mask = averager(model, **preprocessing).predict(image, **settings).mask
    shifted = (np.roll(image.argmax(2), shift, axis) for axis in (0, 1) for shift in (-1, 1))
    assert np.mean(mask == image.argmax(2)) > max(0.985, *(np.mean(mask == other) for other in shifted))


def test_tiles_leave_no_seams_and_large_images_are_tiled_unasked(model, monkeypatch):
    image, probe = blobs((320, 480)), averager(model)
    whole = probe.predict(image, probabilities=True)
    monkeypatch.setattr(forward, "LARGEST_WHOLE", 100_000)
    monkeypatch.setattr(forward, "DEFAULT_TILE", 128)
    np.testing.assert_allclose(probe.predict(image, probabilities=True).logits, whole.logits, atol=1e-3)
    assert set(probe.engine.shapes[1:]) == {(128, 128)}


@pytest.mark.parametrize("shape", [(1, 1), (2, 301), (721, 961)])
def test_any_size_gives_a_mask_of_that_size(model, shape):
    assert model.predict(np.zeros((*shape, 3), np.uint8)).mask.shape == shape


def test_paths_pictures_and_arrays_agree(model, tmp_path):
    exif = Image.Exif()
    exif[274] = 3
    turned = save(tmp_path / "turned.png", IMAGE[::-1, ::-1].copy(), exif=exif)
    deep, clear = IMAGE.astype(np.uint16) * 257, Image.fromarray(IMAGE).convert("RGBA")
    expected = model.predict(IMAGE).mask
    assert np.mean(expected == MASK) > 0.97
    for source in (turned, str(turned), Image.open(turned), clear, np.asarray(clear), deep):
        np.testing.assert_array_equal(model.predict(source).mask, expected)
    np.testing.assert_array_equal(next(model.predict(map(Image.open, [turned]))).mask, expected)


def test_iterables_are_read_lazily_and_in_order(model):
    taken = count()
    results = list(islice(model.predict(scene(next(taken), (32, 32 + n))[0] for n in count()), 3))
    assert [result.mask.shape[1] for result in results] == [32, 33, 34]
    assert next(taken) < 30


@pytest.mark.parametrize("kind", ["array", "tensor", "picture", "list"])
def test_a_generator_may_reuse_its_buffer(model, kind):
    images = [scene(seed)[0] for seed in range(8)]

    def frames():
        array, picture = images[0].copy(), Image.fromarray(images[0])
        for image in images:
            array[:] = image
            picture.paste(Image.fromarray(image))
            tensor = torch.from_numpy(array).permute(2, 0, 1)
            yield {"array": array, "tensor": tensor, "picture": picture, "list": [array]}[kind]

    for image, result in zip(images, list(model.predict(frames())), strict=True):
        np.testing.assert_array_equal(result.image, image)
        np.testing.assert_array_equal(result.mask, model.predict(image).mask)


def test_a_truncated_picture_is_refused_in_its_turn(model, tmp_path):
    good = save(tmp_path / "good.png", IMAGE)
    (cut := tmp_path / "cut.png").write_bytes(good.read_bytes()[:200])
    results = model.predict(map(Image.open, [good] * 5 + [cut]))
    assert len(list(islice(results, 5))) == 5
    with refused("cannot be read"):
        next(results)


def test_predict_takes_an_engine_and_a_device(model, tmp_path):
    photo = save(tmp_path / "photo.png", IMAGE)
    assert intarsia.load(model, engine="openvino").engine.name == "openvino"
    assert intarsia.load(model, engine="openvino", device=torch.device("cpu")).engine.name == "openvino"
    assert intarsia.predict(model.file, photo, out=tmp_path / "out", engine="openvino", device="cpu").images == 1
    with refused("Unknown engine"):
        intarsia.predict(model, photo, out=tmp_path / "other", engine="tensorrt")
    with refused("device '0' is not available"):
        intarsia.predict(model, photo, out=tmp_path / "other", device=0)


def test_probabilities_on_request(model):
    result = model.predict(IMAGE, probabilities=True)
    np.testing.assert_allclose(result.probabilities.sum(0), np.ones((48, 64)), atol=1e-5)
    np.testing.assert_array_equal(result.probabilities.argmax(0), result.mask)
    with refused("probabilities=True"):
        _ = model.predict(IMAGE).probabilities


def test_flipping_makes_prediction_symmetric(model):
    mirrored = model.predict(IMAGE[:, ::-1], flip=True, probabilities=True).logits[:, ::-1]
    np.testing.assert_allclose(model.predict(IMAGE, flip=True, probabilities=True).logits, mirrored, atol=1e-5)


@pytest.mark.parametrize(
    ("source", "words"),
    [(np.dstack([IMAGE, IMAGE]), ["6 band", "takes 3"]), (IMAGE * 1.7, ["float32", "uint8"]), (np.zeros(4), ["shape"])],
)
def test_other_kinds_of_data_are_refused(model, source, words):
    with refused(*words):
        model.predict(source)
