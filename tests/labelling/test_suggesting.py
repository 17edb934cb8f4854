"""Suggestions from strokes. The encoder is a tiny random one, whose features still tell colours apart."""

import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import cv2
import numpy as np
import pytest
import torch
from helpers import NAMES, refused, scene
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from intarsia.errors import DownloadError, FileError
from intarsia.imaging.transforms import resize, resize_mask
from intarsia.labelling.suggesting import Suggester, regression
from intarsia.labelling.suggesting.choosing import farthest_first, shortlist
from intarsia.labelling.suggesting.edges import to_mask
from intarsia.labelling.suggesting.encoder import Encoder
from intarsia.labelling.suggesting.features import Features, values_at
from intarsia.labelling.suggesting.points import MOST_TEACHERS, choose_teachers, sample_points
from intarsia.labelling.suggesting.recent import Recent
from intarsia.models.dinov2 import Dinov2

VOID = 255


def photo(key):
    return scene(int(key))[0]


def truth(key):
    return scene(int(key))[1]


def strokes(mask, classes=(0, 1, 2)):
    """Every eighth row of the inside of some classes' regions."""
    painted = np.full_like(mask, VOID)
    for label in classes:
        inside = cv2.erode((mask == label).view(np.uint8), np.ones((5, 5), np.uint8))
        painted[::8][inside[::8] > 0] = label
    return painted


def iou(mask, expected, label):
    return np.sum((mask == label) & (expected == label)) / np.sum((mask == label) | (expected == label))


@pytest.fixture(scope="module")
def encoder():
    torch.manual_seed(0)
    return Encoder(Dinov2(1, 3, pretrained=False, backbone="test_vit"))


@pytest.fixture
def start(encoder):
    with ExitStack() as stack:

        def started(read_image=photo, *arguments, load_encoder=lambda: encoder):
            suggester = stack.enter_context(closing(Suggester(read_image, *arguments, load_encoder=load_encoder)))
            suggester.wait()
            return suggester

        yield started


def test_only_a_large_region_beside_unpainted_pixels_has_a_rim():
    mask = np.full((256, 256), VOID, np.uint8)
    mask[:100] = 0
    mask[200:208] = 1
    points = sample_points("a", mask)
    rows = 256 * points.places[:, 0]
    assert points.is_rim[(rows > 85) & (rows < 100)].all()
    assert not points.is_rim[(rows < 75) | (rows > 100)].any()
    mask[103:] = 1  # what remains is an outline
    assert not sample_points("a", mask).is_rim.any()


def test_importing_it_loads_no_torch():
    code = "import sys, intarsia.labelling.suggesting; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_pretrained_features_segment_another_image_from_strokes():
    with closing(Suggester(photo)) as suggester:
        suggester.set_labels("0", strokes(truth(0)))
        suggester.wait()
        mask = suggester.suggest("1", 3)
    assert min(iou(mask, truth(1), label) for label in range(3)) > 0.8


def test_it_needs_two_classes_and_follows_each_change_of_labels(start):
    suggester = start()
    assert suggester.suggest("0", 3) is None
    suggester.set_labels("0", strokes(truth(0), [0]))
    assert suggester.suggest("0", 3) is None

    suggester.set_labels("0", strokes(truth(0), [0, 2]))
    assert set(np.unique(suggester.suggest("0", 3))) == {0, 2}
    assert suggester.suggest("0", 2) is None
    suggester.set_labels("0", strokes(truth(0)))
    assert iou(suggester.suggest("0", 3), truth(0), 1) > 0.8

    suggester.set_labels("0", None)
    assert suggester.suggest("0", 3) is None


@pytest.mark.parametrize("count", [2, 6])
def test_it_sees_a_class_that_shows_only_in_a_later_band_of_16_bits(start, count):
    def read(key):
        bands = np.random.default_rng(int(key)).normal(30_000, 20, (48, 64, count))
        bands[truth(key) == 1, -1] += 300
        return bands.astype(np.uint16)

    suggester = start(read)
    suggester.set_labels("0", strokes((truth(0) == 1).astype(np.uint8)))
    assert iou(suggester.suggest("1", 2), truth(1), 1) > 0.8


def test_transparency_changes_nothing(start):
    suggester = start(lambda key: cv2.cvtColor(photo(key[0]), cv2.COLOR_RGB2RGBA) if key[1:] else photo(key))
    suggester.set_labels("0a", strokes(truth(0)))
    np.testing.assert_array_equal(suggester.suggest("1", 3), suggester.suggest("1a", 3))


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 2000, 2), (70, 50, 4), (40, 40, 40)])
def test_an_image_of_any_other_size_and_kind_gets_a_mask(start, shape):
    suggester = start(lambda key: photo(0) if key == "0" else np.full(shape, 0.5, np.float32))
    suggester.set_labels("0", strokes(truth(0)))
    mask = suggester.suggest("odd", 3)
    assert (mask.shape, mask.dtype) == (shape[:2], np.uint8)
    assert mask.max() < 3


def test_edges_follow_the_image_and_not_the_patches():
    disc = cv2.circle(np.zeros((320, 320), np.uint8), (150, 170), 90, 1, -1)
    picture = np.where(disc[..., None], (200, 60, 60), (60, 90, 60)).astype(np.uint8)
    patches = cv2.resize(np.roll(disc, 6, axis=1).astype(np.float32), (10, 10), interpolation=cv2.INTER_AREA)
    scores = resize(np.dstack([1 - patches, patches]), (80, 80))
    errors_without = np.sum(resize(scores, disc.shape).argmax(axis=2) != disc)
    assert np.sum(to_mask(scores, Features(disc.shape, picture, [])) != disc) < errors_without / 4


def test_the_regression_is_scikit_learns_ridge():
    random = np.random.default_rng(0)
    inputs = random.normal(3, 2, (200, 12)).astype(np.float32)
    labels = inputs[:, :3].argmax(axis=1).astype(np.uint8)
    weights = random.uniform(1, 5, 200).astype(np.float32)
    ours = regression.fit([regression.Lesson(inputs, labels, weights)], classes=3, emphasis=np.ones(12))
    standardised = inputs / inputs.std(axis=0)
    oracle = Ridge(regression.PENALTY * weights.sum()).fit(standardised, np.eye(3)[labels], weights)
    np.testing.assert_allclose(inputs @ ours.slopes + ours.intercepts, oracle.predict(standardised), atol=1e-3)


def test_unpainted_points_keep_a_rare_class_from_claiming_what_is_unfamiliar():
    inputs = np.repeat(np.float32([[0, 0], [1, 0], [0, 0], [0.7, 1]]), [50, 50, 80, 20], axis=0)
    labels = np.repeat(np.uint8([0, 1, VOID]), [50, 50, 100])

    def class_of_unfamiliar(count):
        lesson = regression.Lesson(inputs[:count], labels[:count], np.ones(count, np.float32))
        fitted = regression.fit([lesson], classes=2, emphasis=np.ones(2))
        return (inputs[-1] @ fitted.slopes + fitted.intercepts).argmax()

    assert (class_of_unfamiliar(100), class_of_unfamiliar(200)) == (1, 0)


def test_points_are_interpolated_as_torch_does():
    random = np.random.default_rng(0)
    grid = random.random((5, 7, 3), np.float32)
    places = random.random((50, 2), np.float32)
    where = torch.from_numpy(2 * places[:, ::-1] - 1)[None, None]
    planes = torch.from_numpy(grid).permute(2, 0, 1)[None]
    oracle = torch.nn.functional.grid_sample(planes, where, padding_mode="border", align_corners=False)
    np.testing.assert_allclose(values_at(grid, places), oracle[0, :, 0].T, atol=1e-5)


@given(st.integers(1, 1500), st.integers(1, 1500), st.floats(0, 0.999), st.floats(0, 0.999))
def test_a_single_painted_pixel_is_never_lost(height, width, y, x):
    mask = np.full((height, width), VOID, np.uint8)
    mask[int(y * height), int(x * width)] = 7
    assert sample_points("", mask).classes == {7}


def test_a_small_correction_counts_beside_a_full_mask():
    mask = resize_mask(truth(0), (1500, 2000))
    mask[-40:, :40] = 3
    points = sample_points("", mask)
    assert points.weights[points.labels == 3].sum() > 0.01 * points.weights.sum()


def test_the_teachers_are_the_latest_images_and_one_for_each_other_class():
    latest_first = [sample_points(str(n), np.full((2, 2), 5 if n == 90 else 0, np.uint8)) for n in range(100)]
    assert {int(points.key) for points in choose_teachers(latest_first)} == {*range(MOST_TEACHERS - 1), 90}


def test_prepared_images_are_not_read_again(start):
    reads = Counter()
    suggester = start(lambda key: reads.update([key]) or photo(key))
    suggester.prefetch(["0", "1"])
    suggester.wait()
    assert reads == {"0": 1, "1": 1}
    suggester.set_labels("0", strokes(truth(0)))
    assert suggester.suggest("1", 3) is not None
    assert reads == {"0": 1, "1": 1}


def test_while_the_weights_load_nothing_waits_for_them(encoder):
    downloaded = threading.Event()
    with closing(Suggester(photo, load_encoder=lambda: downloaded.wait() and encoder)) as suggester:
        suggester.set_labels("0", strokes(truth(0)))
        assert (suggester.status.state, suggester.status.pending) == ("loading", 1)
        assert suggester.suggest("0", 3) is None
        assert suggester.next_images(list("1234"), 2) == ["1", "3"]
        downloaded.set()
        suggester.wait()
        assert (suggester.status.state, suggester.status.pending) == ("ready", 0)


def test_without_the_weights_it_says_why_and_a_model_still_suggests(start, run, model):
    def offline():
        raise DownloadError("No connection.\nPass --no-pretrained.")

    suggester = start(load_encoder=offline)
    suggester.set_labels("0", strokes(truth(0)))
    assert (suggester.status.state, suggester.status.reason) == ("unavailable", "No connection.")
    assert suggester.suggest("0", 3) is None
    suggester.use_model(run.path)
    np.testing.assert_array_equal(suggester.suggest("0", 3), model.predict(photo(0)).mask)


def test_an_unreadable_image_spoils_no_other(start):
    def read(key):
        if key == "bad":
            raise FileError(key, "is truncated.")
        return photo(key)

    suggester = start(read)
    suggester.set_labels("0", strokes(truth(0)))
    suggester.set_labels("bad", strokes(truth(0)))
    assert iou(suggester.suggest("1", 3), truth(1), 1) > 0.7
    with refused("bad", "truncated"):
        suggester.suggest("bad", 3)
    assert suggester.next_images(["bad", "1"], 2) == ["1"]


def test_a_models_classes_are_matched_by_name(start, run, model):
    own = model.predict(photo(0)).mask
    suggester = start(photo, run.path, ["Blue", "other", "background"])
    np.testing.assert_array_equal(suggester.suggest("0", 3), np.uint8([2, VOID, 0])[own])
    with refused("knows none", *NAMES):
        suggester.use_model(run.path, ["cat", "dog"])


def test_strokes_correct_a_model_here_and_on_other_images(start, run, model):
    suggester = start(photo, run.path)
    suggester.set_labels("0", np.where(strokes(truth(0)) == 2, np.uint8(3), np.uint8(VOID)))
    for key in ("0", "1"):
        mask = suggester.suggest(key, 4)
        assert iou(mask, np.where(truth(key) == 2, 3, 0), 3) > 0.7
        assert iou(mask, model.predict(photo(key)).mask, 1) > 0.95


def test_a_model_finds_a_wrong_label(start, run):
    suggester = start()
    swapped = np.uint8([2, 1, 0])[truth(0)]
    wrong = np.where(swapped == 1, np.uint8(0), swapped)
    assert suggester.suspects("0", wrong, 3) == []

    suggester.use_model(run.path, NAMES[::-1])
    assert suggester.suspects("0", swapped, 3) == []
    (suspect,) = suggester.suspects("0", wrong, 3)
    assert (suspect.labelled, suspect.predicted) == (0, 1)
    assert suspect.box == pytest.approx(cv2.boundingRect((swapped == 1).view(np.uint8)), abs=3)


def test_the_next_images_are_unlike_the_labelled_ones_and_each_other(start):
    tones = {"r": (220, 30, 30), "g": (30, 220, 30), "b": (30, 30, 220)}
    suggester = start(lambda key: np.full((32, 32, 3), tones[key[0]], np.uint8) + np.uint8(key[1]))
    suggester.set_labels("r0", np.zeros((32, 32), np.uint8))
    candidates = ["r1", "r2", "r3", "r4", "g1", "g2", "b1"]
    suggester.next_images(candidates, 2)
    suggester.wait()
    assert {key[0] for key in suggester.next_images(candidates, 2)} == {"g", "b"}
    assert sorted(suggester.next_images(candidates, 99)) == sorted(candidates)


def test_identical_images_are_each_offered_once():
    assert farthest_first({key: np.ones(4) for key in "abc"}, [], 5) == ["a", "b", "c"]


def test_a_large_folder_has_a_short_list_that_stays_put():
    keys = [f"{number}.jpg" for number in range(10_000)]
    before = shortlist(keys)
    assert len(before) == 200
    assert shortlist(key for key in keys if key != before[0])[:-1] == before[1:]


def test_threads_that_paint_and_ask_at_once_all_get_their_masks(start):
    suggester = start()

    def paint(number):
        key = str(number % 4)
        suggester.set_labels(key, strokes(truth(key)))
        return iou(suggester.suggest(key, 3), truth(key), 1)

    with ThreadPoolExecutor(4) as pool:
        assert min(pool.map(paint, range(12))) > 0.7


def test_the_cache_drops_what_was_used_longest_ago_and_keeps_no_error():
    cache = Recent(lambda number: 1 / number, size=2)
    assert [cache[1], cache[2], cache[1], cache[4]] == [1, 0.5, 1, 0.25]
    assert (1 in cache, 2 in cache, 4 in cache) == (True, False, True)
    with pytest.raises(ZeroDivisionError):
        cache[0]
    assert 0 not in cache
