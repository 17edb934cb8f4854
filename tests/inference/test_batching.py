"""What a GPU does, run on the CPU: batches of images and tiles, and the argmax on the device."""

import multiprocessing
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from doubles import averager, blobs
from helpers import save
from torch import nn

import intarsia
from intarsia.inference import workers
from intarsia.inference.engines import remote
from intarsia.inference.engines.batching import Batcher
from intarsia.inference.engines.pytorch import TorchEngine
from intarsia.inference.options import PredictOptions
from intarsia.inference.predictor import Model
from intarsia.utils.parallel import thread_map


class Pooling(nn.Module):
    """The network that `doubles.Averager` imitates."""

    def __init__(self):
        super().__init__()
        self.batch_sizes = set()

    def forward(self, images):
        self.batch_sizes.add(len(images))
        return [nn.functional.avg_pool2d(images, 4)]


def batched(plain):
    network = Pooling()
    return Model(plain.card, TorchEngine(network, torch.device("cpu"), largest_batch=4)), network


def test_calls_that_wait_share_a_batch_and_each_gets_its_own_result():
    started, go_on = threading.Event(), threading.Event()
    batches = []

    def run(key, items):
        started.set()
        go_on.wait()
        batches.append(items)
        return [key * item for item in items]

    batcher = Batcher(run, most_items=lambda key: 3)
    results = [batcher.submit(1, 0)]
    started.wait()
    results += [batcher.submit(key, item) for item, key in enumerate([1, -1, 1, 1, -1, 1], start=1)]
    go_on.set()
    assert [result.result() for result in results] == [0, 1, -2, 3, 4, -5, 6]
    assert batches == [[0], [1, 3, 4], [2, 5], [6]]


def test_an_error_reaches_the_callers_of_its_batch_only():
    batcher = Batcher(lambda key, items: [item / key for item in items], most_items=lambda key: 2)
    failing, working = batcher.submit(0, 1), batcher.submit(2, 1)
    assert isinstance(failing.exception(), ZeroDivisionError)
    assert working.result() == 0.5


@pytest.mark.parametrize(
    "settings",
    [{}, {"min_area": 300}, {"threshold": 0.9}, {"flip": True}, {"scale": 0.7}, {"scales": (0.5,)}, {"tile": 48}],
)
def test_batches_give_the_masks_of_single_images(model, settings):
    plain = averager(model)
    on_device, network = batched(plain)
    options = PredictOptions(**settings)
    images = [np.roll(blobs((61, 83 + 20 * (number % 2))), 9 * number, axis=1) for number in range(10)]

    def mask_of(predictor, image):
        return predictor.segment(image, "image", options, shared=True, no_data=image[..., 0] > 240).mask

    masks = thread_map(lambda image: mask_of(on_device, image), images, threads=6)
    for image, mask in zip(images, masks, strict=True):
        assert np.sum(mask != mask_of(plain, image)) <= 2  # rounding may settle a tie either way
    assert network.batch_sizes == {4}


def test_logits_stay_on_the_device_unless_they_are_needed(model, monkeypatch):
    on_device, _ = batched(averager(model))
    image = blobs((64, 80))
    expected = averager(model).predict(image, probabilities=True)
    np.testing.assert_allclose(on_device.predict(image, probabilities=True).logits, expected.logits, atol=1e-4)
    monkeypatch.setattr(on_device.engine, "infer", None)
    assert np.sum(on_device.segment(image, "image", PredictOptions()).mask != expected.mask) <= 2


def test_the_tiles_of_one_deep_image_are_batched(model):
    plain = averager(model)
    plain.card = replace(plain.card, preprocessing=replace(plain.card.preprocessing, dtype="uint16"))
    on_device, network = batched(plain)
    image = blobs((150, 170)).astype(np.uint16) * 200
    found, expected = (one.predict(image, tile=48, probabilities=True).logits for one in (on_device, plain))
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert network.batch_sizes == {4}


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked")
@pytest.mark.parametrize(("kinds", "shared_bytes"), [("mask,counts", 1 << 20), ("mask,probabilities", 1000)])
def test_worker_processes_write_what_threads_do(model, tmp_path, monkeypatch, kinds, shared_bytes):
    on_device, _ = batched(averager(model))
    for number in range(9):
        save(tmp_path / f"photos/{number}.png", np.roll(blobs((40, 50)), 5 * number, axis=1))
    (tmp_path / "photos/4.png").write_bytes(b"broken")

    def results(out):
        result = intarsia.predict(on_device, tmp_path / "photos", out=tmp_path / out, save=kinds, overwrite=True)
        assert (result.images, [error.file[-5:] for error in result.failures]) == (8, ["4.png"])
        return {file.name: file.read_bytes() for file in (tmp_path / out).rglob("[!.]*.*")}

    expected = results("threads")
    monkeypatch.setattr(remote, "SHARED_BYTES", shared_bytes)
    for name, value in {"FEWEST_IMAGES": 1, "CHUNK": 2, "thread_count": lambda: 4}.items():
        monkeypatch.setattr(workers, name, value)
    monkeypatch.setattr("intarsia.inference.job.thread_map", None)
    assert results("processes") == expected
    assert results("processes") == expected  # so every worker has recorded its files as ours
    assert not multiprocessing.active_children()


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked")
def test_the_engines_error_reaches_the_worker_and_then_the_parent(model):
    on_device, _ = batched(averager(model))
    too_small = np.zeros((1, 3, 1, 1), np.uint8)
    working = workers.process_map(lambda engine, batch: engine.infer(batch, True), on_device.engine, [too_small], 2)
    with pytest.raises(RuntimeError, match="too small"), working as results:
        next(results)
