"""Data that a program holds, in each of the forms that programs hold it in."""

import itertools
import random

import numpy as np
import pytest
import torch
from helpers import NAMES, TONES, make_dataset, refused, scene
from PIL import Image
from sklearn.metrics import jaccard_score
from torchvision.transforms.functional import normalize, to_tensor

import intarsia

PAIRS = [scene(seed) for seed in range(3)]
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class Transformed(torch.utils.data.Dataset):
    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return len(PAIRS)

    def __getitem__(self, index):
        return self.transform(*PAIRS[index])


def read(data, **options):
    dataset = intarsia.open_dataset(data, **options)
    dataset.require_valid()
    return dataset, [dataset.read(sample) for sample in dataset.samples]


FORMS = {
    "arrays": lambda image, mask: (image, mask),
    "bands first": lambda image, mask: (image.transpose(2, 0, 1), mask[None].astype(np.int64)),
    "whole floats": lambda image, mask: [image.astype(float), mask.astype(float)],
    "pil": lambda image, mask: (Image.fromarray(image), Image.fromarray(mask).convert("P")),
    "to_tensor": lambda image, mask: (to_tensor(image), torch.tensor(mask).long()),
    "imagenet": lambda image, mask: {"image": normalize(to_tensor(image), *IMAGENET), "mask": mask},
    "one-hot": lambda image, mask: (2 * to_tensor(image) - 1, torch.eye(3)[mask.astype(int)].permute(2, 0, 1)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_pixels(form, caplog):
    dataset, pairs = read(Transformed(FORMS[form]), classes=NAMES)
    assert dataset.classes.names == NAMES
    assert not caplog.records
    for (image, mask), (true_image, true_mask) in zip(pairs, PAIRS, strict=True):
        np.testing.assert_array_equal(image, true_image, strict=True)
        np.testing.assert_array_equal(mask, true_mask, strict=True)


def test_colour_masks_may_have_any_type_and_their_bands_first():
    image, mask = PAIRS[0]
    colours = TONES[mask]
    _, pairs = read(
        [(image, each) for each in (colours.astype(np.uint8), colours, torch.tensor(colours).permute(2, 0, 1))]
    )
    assert len(np.unique(pairs[0][1])) == 3
    np.testing.assert_equal(pairs[1:], [pairs[0], pairs[0]])


def test_tiny_measurements_are_no_black_image():
    measured = np.random.default_rng(0).random((48, 64, 1), np.float32) / 1e6
    _, [(image, _)] = read([(measured, PAIRS[0][1])])
    np.testing.assert_array_equal(image, measured, strict=True)


def test_floats_that_were_never_8_bit_stay_as_they_are():
    blank = np.zeros((48, 64, 5), np.float32)  # by itself it would pass for an 8-bit image
    measured = np.random.default_rng(0).random((48, 64, 5), np.float32) / 100
    _, pairs = read([(blank, PAIRS[0][1]), (measured, PAIRS[1][1])])
    np.testing.assert_array_equal(pairs[0][0], blank, strict=True)
    np.testing.assert_array_equal(pairs[1][0], measured, strict=True)


@pytest.mark.parametrize(
    ("values", "options", "names", "indices"),
    [
        ([0, 3, 255], {}, ("background", "class_1", "class_2", "class_3"), [0, 3, 255]),
        ([0, 1, -100], {}, ("background", "foreground"), [0, 1, 255]),
        ([0, 255, 255], {}, ("background", "foreground"), [0, 1, 1]),
        ([False, True, True], {"classes": ["sky", "sea"]}, ("sky", "sea"), [0, 1, 1]),
        ([0, 100, 200], {}, ("background", "class_100", "class_200"), [0, 1, 2]),
        ([0, 1, 2], {"void": 0}, ("class_1", "class_2"), [255, 0, 1]),
        ([0, 1, 2], {"classes": NAMES, "void": "red"}, ("background", "blue"), [0, 255, 1]),
    ],
)
def test_what_mask_values_mean(values, options, names, indices):
    image, mask = PAIRS[0]
    dataset, [(_, found)] = read([(image, np.array(values)[mask])], **options)
    assert dataset.classes.names == names
    np.testing.assert_array_equal(found, np.array(indices)[mask])


def test_random_transforms_are_drawn_once_and_alike_each_time(caplog):
    def jitter(image, mask):
        return np.roll(image, random.randrange(9) + np.random.randint(9) + int(torch.randint(9, ()))), mask

    state = (random.getstate(), torch.get_rng_state())
    (_, first), (_, second) = read(Transformed(jitter)), read(Transformed(jitter))
    np.testing.assert_equal(first, second)
    assert "random transforms" in caplog.text
    assert random.getstate() == state[0]
    assert torch.equal(torch.get_rng_state(), state[1])


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ([], ["no (image, mask) pairs"]),
        (7, ["cannot be a int"]),
        ([PAIRS[0][0]], ["0: is not an (image, mask) pair"]),
        ([PAIRS[0], (PAIRS[1][0], PAIRS[1][1][:20])], ["1: has an image", "(20, 64)"]),
        ([(PAIRS[0][0], to_tensor(PAIRS[0][1]))], ["masks/0", "fractions", "ToTensor"]),
        ([("photo.jpg", PAIRS[0][1])], ["images/0", "is a str"]),
        ([(PAIRS[0][0], PAIRS[0][1] * 4)], ["masks/0", "value 4, 8"]),
        (
            {"train": [FORMS["imagenet"](*PAIRS[0])], "val": [FORMS["to_tensor"](*PAIRS[1])]},
            ["ways", "train is", "0.485"],
        ),
        ({"trian": PAIRS}, ["Did you mean 'train'"]),
        (torch.utils.data.DataLoader(PAIRS), ["DataLoader", "dataset"]),
    ],
)
def test_mistakes_are_named(data, words):
    with refused(*words):
        read(data, classes=NAMES)


def test_pairs_are_scored_as_their_folder_is(model, data):
    test_pairs = [scene(seed) for seed in range(20, 24)]
    expected = intarsia.evaluate(model, data, split="test")
    as_tensors = (FORMS["imagenet"](*pair) for pair in test_pairs)
    between_levels = intarsia.open_dataset([((image + 0.2) / 255, mask) for image, mask in test_pairs])
    for given in (as_tensors, between_levels, {"test": test_pairs}):
        np.testing.assert_array_equal(intarsia.evaluate(model, given, split="test").confusion, expected.confusion)
    assert intarsia.evaluate(model, {"val": [PAIRS[0], *test_pairs]}).left_out == ["val/0"]
    trained, validated, new = PAIRS[0], scene(16), test_pairs[0]
    assert intarsia.evaluate(model, [trained, validated, new]).images == ["1", "2"]
    with refused("split 'val'", "test"):
        intarsia.evaluate(model, {"test": test_pairs})
    np.testing.assert_array_equal(model.predict(to_tensor(PAIRS[0][0])).mask, model.predict(PAIRS[0][0]).mask)


def test_masks_in_memory_are_scored_as_scikit_learn_does(model, tmp_path):
    guesses = [np.roll(mask, 3) for _, mask in PAIRS]
    truth = np.ravel([mask for _, mask in PAIRS])
    scores = intarsia.score(map(torch.tensor, guesses), PAIRS, out=tmp_path / "report")
    assert scores.miou == pytest.approx(jaccard_score(truth, np.ravel(guesses), average="macro"))
    predictions = list(model.predict([image for image, _ in PAIRS]))
    expected = jaccard_score(truth, np.ravel([each.mask for each in predictions]), average="macro")
    assert intarsia.score(predictions, PAIRS).miou == pytest.approx(expected)
    with refused("1 of the 3 images have no prediction: 2"):
        intarsia.score(guesses[:2], PAIRS)
    with refused("more predictions than the 3 images"):
        intarsia.score(itertools.cycle(guesses), PAIRS)


def test_predictions_of_a_folders_files_are_scored_in_any_order(model, data):
    predictions = list(model.predict(data / "images/val"))
    expected = intarsia.evaluate(model, data).confusion
    np.testing.assert_array_equal(intarsia.score(predictions[::-1], data).confusion, expected)
    with refused("4 of the 4 images have no prediction"):
        intarsia.score(predictions, data, split="test")


def test_values_that_could_be_indices_or_the_training_masks_own_are_refused(tmp_path):
    from intarsia.data.dataset import read_dataset
    from intarsia.data.options import DataOptions

    known = intarsia.open_dataset(make_dataset(tmp_path, {"": 2}), void="0").convention
    image, mask = PAIRS[0]
    assert read_dataset([(image, mask)], DataOptions(), [known]).classes.names == ("red", "blue")
    with refused("class indices", "classes"):
        read_dataset([(image, mask % 2)], DataOptions(), [known])
