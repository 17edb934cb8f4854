"""An end-to-end file, run by plain ONNX Runtime, against the predictor."""

import logging
from dataclasses import replace

import numpy as np
import onnx
import pytest
from helpers import refused, scene
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import intarsia
from intarsia.classes import VOID, Classes, voc_colour
from intarsia.cli.app import app
from intarsia.exporting.end_to_end import assembly, checked
from intarsia.exporting.end_to_end.assembly import end_to_end_bytes
from intarsia.inference.engines import OnnxRuntimeEngine
from intarsia.inference.options import PredictOptions
from intarsia.inference.predictor import Model
from intarsia.storage.card import Card, Fitting, Preprocessing
from intarsia.storage.decisions import Decisions
from intarsia.storage.onnx_file import open_session, read_onnx

CLASSES = Classes(("background", "a", "b", "c"), tuple(map(voc_colour, range(4))))
SHAPES = ((1, 1), (3, 70), (48, 64), (75, 53), (131, 210))


def network_of(weights, stride):
    """One convolution, whose logits change with every grey level and with where a tile's edge lies."""
    bands, side = weights.shape[1:3]
    node = helper.make_node("Conv", ["image", "w"], ["scores"], strides=[stride] * 2, pads=[(side - stride) // 2] * 4)
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", bands, "height", "width"])
    scores = helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph([node], "test", [image], [scores], [numpy_helper.from_array(np.float32(weights), "w")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10).SerializeToString()


def alone(content):
    session = open_session(content, 1)
    return lambda image: session.run(None, {"image": image[..., 0] if image.shape[2] == 1 else image})[0]


@pytest.mark.parametrize(
    ("preprocessing", "fields"),
    [
        ({"smallest_side": 20}, {}),
        ({"bands": 1, "scale": 0.21}, {}),  # halved twice
        ({"scale": 1.5, "tile": 64}, {}),
        ({"scale": 0.7, "tile": 48}, {}),
        ({"letterbox": (40, 56)}, {}),
        ({"bands": 5, "dtype": "uint16", "scale": 0.4}, {}),
        ({"bands": 1, "dtype": "float32", "letterbox": (32, 32)}, {}),
        ({"fitting": Fitting("stretch", (40, 56))}, {}),
        ({"fitting": Fitting("shorter", (36, 36)), "multiple": 1}, {"stride": 1}),
        ({"fitting": Fitting("letterbox", (64, 56))}, {"stride": 1, "decisions": Decisions({"a": 0.3})}),
        ({}, {"end_to_end_scale": 0.5, "decisions": Decisions({"a": 0.3}, {"b": 5})}),
        ({"tile": 64}, {"has_borders": True, "decisions": Decisions({"a": 0.3}, {"b": 5})}),
        ({"scale": 0.8}, {"end_to_end_scale": 1.3}),
        ({}, {"decisions": Decisions(dict.fromkeys(CLASSES.names, 0.4), {"a": 30})}),  # some pixels are void
    ],
)
def test_the_graph_gives_the_predictors_masks_of_noise(preprocessing, fields):
    random = np.random.default_rng(0)
    preprocessing = replace(Preprocessing(3, "uint8", (90.5,), (1,), 1, 8), **preprocessing)
    card = replace(Card("test", {}, 4, CLASSES, preprocessing, end_to_end_scale=1), **fields)
    levels = 4096 if preprocessing.dtype == "uint16" else 256
    weights = random.normal(0, 0.5 / levels, (4, preprocessing.bands, card.stride + 4, card.stride + 4))
    network = network_of(weights - weights.mean((2, 3), keepdims=True), card.stride)
    graph = alone(end_to_end_bytes(card, network))
    model = Model(card, OnnxRuntimeEngine(network))
    matches = []
    for shape in SHAPES:
        image = random.integers(levels, size=(*shape, preprocessing.bands)).astype(preprocessing.dtype)
        expected = model.segment(image, "noise", PredictOptions()).mask
        mask = graph(image)
        assert (mask.shape, mask.dtype) == (shape, np.uint8)
        matches.append(np.ravel(mask == expected))
    assert np.concatenate(matches).mean() >= 0.999
    assert min(map(np.mean, matches)) >= 0.99
    assert len(np.unique(expected)) >= 4


@pytest.fixture(scope="module")
def speck_removers():
    """The graph and the predictor of a network whose masks are the brightest bands of its images."""
    decisions = Decisions(dict.fromkeys(CLASSES.names, 0.5), {"background": 9, "a": 4, "b": 2.5, "c": 20})
    preprocessing = Preprocessing(4, "uint8", (0,), (1,), 1, 1)
    card = Card("test", {}, 1, CLASSES, preprocessing, decisions=decisions, end_to_end_scale=1)
    network = network_of(np.eye(4)[..., None, None], stride=1)
    return alone(end_to_end_bytes(card, network)), Model(card, OnnxRuntimeEngine(network))


@given(st.integers(0, 1000), st.integers(1, 24), st.integers(1, 24))
def test_minimum_areas_are_the_predictors_to_the_pixel(speck_removers, seed, height, width):
    random = np.random.default_rng(seed)
    values = random.choice([0, 1, 2, 3, VOID], (height, width), p=random.dirichlet(np.ones(5)))
    image = np.uint8(9 * (values[..., None] == np.arange(4)))
    graph, model = speck_removers
    np.testing.assert_array_equal(graph(image), model.segment(image, "specks", PredictOptions()).mask)


@pytest.fixture(scope="module")
def file(run, tmp_path_factory):
    out = tmp_path_factory.mktemp("end_to_end") / "alone.onnx"
    assert not app(["export", str(run.path), "--out", str(out), "--end-to-end"], standalone_mode=False)
    return out


def test_the_file_is_standard_and_every_command_takes_it(file, run, model, data, tmp_path, caplog):
    onnx.checker.check_model(onnx.load(file))
    image = scene(50, (150, 39))[0]
    expected = model.predict(image, scale=1).mask
    assert np.mean(alone(file.read_bytes())(image) == expected) > 0.999
    with caplog.at_level(logging.INFO, "intarsia"):
        for engine in ("onnxruntime", "torch"):
            assert np.mean(intarsia.load(file, engine=engine).predict(image).mask == expected) > 0.999
    assert "does not estimate" in caplog.text
    assert intarsia.evaluate(file, data).miou == pytest.approx(intarsia.evaluate(model, data).miou)
    assert intarsia.info(file)["end_to_end_scale"] == 1

    plain = intarsia.export(file, out=tmp_path / "plain.onnx").path
    assert intarsia.info(plain) == intarsia.info(run.path)
    assert [output.name for output in onnx.load(plain).graph.output] == ["scores"]


def test_the_network_comes_out_as_it_went_in(file, run):
    inside = onnx.load_from_string(read_onnx(file)[1])
    original = onnx.load(run.path / "model.onnx")
    assert (inside.graph, inside.opset_import) == (original.graph, original.opset_import)


def test_tuning_writes_its_decisions_into_the_graph(file, data, tmp_path, monkeypatch):
    decisions = Decisions({"red": 0.95, "blue": 0.05}, {"blue": 10_000})
    monkeypatch.setattr("intarsia.tools.tune._choose", lambda *_: (decisions, []))
    tuned = intarsia.tune(file, data, out=tmp_path / "tuned.onnx").path
    image = scene(50)[0]
    mask = alone(tuned.read_bytes())(image)
    assert np.mean(mask == intarsia.load(tuned).predict(image).mask) > 0.999
    assert 2 in alone(file.read_bytes())(image)
    assert 2 not in mask


def test_int8_with_a_scale(run, data, tmp_path):
    out = tmp_path / "small.onnx"
    intarsia.export(run, out=out, int8=True, end_to_end=True, scale=0.9, data=data, max_loss=5)
    loaded = intarsia.load(out)
    prediction = loaded.predict(image := scene(50, (71, 93))[0])
    assert (loaded.card.precision, loaded.engine.name, prediction.scale) == ("int8", "onnxruntime", 0.9)
    assert np.mean(alone(out.read_bytes())(image) == prediction.mask) > 0.999

    plain = intarsia.export(out, out=tmp_path / "plain.onnx").path
    assert intarsia.load(plain).card == replace(loaded.card, end_to_end_scale=None)
    again = intarsia.export(plain, out=tmp_path / "again.onnx", end_to_end=True, scale=0.9).path
    assert np.array_equal(alone(again.read_bytes())(image), alone(out.read_bytes())(image))
    with refused("no float weights"):
        intarsia.export(plain, out=tmp_path / "twice.onnx", int8=True, end_to_end=True, data=data)


def test_a_graph_whose_masks_differ_is_not_written(run, data, tmp_path, monkeypatch):
    def spoiled(card, network):
        return assembly.end_to_end_bytes(replace(card, decisions=Decisions({"red": 0})), network)

    monkeypatch.setattr(checked, "end_to_end_bytes", spoiled)
    with refused("not written", "predict's"):
        intarsia.export(run, out=tmp_path / "m.onnx", end_to_end=True, data=data)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "word"), [({"scale": 2}, "--end-to-end"), ({"scale": 0, "end_to_end": True}, "0.02")]
)
def test_a_scale_that_cannot_apply_is_refused(run, tmp_path, options, word):
    with refused("--scale", word):
        intarsia.export(run, out=tmp_path / "m.onnx", **options)
