"""Which engine and precision run a model. A processor with bf16 is imitated, by rounding what fp32 gives."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import scene

from intarsia.inference.engines import OnnxRuntimeEngine, bfloat16, callers_for, choose, open_vino
from intarsia.inference.options import PredictOptions
from intarsia.inference.predictor import Model
from intarsia.inference.preprocess import as_batch
from intarsia.inference.previews import preview_images
from intarsia.storage.decisions import Decisions

LONG, SHORT = 10**9, 10**5  # pixels of work
BATCH = as_batch(scene(1)[0])


@pytest.fixture
def content(run, monkeypatch):
    monkeypatch.setattr(choose, "SMALLEST_COMPILED_BYTES", 0)
    return (run.path / "model.onnx").read_bytes()


@pytest.fixture
def compiled(monkeypatch):
    """The shape and the precision of each compilation. What is asked for in bf16 gets an error of `compiled.noise`."""

    class Log(list):
        noise = 0.0

    log = Log()

    def compile_network(content, variant, precision):
        log.append((variant.shape and variant.shape[2:], precision))
        exact = OnnxRuntimeEngine(content)
        factor = 1 + log.noise if precision == "bf16" else 1
        return lambda batch: exact.infer(batch, shared=False) * factor

    for module in (open_vino, bfloat16):
        monkeypatch.setattr(module, "CompiledNetwork", compile_network)
    return log


@pytest.mark.parametrize(
    ("has_bf16", "precision", "named", "pixels", "shapes", "expected"),
    [
        (False, "fp32", None, SHORT, 1, "OnnxRuntimeEngine"),
        (False, "fp32", None, LONG, 1, "OpenVinoEngine"),
        (False, "fp32", None, LONG, 2, "OnnxRuntimeEngine"),
        (True, "fp32", None, SHORT, 1, "Bfloat16Engine"),
        (True, "fp32", None, LONG, 2, "Bfloat16Engine"),
        (True, "fp32", None, LONG, 50, "OnnxRuntimeEngine"),
        (True, "fp32", "openvino", SHORT, 1, "OpenVinoEngine"),
        (True, "fp32", "onnxruntime", LONG, 1, "OnnxRuntimeEngine"),
        (True, "int8", None, SHORT, 1, "OnnxRuntimeEngine"),
        (True, "int8", None, LONG, 2, "OpenVinoEngine"),
    ],
)
def test_the_choice(model, content, monkeypatch, *, has_bf16, precision, named, pixels, shapes, expected):
    monkeypatch.setattr(choose, "has_bfloat16", lambda: has_bf16)
    engine = choose.cpu_engine(content, replace(model.card, precision=precision), named)
    assert type(choose.engine_for_work(engine, pixels, shapes)).__name__ == expected


@pytest.mark.parametrize(("flag", "expected"), [("avx2", "onnxruntime"), ("avx512_vnni", "openvino")])
def test_an_int8_transformer_needs_vnni_for_openvino(model, content, monkeypatch, flag, expected):
    monkeypatch.setattr(choose, "processor_flags", lambda: frozenset([flag]))
    assert choose.cpu_engine(content + b"MatMul", replace(model.card, precision="int8")).name == expected


@pytest.mark.parametrize(("is_usable", "expected"), [(True, "torch"), (False, "onnxruntime")])
def test_a_gpu_is_started_only_for_long_work(run, monkeypatch, is_usable, expected):
    monkeypatch.setattr(choose, "_may_have_gpu", lambda: True)
    monkeypatch.setattr(choose, "_torch_has_gpu", None)
    _, engine = choose.open_engine(run.path / "model.onnx")
    short = choose.engine_for_work(engine, SHORT, 1)
    monkeypatch.setattr(choose, "_torch_has_gpu", lambda: is_usable)
    assert (short.name, choose.engine_for_work(engine, 10**13, 1).name) == ("onnxruntime", expected)
    assert np.mean(engine.infer(BATCH, False).argmax(1) == short.infer(BATCH, False).argmax(1)) > 0.99


def test_a_small_install_uses_onnx_runtime(model, content, monkeypatch):
    monkeypatch.setattr(choose, "is_installed", lambda engine: engine == "onnxruntime")
    assert choose.engine_for_work(choose.cpu_engine(content, model.card), LONG, 1).name == "onnxruntime"


def test_deep_pixels_and_tuned_or_imported_models_stay_in_fp32(model, content, monkeypatch):
    monkeypatch.setattr(choose, "has_bfloat16", lambda: True)
    deep = replace(model.card, preprocessing=replace(model.card.preprocessing, dtype="uint16"))
    for card in (deep, replace(model.card, decisions=Decisions()), replace(model.card, resolution=None)):
        assert choose.cpu_engine(content, card).name == "onnxruntime"


def test_thresholds_are_tuned_in_the_precision_that_they_are_used_in(model, content, monkeypatch):
    monkeypatch.setattr(choose, "has_bfloat16", lambda: True)
    engine = choose.cpu_engine(content, model.card)
    images = list(preview_images([scene(1)[0]]))
    for decisions, expected in ((None, bfloat16.Bfloat16Engine), (Decisions(), OnnxRuntimeEngine)):
        trial = Model(replace(model.card, decisions=decisions), engine)
        assert type(trial.for_work(images, PredictOptions()).engine) is expected


@pytest.mark.parametrize(("noise", "is_used"), [(2**-8, True), (0.1, False), (np.nan, False)])
def test_bf16_is_used_only_if_it_agrees_with_fp32(model, content, compiled, noise, is_used):
    compiled.noise = noise
    found = bfloat16.Bfloat16Engine(content, model.card).infer(BATCH, shared=False)
    exact = OnnxRuntimeEngine(content).infer(BATCH, shared=False)
    np.testing.assert_array_equal(found, exact * (1 + noise) if is_used else exact)


def test_many_sizes_cost_two_compilations(content, compiled):
    engine = open_vino.OpenVinoEngine(content)
    for width in (64, 64, 32, 48, 64, 16):
        engine.infer(BATCH[..., :width], shared=True)
    assert compiled == [((48, 64), "f32"), (None, "f32")]


def test_int8_of_any_shape_avoids_openvino_on_amx(content, compiled, monkeypatch):
    monkeypatch.setattr(open_vino, "processor_flags", lambda: {"amx_int8"})
    engine = open_vino.OpenVinoEngine(content, is_int8=True)
    engine.expect_many_shapes()
    assert engine.infer(BATCH, shared=True).shape[:2] == (1, 3)
    assert not compiled


def test_openvino_gives_the_same_logits_for_a_fixed_shape_and_for_any(model, content):
    engine = bfloat16.Bfloat16Engine(content, model.card)  # in real bf16, where the processor has it
    expected = OnnxRuntimeEngine(content).infer(BATCH, shared=False)
    for _ in range(2):
        assert bfloat16.relative_error(engine.infer(BATCH, shared=True), expected) < 0.1
        engine.expect_many_shapes()


@pytest.mark.parametrize(
    ("shapes", "callers"), [([(360, 480)] * 99, 16), ([(10_000, 2_500)] * 99, 10), ([(360, 480)] * 3, 1), ([], 16)]
)
def test_callers_fill_the_cores_as_far_as_memory_allows(content, monkeypatch, shapes, callers):
    monkeypatch.setattr(choose, "thread_count", lambda: 16)
    monkeypatch.setattr(choose, "memory_limit", lambda: 8 << 30)
    assert callers_for(OnnxRuntimeEngine(content), shapes) == callers
