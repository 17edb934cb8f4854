"""Other projects' checkpoints give those projects' masks, or are refused with the reason."""

import argparse
import collections
import os
import subprocess
import sys
from urllib.error import URLError

import cv2
import numpy as np
import pytest
import safetensors.torch
import segmentation_models_pytorch as smp
import torch
import torchvision
from foreign import (
    IMAGENET,
    PHOTOS,
    Bubbliiiing,
    as_tensor,
    bubbliiiing_mobilenet,
    calibrated,
    publish,
    torchvision_mobilenet,
)
from helpers import NAMES, refused, save, scene
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional

import intarsia
from intarsia.inference.engines.pytorch import TorchEngine
from intarsia.models.imported.cheap_convolutions import convolve_enlarged, convolve_to_tiles, from_tiles
from intarsia.storage.importers import cache
from intarsia.storage.importers.class_names import name_classes, read_class_names
from intarsia.storage.importers.convert import convert
from intarsia.storage.importers.normalisation import NAMED, likeliest_normalisation
from intarsia.storage.importers.state_dicts import read_tensors

SMALL = {"input_size": "96x80"}
TINY_UNET = {"encoder_name": "mobilenet_v2", "encoder_weights": None, "decoder_channels": (16, 8, 8, 8, 8)}
WHAT_WE_TAKE = ("bubbliiiing", "torchvision", "Unet", "DeepLabV3Plus")


def saved(content, folder, name="theirs.pth", **options):
    torch.save(content, folder / name, **options)
    return folder / name


def untraced(file, **options):
    """The model on torch, which saves the tests the time to trace it, and what its user would be told."""
    imported = convert(file, None, options)
    return intarsia.Model(imported.card, TorchEngine(imported.module, torch.device("cpu"))), imported.notes


def assert_same_mask(mask, scores):
    """`scores` is (classes, height, width). A mask of one class would prove little."""
    expected = np.asarray(scores).argmax(0)
    assert np.bincount(expected.ravel()).max() < 0.97 * expected.size
    assert np.mean(mask == expected) >= 0.999


def assert_same_logits(model, theirs, image):
    with torch.no_grad():
        expected = theirs(IMAGENET(as_tensor(image)))
    expected = expected[0] if isinstance(expected, tuple) else expected
    logits = model.predict(image, probabilities=True).logits
    np.testing.assert_allclose(logits, expected[0].permute(1, 2, 0), atol=0.01 * expected.std().item())


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    """In the format of torch 1.2, as its released weights are."""
    state = bubbliiiing_mobilenet().state
    return saved(state, tmp_path_factory.mktemp("theirs"), _use_new_zipfile_serialization=False)


@pytest.fixture(scope="module")
def unet():
    torch.manual_seed(0)
    return calibrated(smp.Unet(classes=3, **TINY_UNET))


def test_bubbliiiings_masks_and_probabilities_come_from_its_letterbox(theirs, caplog):
    model = intarsia.load(theirs, options=SMALL, device="cpu")
    assert model.engine.name == "onnxruntime"
    assert "output_stride=16" in caplog.text
    for image in [*PHOTOS, scene(3, (301, 420))[0]]:
        expected = bubbliiiing_mobilenet().probabilities(image, (96, 80)).transpose(2, 0, 1)
        prediction = model.predict(image, probabilities=True)
        assert_same_mask(prediction.mask, expected)
        np.testing.assert_allclose(prediction.probabilities, expected, atol=0.01)


@pytest.mark.parametrize(("backbone", "strides"), [("mobilenet", [8]), ("xception", [8, 16])])
def test_bubbliiiings_other_backbone_and_stride(backbone, strides, tmp_path):
    oracle = bubbliiiing_mobilenet() if backbone == "mobilenet" else Bubbliiiing(backbone, classes=3)
    file = saved(oracle.state, tmp_path)
    for stride in strides:
        model, notes = untraced(file, output_stride=stride, input_size=64)
        assert "output_stride" not in notes
        expected = oracle.probabilities(PHOTOS[0], (64, 64), stride).transpose(2, 0, 1)
        assert_same_mask(model.predict(PHOTOS[0]).mask, expected)
    file.unlink()  # it is large


@given(st.tuples(*[st.integers(1, 11)] * 4))
def test_the_cheap_convolutions_are_convolutions(sides):
    torch.manual_seed(0)
    small, size, weight = torch.randn(2, 3, *sides[:2]), sides[2:], torch.randn(5, 3, 3, 3)
    enlarged = functional.interpolate(small, size, mode="bilinear", align_corners=True)
    expected = functional.conv2d(enlarged, weight, padding=1).permute(0, 2, 3, 1)
    by_taps = convolve_enlarged(small.permute(0, 2, 3, 1), weight, *size)
    by_tiles = from_tiles(convolve_to_tiles(enlarged.permute(0, 2, 3, 1), weight), *size)
    torch.testing.assert_close([by_taps, by_tiles], [expected, expected], atol=1e-3, rtol=0)


def test_an_export_keeps_what_was_stated_and_a_second_use_needs_no_torch(theirs, tmp_path):
    intarsia.export(theirs, out=tmp_path / "model.onnx", options=SMALL, classes="red,blue")
    facts = intarsia.info(tmp_path / "model.onnx")
    assert facts["classes"] == list(NAMES)
    assert facts == intarsia.info(theirs, classes="red,blue", **SMALL)
    assert facts["preprocessing"]["fitting"] == {"fit": "letterbox", "size": (80, 96)}

    photo = save(tmp_path / "photo.png", PHOTOS[0])
    arguments = [
        "predict",
        theirs,
        photo,
        "--out",
        tmp_path / "out",
        "--classes",
        "red,blue",
        "--option",
        "input_size=96x80",
    ]
    without_torch = "import sys; sys.modules['torch'] = None; from intarsia.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", without_torch, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "output_stride=16" in result.stderr
    (mask,) = (tmp_path / "out").glob("mask*/*.png")
    assert np.array_equal(Image.open(mask), intarsia.load(tmp_path / "model.onnx").predict(photo).mask)


def test_evaluate_takes_the_names_of_the_datas_classes(theirs, data):
    scores = intarsia.evaluate(theirs, data, options=SMALL)
    dataset = intarsia.open_dataset(data)
    pairs = [dataset.read(sample) for sample in dataset.select("val")]
    right = [bubbliiiing_mobilenet().probabilities(image, (96, 80)).argmax(2) == mask for image, mask in pairs]
    assert [row["name"] for row in scores.classes] == list(NAMES)
    assert scores.pixel_accuracy == pytest.approx(np.mean(right), abs=1e-3)


def test_evaluate_names_the_logit_of_a_void_class_too(theirs, data):
    scores = intarsia.evaluate(theirs, data, options=SMALL, classes="background,red,blue", void="red")
    assert [row["name"] for row in scores.classes if row["iou"] is not None] == ["background", "blue"]


def test_a_fine_tuned_run_starts_from_every_tensor_and_reopens(theirs, data, tmp_path, caplog):
    caplog.set_level("INFO", "intarsia")
    few = [intarsia.open_dataset(data).read(sample) for sample in intarsia.open_dataset(data).select("val")]
    settings = {"epochs": 1, "batch": 2, "crop": 32, "scale": 0.5, "precision": "fp32"}
    run = intarsia.train(data, out=tmp_path / "run", init=theirs, **settings)
    assert "Every tensor" in caplog.text
    assert "output_stride=16" in caplog.text and "input_size" not in caplog.text
    on_onnx, on_torch = (intarsia.load(run, engine=engine) for engine in ("onnxruntime", "torch"))
    assert on_onnx.classes.names == NAMES
    logits = [model.predict(few[0][0], probabilities=True).logits for model in (on_onnx, on_torch)]
    np.testing.assert_allclose(*logits, atol=0.02)


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"options": {"normalisation": "raw"}}, "export the checkpoint"), ({"model": "unet"}, "Leave out --model")],
)
def test_a_fine_tuning_that_would_not_do_as_asked_is_refused(theirs, data, tmp_path, settings, words):
    with refused(words):
        intarsia.train(data, out=tmp_path / "run", init=theirs, pretrained=False, epochs=1, **settings)


def test_torchvisions_published_weights_are_run_as_its_transforms_say(tmp_path, monkeypatch, caplog):
    publish(tmp_path, monkeypatch)
    model = intarsia.load("torchvision:deeplabv3_mobilenet_v3_large", device="cpu")
    assert model.classes.names[15] == "person"
    assert "--option" not in caplog.text  # nothing is guessed
    transforms = torchvision.models.segmentation.DeepLabV3_MobileNet_V3_Large_Weights.DEFAULT.transforms()
    with torch.no_grad():
        logits = torchvision_mobilenet()(transforms(Image.fromarray(PHOTOS[0]))[None])["out"]
    assert_same_mask(model.predict(PHOTOS[0]).mask, functional.interpolate(logits, (75, 100), mode="bilinear")[0])


def test_a_failed_download_says_what_to_fetch(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise URLError("no route")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", offline)
    with refused("no route", "deeplabv3_resnet50_coco-cd0a2569.pth"):
        intarsia.load("torchvision:deeplabv3_resnet50")
    with refused("deeplabv3_resnet50"):
        intarsia.info("torchvision:deeplab_resnet50")


def test_an_smp_unet_runs_at_any_size_or_is_stretched_as_stated(unet, tmp_path):
    file = saved(unet.state_dict(), tmp_path)
    model, notes = untraced(file)
    assert "on mobilenet_v2" in notes and "input_size=native" in notes and "normalisation=imagenet" in notes
    assert_same_logits(model, unet, PHOTOS[1])

    model, _ = untraced(file, backbone="mobilenet_v2", input_size="64x96", mean=0.3, std=(0.2, 0.3, 0.4))
    pixels = (as_tensor(cv2.resize(PHOTOS[1], (64, 96))) - 0.3) / torch.tensor([0.2, 0.3, 0.4]).view(3, 1, 1)
    with torch.no_grad():
        logits = functional.interpolate(unet(pixels), (131, 83), mode="bilinear")
    assert_same_mask(model.predict(PHOTOS[1]).mask, logits[0])


def test_smps_own_folder_states_what_its_weights_cannot(tmp_path):
    torch.manual_seed(0)
    options = {"encoder_output_stride": 8, "decoder_atrous_rates": (2, 3, 4), "decoder_channels": 16}
    theirs = smp.DeepLabV3Plus("tu-test_resnet", encoder_weights=None, classes=4, aux_params={"classes": 2}, **options)
    calibrated(theirs).save_pretrained(tmp_path)
    model = intarsia.load(tmp_path, options={"normalisation": "imagenet"}, device="cpu")
    assert_same_logits(model, theirs, scene(0, (56, 72))[0])


def test_one_logit_on_grey_images_is_a_sigmoid(tmp_path):
    torch.manual_seed(0)
    theirs = smp.Unet(in_channels=1, decoder_attention_type="scse", **TINY_UNET | {"decoder_channels": (16,) * 5})
    grey = scene(0, (64, 96))[0][..., :1]
    calibrated(theirs, as_tensor(grey, grey[::-1]))
    model, _ = untraced(saved(theirs.state_dict(), tmp_path), backbone="mobilenet_v2", normalisation="unit")
    with torch.no_grad():
        expected = theirs(as_tensor(grey)).sigmoid()[0, 0]
    np.testing.assert_allclose(model.predict(grey, probabilities=True).probabilities[1], expected, atol=1e-3)


@pytest.mark.parametrize("name", ["imagenet", "unit", "raw", "imagenet-raw"])
def test_the_normalisation_is_worked_out_from_the_first_batch_norm(name):
    torch.manual_seed(0)
    mean, std = (torch.tensor(values).float().view(3, 1, 1) for values in NAMED[name].for_bands(3))
    stem = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 3, padding=1), torch.nn.BatchNorm2d(32))
    calibrated(stem, (as_tensor(*(scene(seed)[0] for seed in range(4))) - mean) / std)
    assert likeliest_normalisation(stem, 3, NAMED["imagenet"])[0] == NAMED["imagenet"]  # one batch proves nothing
    stem[1].num_batches_tracked += 1000
    assert likeliest_normalisation(stem, 3, NAMED["imagenet"])[0] == NAMED[name]


@pytest.mark.parametrize("name", ["imagenet", "unit"])
@pytest.mark.parametrize("bands", [1, 3])
def test_a_short_training_shows_its_normalisation(name, bands):
    torch.manual_seed(0)
    mean, std = (torch.tensor(values).float().view(-1, 1, 1) for values in NAMED[name].for_bands(bands))
    images = (as_tensor(*(scene(seed, (32, 32))[0] for seed in range(4)))[:, :bands] - mean) / std
    stem = torch.nn.Sequential(torch.nn.Conv2d(bands, 32, 3, padding=1), torch.nn.BatchNorm2d(32))
    for _ in range(50):
        stem(images)
    assert likeliest_normalisation(stem, bands, NAMED["imagenet"])[0] == NAMED[name]


class AttributeDict(dict):
    """As Lightning keeps its hyper-parameters."""


class MakesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def test_weights_are_found_however_a_script_wrapped_them(unet, tmp_path):
    state = {name: tensor.half() if tensor.ndim else tensor for name, tensor in unet.state_dict().items()}
    lightning = {
        "state_dict": prefixed("model._orig_mod.", state) | {"loss.weight": torch.ones(3)},
        "hyper_parameters": AttributeDict(rate=0.1, arguments=argparse.Namespace(folder=tmp_path)),
        "best": [np.float64(0.7), np.zeros(3), collections.defaultdict(list, a=[1]), MakesFile(tmp_path / "ran")],
    }
    averaged = {name: tensor * 0 for name, tensor in state.items()}
    safetensors.torch.save_file(prefixed("module.", state), tmp_path / "theirs.safetensors")
    old = saved(lightning, tmp_path, "old.pth.tar", _use_new_zipfile_serialization=False)
    both = saved({"ema": averaged, "model": state, "epoch": 3}, tmp_path)
    for file in (saved(lightning, tmp_path, "last.ckpt"), old, tmp_path / "theirs.safetensors", both):
        imported = convert(file, None, {"backbone": "mobilenet_v2"})
        assert torch.equal(imported.module.network.classifier.weight, state["segmentation_head.0.weight"].float())
    assert not (tmp_path / "ran").exists()
    assert "weights=model: it also holds ema" in imported.notes
    assert not convert(
        both, None, {"backbone": "mobilenet_v2", "weights": "ema"}
    ).module.network.classifier.weight.any()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1)), "state_dict()"),
        ({"model": torch.nn.Conv2d(3, 4, 1), "best": torch.ones(1)}, "state_dict()"),
        (torch.nn.Conv2d(3, 4, 1).state_dict(), "unknown network"),
        ([1, 2], "no weights"),
    ],
)
def test_other_files_get_a_list_of_what_is_taken(content, words, tmp_path):
    with refused(words, *WHAT_WE_TAKE):
        intarsia.load(saved(content, tmp_path))


def test_the_old_format_gives_every_kind_of_tensor(tmp_path):
    numbers = torch.arange(600).view(20, 30)
    kinds = (
        torch.float64,
        torch.float16,
        torch.bfloat16,
        torch.int32,
        torch.int16,
        torch.int8,
        torch.uint8,
        torch.bool,
    )
    tensors = {str(kind): numbers.to(kind) for kind in kinds}
    tensors |= {"whole": numbers, "view": numbers[3:, ::2].T, "empty": torch.ones(0), "scalar": torch.tensor(0.5)}
    file = saved(tensors | {"note": None}, tmp_path, _use_new_zipfile_serialization=False)
    torch.testing.assert_close(read_tensors(file), tensors, rtol=0, atol=0)
    with refused("state_dict()"):
        read_tensors(saved(torch.nn.Conv2d(3, 4, 1), tmp_path, _use_new_zipfile_serialization=False))


@pytest.mark.parametrize("length", [1000, 100_000, -1])
def test_a_truncated_file_is_refused(theirs, length, tmp_path):
    (tmp_path / "cut.pth").write_bytes(theirs.read_bytes()[:length])
    with refused("cut.pth", "damaged"):
        read_tensors(tmp_path / "cut.pth")


def test_a_changed_network_is_refused_and_not_run_without_its_additions(tmp_path):
    file = saved(bubbliiiing_mobilenet().state | {"attention.weight": torch.ones(3)}, tmp_path)
    with refused("was changed", "attention.weight"):
        intarsia.load(file)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"stride": 8}, "output_stride"),
        ({"output_stride": 4}, "8 or 16"),
        ({"input_size": "big"}, "WIDTHxHEIGHT"),
        ({"input_size": (96, 80)}, "WIDTHxHEIGHT"),
        ({"std": 0}, "std"),
        ({"mean": 0.5}, "both"),
    ],
)
def test_a_wrong_option_is_named(theirs, options, words):
    with refused(words):
        intarsia.load(theirs, options=options)


def test_our_own_models_take_no_classes_or_options(run):
    with refused("carries its own"):
        intarsia.load(run, classes="a,b,c")


def test_smp_is_asked_for_if_it_is_missing(unet, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "segmentation_models_pytorch", None)
    with refused("pip install segmentation-models-pytorch"):
        intarsia.load(saved(unet.state_dict(), tmp_path))


def test_class_names(tmp_path):
    def names(count, classes):
        return name_classes(count, read_class_names(classes), tmp_path)[0].names

    assert names(2, "crack") == ("background", "crack")
    assert names(2, ["sky", "sea"]) == ("sky", "sea")
    assert names(3, None) == ("background", "class_1", "class_2")
    with refused("has 3 classes", "names 2"):
        names(3, "background,crack")


@pytest.fixture
def converts_by_copying(monkeypatch):
    monkeypatch.setattr(cache, "_convert", lambda source, *_: cache.Conversion(source.read_bytes(), ".onnx", ""))


def test_the_cache_follows_a_files_content_and_stays_small(converts_by_copying, tmp_path, monkeypatch):
    monkeypatch.setenv("INTARSIA_CACHE", str(tmp_path))
    own = save(tmp_path / "converted/dataset/photo.png", PHOTOS[0])  # a user's folder of the same name
    os.utime(own.parent, (0, 0))
    for epoch in range(cache.MOST_KEPT + 2):
        (tmp_path / "best.pth").write_text(str(epoch))
        file = cache.converted_file(tmp_path / "best.pth", None, {})
        assert file.read_text() == str(epoch)
        os.utime(file.parent, (epoch + 1, epoch + 1))
    assert len(list(tmp_path.glob("converted/*/best.onnx"))) == cache.MOST_KEPT
    assert own.exists()


def test_a_checkpoint_is_used_where_no_cache_can_be_written(converts_by_copying, tmp_path, monkeypatch, caplog):
    (tmp_path / "best.pth").write_text("weights")
    monkeypatch.setenv("INTARSIA_CACHE", str(tmp_path / "best.pth"))  # unlike permissions, this stops root too
    assert cache.converted_file(tmp_path / "best.pth", None, {}).read_text() == "weights"
    assert "INTARSIA_CACHE" in caplog.text
