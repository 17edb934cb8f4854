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
from intarsia.evaluation.evaluator import model_evaluator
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


def test_too_few_results_are_an_error_and_not_a_wait():
    batcher = Batcher(lambda key, items: [], most_items=lambda key: 2)
    assert isinstance(batcher.submit(0, 1).exception(timeout=60), ValueError)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_process_can_use_its_parents_batcher():
    batcher = Batcher(lambda key, items: items, most_items=lambda key: 2)
    batcher.submit(0, 1).result()
    child = multiprocessing.get_context("fork").Process(target=lambda: batcher.submit(0, 1).result(timeout=60))
    child.start()
    child.join()
    assert child.exitcode == 0


def test_a_batch_that_the_device_cannot_hold_is_run_image_by_image(model):
    on_device, network = batched(averager(model))

    def refuse_batches(module, inputs):
        if len(inputs[0]) > 1:
            raise torch.OutOfMemoryError

    network.register_forward_pre_hook(refuse_batches)
    images = torch.arange(3 * 3 * 8 * 8.0).view(3, 3, 8, 8)
    expected = nn.functional.avg_pool2d(images, 4)
    np.testing.assert_allclose(on_device.engine.infer(images.numpy(), shared=True), expected)


def test_a_full_device_is_a_clear_error(run, monkeypatch):
    def fail(*arguments, **options):
        raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr(TorchEngine, "__init__", fail)
    with pytest.raises(intarsia.IntarsiaError, match="no room for the model"):
        intarsia.load(run, engine="torch")


def test_images_of_many_sizes_are_not_padded_into_batches(model):
    on_device, network = batched(averager(model))
    images = [blobs((40, 40 + 8 * number)) for number in range(8)]
    list(on_device.stream(images))
    assert network.batch_sizes == {1}
    assert on_device.engine.largest_batch == 4


def test_scoring_has_enough_threads_to_fill_a_batch(model, data):
    on_device, _ = batched(averager(model))
    dataset = intarsia.open_dataset(data)
    assert model_evaluator(on_device, dataset, dataset.samples).threads >= 4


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


def test_a_batched_job_writes_what_a_plain_one_does(model, tmp_path):
    for number in range(9):
        save(tmp_path / f"photos/{number}.png", np.roll(blobs((48, 64)), 5 * number, axis=1))
    (tmp_path / "photos/4.png").write_bytes(b"broken")

    def results(predictor, out):
        result = intarsia.predict(predictor, tmp_path / "photos", out=out, save="probabilities")
        assert (result.images, [error.file[-5:] for error in result.failures]) == (8, ["4.png"])
        return [np.load(file) for file in sorted(out.glob("probabilities/*.npy"))]

    on_device, network = batched(averager(model))
    expected = results(averager(model), tmp_path / "plain")
    np.testing.assert_allclose(results(on_device, tmp_path / "batched"), expected, atol=1e-3)
    assert network.batch_sizes == {4}
