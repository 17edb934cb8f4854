import json
import subprocess
import sys
from itertools import chain, repeat
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from helpers import cli, refused, scene

import intarsia
from intarsia.classes import Classes
from intarsia.evaluation.headline import headline_of
from intarsia.evaluation.metrics import miou_of
from intarsia.exporting import export
from intarsia.exporting import quantise as int8
from intarsia.inference.engines import ENGINES
from intarsia.storage.checkpoint import WEIGHTS, Checkpoint, read_network
from intarsia.storage.tracing.graph import onnx_bytes


@pytest.fixture(scope="module")
def small(run, data, tmp_path_factory):
    return intarsia.export(run, out=tmp_path_factory.mktemp("int8") / "small.onnx", int8=True, data=data)


def test_one_standard_file_with_free_sizes_and_its_classes(run, model, data, tmp_path):
    assert intarsia.export(run, out=tmp_path / "model.onnx", data=data).agreement > 0.999
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    graph = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(graph, full_check=True)
    assert [d.dim_param for d in graph.graph.input[0].type.tensor_type.shape.dim] == ["batch", "", "height", "width"]
    assert json.loads(graph.metadata_props[0].value)["classes"]["names"] == ["background", "red", "blue"]
    image = scene(50, (71, 39))[0]
    np.testing.assert_array_equal(intarsia.load(tmp_path / "model.onnx").predict(image).mask, model.predict(image).mask)


def test_a_model_whose_masks_differ_is_not_written(run, tmp_path, monkeypatch):
    def spoiled(card, weights):
        return onnx_bytes(card, weights | {"network.classifier.weight": -weights["network.classifier.weight"]})

    monkeypatch.setattr(export, "onnx_bytes", spoiled)
    with refused("not written", "agree"):
        intarsia.export(run.path / "checkpoints/best.safetensors", out=tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_int8_keeps_its_score_on_both_engines(small, model, data):
    assert small.miou_before == pytest.approx(intarsia.evaluate(model, data).miou)
    assert small.miou_after == pytest.approx(intarsia.evaluate(small.path, data).miou)
    assert small.miou_after >= small.miou_before - 0.005
    assert any(tensor.data_type == onnx.TensorProto.INT8 for tensor in onnx.load(small.path).graph.initializer)
    for engine in ("onnxruntime", "openvino"):
        loaded = intarsia.load(small.path, engine=engine)
        assert intarsia.evaluate(loaded, data).miou == pytest.approx(small.miou_after, abs=0.01)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_the_engines_agree_on_pixels_of_each_depth(run, dtype):
    batch = np.stack([scene(seed)[0] for seed in (1, 2)]).astype(dtype).transpose(0, 3, 1, 2)[..., ::-1]
    batch *= 1 if dtype == np.uint8 else 200
    first, *others = (intarsia.load(run, engine=name, device="cpu").engine.infer(batch, False) for name in ENGINES)
    for scores in others:
        assert np.mean(np.isclose(scores, first, rtol=1e-3, atol=1e-3)) > 0.98  # a tie may move a pooling index


def test_a_sensitive_layer_stays_in_float(run, data, tmp_path):
    """One channel is made 10,000 times as large and the next layer undoes it: nothing in float, ruin in int8."""
    card, module = read_network(run.path / "model.onnx")
    first, second = module.network.encoder[0].body[0][0], module.network.encoder[0].body[1]
    with torch.no_grad():
        first[1].weight[:4] *= 1e4
        first[1].bias[:4] *= 1e4
        second[0].weight[:, :4] /= 1e4
    (file := tmp_path / "odd.safetensors").write_bytes(Checkpoint(card, {WEIGHTS: module.state_dict()}).to_bytes())
    result = intarsia.export(file, out=tmp_path / "small.onnx", int8=True, data=data)
    assert 0 < result.float_layers <= 3
    assert result.miou_after >= result.miou_before - 0.005


def test_int8_that_costs_too_much_is_not_written(run, data, tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "GROUPS", 2)
    with refused("Nothing was written", "--max-loss"):
        intarsia.export(run, out=tmp_path / "small.onnx", int8=True, data=data, max_loss=-50)
    with refused("--data"):
        intarsia.export(run, out=tmp_path / "small.onnx", int8=True)
    assert not list(tmp_path.iterdir())


def test_a_dominant_background_does_not_hide_what_int8_loses(run, data, tmp_path, monkeypatch):
    """The defect loses 0.8 points, which are only 0.4 of mIoU."""
    confusions = chain([[[10**6, 0, 0], [0, 1000, 0]]], repeat([[10**6, 0, 0], [8, 992, 0]]))
    classes = Classes(("background", "defect"), ((0, 0, 0), (255, 0, 0)))

    def score(boundary):
        confusion = np.array(next(confusions))
        return SimpleNamespace(miou=miou_of(confusion), headline=headline_of(confusion, classes))

    monkeypatch.setattr(int8, "GROUPS", 2)
    monkeypatch.setattr(int8, "model_evaluator", lambda *_: SimpleNamespace(score=score))
    with refused("IoU of defect from 100.00 to 99.20"):
        intarsia.export(run, out=tmp_path / "small.onnx", int8=True, data=data)


def test_an_earlier_file_is_kept(run, tmp_path):
    (taken := tmp_path / "model.onnx").write_text("mine")
    with refused("already exists"):
        intarsia.export(run, out=taken)
    assert taken.read_text() == "mine"


def without_card(content):
    graph = onnx.load_from_string(content)
    del graph.metadata_props[:]
    return graph.SerializeToString()


def with_changed_weight(content):
    weights = max((tensor.raw_data for tensor in onnx.load_from_string(content).graph.initializer), key=len)
    return content.replace(weights, weights[::-1])


@pytest.mark.parametrize("spoil", [lambda b: b"", lambda b: b[: len(b) // 2], without_card, with_changed_weight])
def test_damaged_and_foreign_files_are_refused(run, tmp_path, spoil):
    (file := tmp_path / "other.onnx").write_bytes(spoil((run.path / "model.onnx").read_bytes()))
    with refused("other.onnx"):
        intarsia.load(file)


WATCHED = """
import os, sys
def watch(event, arguments):
    if event.startswith("socket.") and event != "socket.gethostname":
        print("network:", event, flush=True)
        raise OSError("refused")
    if event == "import" and arguments[0] == "onnxruntime":
        print("onnxruntime", os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.addaudithook(watch)
import intarsia
for engine in ("openvino", "onnxruntime"):
    intarsia.load(sys.argv[1], engine=engine).predict(sys.argv[2])
"""


def test_neither_engine_sends_telemetry_or_writes_to_the_home_folder(small, data, tmp_path):
    """The environment is bare, since both engines keep quiet where they see the variables of a CI service."""
    command = [sys.executable, "-c", WATCHED, small.path, data / "images/val/16.png"]
    result = subprocess.run(command, env={"HOME": str(tmp_path)}, capture_output=True, text=True, check=True)
    assert result.stdout == "onnxruntime 1\n"
    assert not list(tmp_path.iterdir())


def test_bench_times_each_engine_and_stage(run, small):
    timed = json.loads(cli("bench", small.path, "--seconds", "0.1", "--size", "64x48", "--json").stdout)
    assert (timed["size"], list(timed["engines"])) == ([48, 64], ["onnxruntime", "openvino"])
    engines = intarsia.bench(run, seconds=0.1, size=(48, 64))["engines"]
    assert list(engines) == ["onnxruntime", "openvino", "torch"]
    assert all(list(e["stages_ms"]) == ["read", "prepare", "network", "decode", "write"] for e in engines.values())
