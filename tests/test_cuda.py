"""What only a CUDA device can show. The same logic is tested on a CPU elsewhere."""

import signal

import pytest
import torch
from helpers import TINY, TINY_DINOV2, make_dataset, save, scene

import intarsia
from intarsia.training.few_labels import preparation
from intarsia.training.step import TrainState

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

SMALL = {"pretrained": False, "crop": 64, "scale": 2, "batch": 8, "options": {"backbone": "test_resnet", "width": 32}}


@pytest.mark.parametrize(
    "fields",
    [
        SMALL,
        SMALL | {"precision": "fp16"},
        SMALL | {"frozen_share": 0.3, "frozen_batch": 4, "loss": "focal+dice"},
        SMALL | {"model": "deeplabv3plus-edge"},
        SMALL | {"model": "unet"},
        TINY | {"precision": "bf16", "batch": 8},
        TINY_DINOV2 | {"precision": "bf16", "batch": 8, "backbone_rate": 0.1},
    ],
)
def test_a_run_learns_and_predicts_as_on_a_cpu(data, tmp_path, fields):
    run = intarsia.train(data, out=tmp_path / "run", epochs=100, device="cuda", **fields)
    assert run.miou > 0.8
    image, _ = scene(500)
    on_gpu, on_cpu = (intarsia.load(run, device=device).predict(image).mask for device in ("cuda", "cpu"))
    assert (on_gpu == on_cpu).mean() > 0.999


def test_batches_give_the_masks_of_a_cpu(run):
    images = [scene(seed)[0] for seed in range(200)]
    on_gpu, on_cpu = (intarsia.load(run, device=device).stream(images) for device in ("cuda", "cpu"))
    for found, expected in zip(on_gpu, on_cpu, strict=True):
        assert (found.mask == expected.mask).mean() > 0.99


def test_a_stopped_run_resumes(data, tmp_path, monkeypatch):
    original = TrainState.step

    def stopping(state, inputs, masks, step, *others):
        if step == 20:
            signal.raise_signal(signal.SIGINT)
        return original(state, inputs, masks, step, *others)

    monkeypatch.setattr(TrainState, "step", stopping)
    assert not intarsia.train(data, out=tmp_path / "run", epochs=100, device="cuda", **SMALL).finished
    assert intarsia.train(data, out=tmp_path / "run", resume=True, device="cuda").miou > 0.8


def test_a_teacher_labels_and_folds_are_tried(tmp_path, monkeypatch):
    monkeypatch.setattr(preparation, "LEAST_LEAD", -1)  # a random backbone has no lead
    data = make_dataset(tmp_path / "data", {"": 6})
    for seed in range(100, 108):
        save(data / "images" / f"{seed}.png", scene(seed)[0])
    run = intarsia.train(data, out=tmp_path / "run", epochs=100, device="cuda", teacher="test_vit", **SMALL)
    assert run.taught == 8
    assert run.cross_validated
