"""Pruning, against plain least squares and against keeping the first channels."""

import copy

import numpy as np
import pytest
import torch
from helpers import scene

from intarsia import IntarsiaError, create_model, open_dataset
from intarsia.models.pruning import narrow_blocks, without_least_needed
from intarsia.storage.card import Preprocessing
from intarsia.training.pruning_crops import pruning_crops


def correlated(seed, columns):
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(2000, columns)) @ random.normal(size=(columns, columns))
    return inputs - inputs.mean(0), random.normal(size=(3, columns))


def pruned(inputs, weights, count, gains=(1, 1, 1)):
    arguments = (torch.tensor(each, dtype=torch.float32) for each in (weights, gains, np.cov(inputs.T)))
    return [each.numpy() for each in without_least_needed(*arguments, count)]


@pytest.mark.parametrize("seed", range(5))
def test_the_refitted_weights_are_nearly_as_good_as_least_squares(seed):
    inputs, weights = correlated(seed, 12)
    outputs = inputs @ weights.T
    kept, refitted = pruned(inputs, weights, 8)
    _, least_errors, *_ = np.linalg.lstsq(inputs[:, kept], outputs)
    assert np.flatnonzero(refitted.any(axis=0)).tolist() == kept.tolist()
    assert np.square(inputs @ refitted.T - outputs).sum() < 1.2 * least_errors.sum()


def test_a_constant_input_and_one_of_two_twins_go_first():
    inputs = np.random.default_rng(0).normal(size=(2000, 6))
    inputs[:, 1] = 0
    inputs[:, 4] = inputs[:, 2]
    kept, _ = pruned(inputs, np.ones((3, 6)), 4)
    assert kept.tolist() in ([0, 2, 3, 5], [0, 3, 4, 5])


def test_an_input_goes_if_only_an_unimportant_output_needs_it():
    inputs = np.random.default_rng(0).normal(size=(2000, 3))
    kept, _ = pruned(inputs, np.eye(3), 2, gains=(1, 0.1, 1))
    assert kept.tolist() == [0, 2]


def photos(seeds):
    images = np.stack([scene(seed, (128, 128))[0] for seed in seeds])
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 64 - 2


def test_a_pruned_backbone_keeps_its_features_on_new_images_and_loads_by_its_option():
    whole = create_model("deeplabv3plus", 3, pretrained=True, trim=True)
    fitted, cut = copy.deepcopy(whole), copy.deepcopy(whole)
    fitted.prune_backbone(0.33, photos(range(8)))
    narrow_blocks(cut.backbone, 0.33)
    with torch.no_grad():
        expected, found, naive = (network.eval().features(photos([20, 21])) for network in (whole, fitted, cut))
    for true, ours, theirs in zip(expected, found, naive, strict=True):
        assert (ours - true).square().mean() < 0.25 * (theirs - true).square().mean()

    blank = create_model("deeplabv3plus", 3, trim=True, prune=0.33)
    blank.load_state_dict(fitted.state_dict())
    torch.testing.assert_close(blank.eval()(photos([20])), fitted(photos([20])))
    sizes = [sum(map(torch.numel, network.backbone.parameters())) for network in (blank, whole)]
    assert sizes[0] / sizes[1] == pytest.approx(0.67, abs=0.01)


@pytest.mark.parametrize("backbone", ["resnet10t", "mobilenetv3_small_050"])
def test_a_backbone_whose_channels_are_not_separate_is_refused(backbone):
    with pytest.raises(IntarsiaError, match="prune=0"):
        create_model("unet", 2, backbone=backbone, prune=0.3)


def test_pretrained_weights_are_not_pruned_blindly():
    with pytest.raises(IntarsiaError, match="Use `train`"):
        create_model("deeplabv3plus", 2, pretrained=True, prune=0.3)


@pytest.mark.parametrize(("shape", "side"), [((48, 64), 64), ((608, 800), 256)])
def test_crops_show_a_rare_class_and_are_no_larger_than_the_images(shape, side):
    mask = np.zeros(shape, np.uint8)
    mask[-9:-6, -20:-16] = 1
    dataset = open_dataset([(200 * mask, mask)])
    preprocessing = Preprocessing(bands=1, dtype="uint8", mean=(0.0,), std=(200.0,), scale=1.0, multiple=16)
    crops = pruning_crops(dataset, dataset.samples, preprocessing)
    assert crops.shape[1:] == (1, side, side)
    assert (crops[1::2].amax((1, 2, 3)) == 1).all()
