"""A user's own module, loss and callbacks."""

import copy

import numpy as np
import pytest
import torch
from helpers import NAMES, TINY, refused, scene
from sklearn.metrics import jaccard_score
from torch import nn
from torch.nn import functional
from torchvision.transforms.functional import to_tensor

import intarsia
from intarsia.classes import VOID, Classes
from intarsia.models import own_module
from intarsia.models.probing import as_network
from intarsia.storage.checkpoint import Checkpoint
from intarsia.training.given_module import GivenModule
from intarsia.training.losses import OwnLoss

PAIRS = [scene(seed) for seed in range(8)]
DATA = {"train": PAIRS[:6], "val": PAIRS[6:]}
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
QUICK = {"classes": NAMES, "crop": 32, "scale": 1, "precision": "fp32", "learning_rate": 0.03, "epochs": 16}


class Small(nn.Module):
    """It answers as torchvision's networks do, and has a frozen layer and one that only training uses."""

    def __init__(self, classes=3):
        super().__init__()
        torch.manual_seed(0)
        self.frozen = nn.Sequential(nn.Conv2d(3, 8, 1), nn.BatchNorm2d(8)).requires_grad_(False)
        self.body = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.1))
        self.head = nn.Conv2d(8, classes, 1)
        self.helper = nn.Conv2d(8, classes, 1)

    def forward(self, images):
        features = self.body(self.frozen(images))
        return {"out": self.head(features), "aux": self.helper(features)}


class Wrapped(nn.Module):
    def __init__(self, function, outputs=3, **convolution):
        super().__init__()
        self.layer = nn.Conv2d(3, outputs, **{"kernel_size": 1} | convolution)
        self.function = function

    def forward(self, images):
        return self.function(self.layer(images))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    module, updates = Small(), []
    out = tmp_path_factory.mktemp("own") / "run"
    run = intarsia.train(DATA, out=out, model=module, loss=functional.cross_entropy, callbacks=updates.append, **QUICK)
    return run, module, updates


def test_a_module_learns_and_is_handed_back(trained):
    run, module, updates = trained
    assert run.miou > 0.9
    assert [update.loss for update in updates] == [row["loss"] for row in run.history]
    assert (updates[-1].done, updates[-1].best_miou) == (1, run.miou)
    torch.testing.assert_close(module.frozen.state_dict(), Small().frozen.state_dict(), atol=0, rtol=0)
    assert not torch.equal(module.helper.weight, Small().helper.weight)
    scores = intarsia.evaluate(module, PAIRS)
    assert (scores.images, scores.miou) == (["6", "7"], pytest.approx(run.miou))
    network = intarsia.load(run).network
    assert isinstance(network, Small)
    torch.testing.assert_close(network.state_dict(), module.state_dict(), atol=0, rtol=0)


def test_its_run_serves_a_process_that_lacks_its_code(trained, tmp_path, monkeypatch):
    run, _, _ = trained
    assert intarsia.export(run, out=tmp_path / "checked.onnx").agreement > 0.999
    with refused("load_into"):
        intarsia.train(DATA, out=tmp_path / "further", init=run.path)
    with refused("cannot be a Small", "Give a run"):
        intarsia.export(Small(), out=tmp_path / "module.onnx")
    monkeypatch.setattr(own_module, "_architectures", {})
    assert intarsia.export(run, out=tmp_path / "unchecked.onnx").agreement is None
    assert (tmp_path / "unchecked.onnx").read_bytes() == (tmp_path / "checked.onnx").read_bytes()
    assert intarsia.info(run)["parameters"] == sum(parameter.numel() for parameter in Small().parameters())
    model = intarsia.load(tmp_path / "unchecked.onnx")
    with refused("Small", "load_into"):
        _ = model.network
    with refused("differs in", "head.weight"):
        model.load_into(Small(classes=4))
    with refused("an instance"):
        model.load_into(Small)

    image = scene(50, (37, 51))[0]
    mean, std = torch.tensor(IMAGENET)[..., None, None]
    logits = model.load_into(Small())((to_tensor(image)[None] - mean) / std)["out"]
    np.testing.assert_array_equal(model.predict(image, scale=1).mask, logits[0].argmax(0))


def test_a_callback_stops_a_run_which_then_resumes_exactly(trained, tmp_path):
    own = {"out": tmp_path / "run", "loss": functional.cross_entropy}
    stopped = intarsia.train(
        DATA, model=Small(), callbacks=[lambda update: torch.tensor(update.step) >= 9], **own, **QUICK
    )
    assert (stopped.finished, stopped.history[-1]["step"]) == (False, 9)
    assert intarsia.evaluate(stopped, DATA).miou == pytest.approx(stopped.score.miou)

    with refused("your own module"):
        intarsia.train(DATA, resume=True, **own)
    with refused("loss is a function"):
        intarsia.train(DATA, out=stopped, resume=True, model=Small())
    with refused("data has changed"):
        intarsia.train(DATA | {"val": [(image // 2, mask) for image, mask in DATA["val"]]}, resume=True, **own)
    with refused("another normalisation"):
        intarsia.train(DATA, resume=True, model=Small(), normalisation=(0, 1), **own)
    module = Small()
    assert intarsia.train(DATA, resume=True, model=module, normalisation=IMAGENET, **own).finished
    torch.testing.assert_close(module.state_dict(), trained[1].state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("convert", [to_tensor, lambda image: to_tensor(image).sqrt()])
def test_a_module_from_elsewhere_is_given_the_floats_of_its_dataset(convert):
    module = Small()
    pairs = [(convert(image), mask) for image, mask in PAIRS[:2]]
    with torch.no_grad():
        module.body[1].running_var.fill_(1e-3)  # so that the input decides, and not the biases
        masks = copy.deepcopy(module).eval()(torch.stack([image for image, _ in pairs]))["out"].argmax(1)
    assert len(masks.unique()) > 1
    expected = jaccard_score(np.ravel([mask for _, mask in pairs]), masks.ravel(), average="macro")
    assert intarsia.evaluate(module, pairs).miou == pytest.approx(expected, abs=1e-3)
    assert module.training
    if convert is to_tensor:
        assert intarsia.evaluate(module, PAIRS[:2], normalisation=(0, 1)).miou == pytest.approx(expected, abs=1e-3)


def test_floats_are_never_normalised_twice():
    module = Wrapped(lambda x: x)
    pairs = [((to_tensor(image) - 0.4) / 0.3, mask) for image, mask in PAIRS[:2]]
    expected = intarsia.evaluate(module, PAIRS[:2], normalisation=(0.4, 0.3)).miou
    assert intarsia.evaluate(module, pairs, normalisation=(0.4, 0.3)).miou == pytest.approx(expected, abs=1e-3)
    with refused("normalised already"):
        intarsia.evaluate(module, [(2 * to_tensor(image) - 1, mask) for image, mask in PAIRS], normalisation=IMAGENET)


def test_one_logit_takes_a_binary_loss(tmp_path):
    binary = {split: [(image, mask == 1) for image, mask in pairs] for split, pairs in DATA.items()}
    fields = QUICK | {"out": tmp_path / "run", "model": Wrapped(lambda x: x, outputs=1), "classes": None}
    with refused("(N, 1, H, W)", "no gradient"):
        intarsia.train(binary, loss=nn.CrossEntropyLoss(), **fields)
    assert intarsia.train(binary, loss=nn.BCEWithLogitsLoss(), **fields | {"learning_rate": 0.3}).miou > 0.9
    with torch.inference_mode(), refused("ends in a sigmoid"):
        intarsia.evaluate(Wrapped(torch.sigmoid, outputs=1), binary)


def test_tied_and_computed_weights_train_and_a_stopped_run_serves_its_latest(tmp_path):
    tied = [nn.Conv2d(16, 16, 1), nn.Conv2d(16, 16, 1)]
    tied[1].weight = tied[0].weight
    computed = nn.utils.parametrizations.weight_norm(nn.Conv2d(16, 16, 1))
    module = nn.Sequential(nn.Conv2d(3, 16, 1), *tied, computed, nn.Conv2d(16, 3, 1))
    fields = QUICK | {"classes": None, "folds": 2, "epochs": 8, "normalisation": (torch.tensor(0.5), np.float32(0.25))}
    run = intarsia.train(PAIRS[:4], out=tmp_path, model=module, callbacks=lambda update: update.done > 0.8, **fields)
    latest = Checkpoint.read(tmp_path / "checkpoints/last.safetensors").groups["weights"]
    assert (run.finished, len(run.folds.mious)) == (False, 2)
    assert torch.equal(module[0].weight, latest["network.module.0.weight"])
    assert intarsia.load(tmp_path / "folds/2").card.preprocessing.std == (63.75,) * 3


def test_a_named_network_comes_out_as_a_module(model, data):
    assert model.network(torch.zeros(1, 3, 20, 28)).shape == (1, 3, 20, 28)
    assert intarsia.evaluate(model.network, data).miou == pytest.approx(intarsia.evaluate(model, data).miou, abs=1e-3)
    fresh = intarsia.create_model(TINY["model"], classes=3, **TINY["options"])
    torch.testing.assert_close(
        model.load_into(fresh).forward(torch.ones(1, 3, 8, 8)), model.network(torch.ones(1, 3, 8, 8))
    )


@pytest.mark.parametrize(
    ("module", "facts"),
    [
        (Wrapped(lambda x: x), {"multiple": 1, "stride": 1, "classifier": "layer", "needs_contiguous": False}),
        (Wrapped(lambda x: (x, x.mean((2, 3))), stride=4), {"multiple": 4, "stride": 4}),
        (Wrapped(lambda x: x + functional.interpolate(functional.max_pool2d(x, 8), scale_factor=8)), {"multiple": 8}),
        (Wrapped(lambda x: {"logits": 2 * x}), {"classifier": None}),
        (Wrapped(lambda x: x.view(len(x), -1).view(x.shape)), {"needs_contiguous": True}),
        (Wrapped(lambda x: x + torch.ones(40, 40)), {"size": (40, 40), "stride": 1}),
        (Wrapped(lambda x: x, outputs=1), {"outputs": 1, "classes": 2}),
    ],
)
def test_what_a_module_takes_is_found_by_running_it(module, facts):
    network = as_network(module, channels=3, size=(40, 40)).to(memory_format=torch.channels_last)
    assert {name: getattr(network.layout, name) for name in facts} == facts
    images = torch.zeros(2, 3, 16, 24).contiguous(memory_format=torch.channels_last)
    assert network(images).shape == (2, network.layout.classes, 16, 24)


@pytest.mark.parametrize(
    ("module", "words"),
    [
        (Wrapped(lambda x: x, outputs=5), ["5 logit", "3 classes"]),
        (Wrapped(lambda x: x.mean((2, 3))), ["must return logits"]),
        (Wrapped(lambda x: x, kernel_size=5), ["no whole fraction"]),
        (nn.Conv2d(4, 3, 1), ["3 band", "RuntimeError"]),
        (Wrapped(lambda x: x).requires_grad_(False), ["cannot learn"]),
        (Wrapped(lambda x: functional.interpolate(x.softmax(1), scale_factor=2), stride=2), ["ends in a softmax"]),
        (Small, ["class Small", "instance"]),
        (lambda images: images, ["cannot be a function"]),
    ],
)
def test_a_module_that_cannot_work_is_refused_before_anything_is_written(module, words, tmp_path):
    with refused(*words):
        intarsia.train(DATA, out=tmp_path / "run", model=module, epochs=1)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("grid", [3, (None, 6)])
def test_pooling_to_a_grid_exports_for_every_size(grid):
    pool = nn.AdaptiveAvgPool2d(grid)
    module = Wrapped(lambda x: x + functional.interpolate(pool(x), x.shape[2:], mode="bilinear"))
    network = GivenModule(module).new_network(intarsia.Recipe(), Classes(NAMES, ()), bands=3)  # it checks the graph
    assert network.layout.multiple == 1


def test_a_graph_that_would_mislead_is_refused(monkeypatch):
    module = Wrapped(lambda x: x if torch.jit.is_tracing() else -x)
    monkeypatch.setattr("intarsia.storage.tracing.tracers.TOLERANCE", np.inf)  # so that the slow tracer is not tried
    with refused("cannot be exported", "other logits"):
        GivenModule(module).new_network(intarsia.Recipe(), Classes(NAMES, ()), bands=3)


@pytest.mark.parametrize(
    "function", [nn.CrossEntropyLoss(), nn.CrossEntropyLoss(ignore_index=9), functional.cross_entropy]
)
def test_void_gives_any_loss_no_error_and_no_gradient(function):
    logits = torch.randn(2, 3, 4, 4, requires_grad=True)
    target = torch.randint(3, (2, 4, 4))
    target[0] = VOID
    expected = functional.cross_entropy(logits, target, ignore_index=VOID)
    if function is functional.cross_entropy:
        expected = expected / 2  # its mean counts the void half too
    found = OwnLoss(function, has_one_logit=False)(logits, target)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(torch.autograd.grad(found, logits), torch.autograd.grad(expected, logits))
    assert OwnLoss(function, has_one_logit=False)(logits, torch.full_like(target, VOID)) == 0
