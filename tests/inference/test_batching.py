"""What a GPU does, run on the CPU: batches of images and tiles, and the argmax on the device."""

import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from doubles import averager, blobs
from torch import nn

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
