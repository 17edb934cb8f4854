"""Training survives kills, signals, full disks and damage, and runs on several processes."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from helpers import TINY, TINY_ARGUMENTS, make_dataset, pixels_of, refused, save, scene

import intarsia
from intarsia.storage.checkpoint import WEIGHTS, Checkpoint
from intarsia.storage.run_folder import model_file
from intarsia.storage.tracing.graph import onnx_bytes
from intarsia.training.loader import Loader
from intarsia.training.schedule import Clock
from intarsia.training.step import TrainState

HERE = Path(__file__).parent
# Dropout, a frozen phase with its own batch size, and a cache that is too small: all that a resume must restore.
RECIPE = """
epochs = 6
pretrained = false
crop = 48
scale = 1
batch = 4
frozen_share = 0.3
frozen_batch = 8
cache_gb = 0.0001
checkpoint_seconds = 0
average = 0.9
[options]
backbone = "test_resnet"
head = "dense"
output_stride = 16
width = 8
"""


def last(run):
    return Checkpoint.read(Path(run) / "checkpoints/last.safetensors")


def assert_same_run(one, other):
    torch.testing.assert_close(last(one).groups, last(other).groups, atol=0, rtol=0)
    assert (Path(one) / "model.onnx").read_bytes() == (Path(other) / "model.onnx").read_bytes()


def with_fault(fault, *arguments):
    command = [sys.executable, HERE / "fault.py", *fault.split(), "train", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "Traceback" not in result.stderr, result.stderr
    return result


def interrupt_at(monkeypatch, at, action):
    step = TrainState.step

    def interrupted(self, *arguments):
        loss = step(self, *arguments)
        return action(loss) if arguments[2] == at else loss

    monkeypatch.setattr(TrainState, "step", interrupted)


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    return intarsia.train(data, out=tmp_path_factory.mktemp("unbroken"), epochs=6, **TINY)


@pytest.fixture
def stopped(data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        interrupt_at(patch, 12, lambda loss: signal.raise_signal(signal.SIGINT) or loss)
        return intarsia.train(data, out=tmp_path / "run", epochs=6, **TINY)


def test_a_run_killed_again_and_again_ends_bit_for_bit_like_an_unbroken_one(data, tmp_path):
    (recipe := tmp_path / "recipe.toml").write_text(RECIPE)
    arguments = (data, "--out", tmp_path / "run", "--recipe", recipe, "--resume")
    steps = []
    for fault in ("step 1 SIGKILL", "step 4 SIGKILL", "save 6 SIGKILL", "rotation 5 SIGKILL"):
        assert with_fault(fault, *arguments).returncode == -signal.SIGKILL
        saved = sorted((tmp_path / "run/checkpoints").glob("[lp]*"))
        steps.append(json.loads(Checkpoint.read(saved[0]).progress)["step"] if saved else 0)
    assert steps == sorted(set(steps))
    assert_same_run(
        intarsia.train(data, out=tmp_path / "run", resume=True),
        intarsia.train(data, out=tmp_path / "whole", recipe=recipe),
    )


@pytest.mark.parametrize(
    ("fault", "code", "words"), [("step 9 SIGTERM", 0, "--resume"), ("save 5 ENOSPC", 1, "No space")]
)
def test_sigterm_and_a_full_disk_leave_a_usable_model(data, tmp_path, unbroken, fault, code, words):
    result = with_fault(fault, data, "--out", tmp_path, "--epochs", "6", "--set", "precision=fp32", *TINY_ARGUMENTS)
    assert result.returncode == code
    assert words in result.stdout + result.stderr
    assert not list(tmp_path.rglob(".partial*"))
    assert intarsia.load(tmp_path).predict(scene(0)[0]).mask.shape == (48, 64)
    assert_same_run(intarsia.train(data, out=tmp_path, resume=True), unbroken)


@pytest.mark.parametrize("damage", [lambda b: b[:-100], lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:]])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(data, stopped, unbroken, caplog, damage):
    assert not stopped.finished
    path = stopped.path / "checkpoints/last.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    assert_same_run(intarsia.train(data, out=stopped.path, resume=True), unbroken)
    assert "last.safetensors: is damaged" in caplog.text


def test_the_folder_serves_its_best_weights_after_a_stop_a_resume_and_a_crash(data, stopped, monkeypatch):
    early_model = (stopped.path / "model.onnx").read_bytes()
    interrupt_at(monkeypatch, 15, lambda loss: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        intarsia.train(data, out=stopped.path, resume=True)
    best = stopped.path / "checkpoints/best.safetensors"
    checkpoint = Checkpoint.read(best)
    assert model_file(stopped.path).name == "model.onnx"
    assert model_file(stopped.path).read_bytes() == onnx_bytes(checkpoint.card, checkpoint.groups[WEIGHTS])
    assert model_file(stopped.path).read_bytes() != early_model

    (stopped.path / "model.onnx").write_bytes(early_model)  # the state in which format 1 left such a run
    assert model_file(stopped.path) == best


def test_resume_clears_what_a_killed_command_left(data, stopped):
    save(stopped.path / ".partial-0123456789ab/panel.png", scene(0)[0])
    save(stopped.path / "checkpoints/.partial-0123456789ab.png", scene(0)[0])
    assert intarsia.train(data, out=stopped.path, resume=True).finished
    assert not list(stopped.path.rglob(".partial*"))


def test_init_resumes_from_before_the_first_checkpoint_without_its_source(data, run, tmp_path, monkeypatch):
    source = shutil.copytree(run.path, tmp_path / "source")
    whole = intarsia.train(data, out=tmp_path / "whole", init=source, epochs=1, **TINY)
    with monkeypatch.context() as patch:
        interrupt_at(patch, 0, lambda loss: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            intarsia.train(data, out=tmp_path / "run", init=source, epochs=1, **TINY)
    shutil.rmtree(source)
    assert_same_run(intarsia.train(data, out=tmp_path / "run", resume=True), whole)
    assert not (tmp_path / "run/checkpoints/start.safetensors").exists()


def test_resume_refuses_what_has_changed(data, stopped, tmp_path):
    before = last(stopped).progress
    with refused("epochs from 6 to 7"):
        intarsia.train(data, out=stopped.path, resume=True, epochs=7)
    changed = shutil.copytree(data, tmp_path / "changed")
    save(changed / "images/train/00.png", scene(77)[0])
    with refused("data has changed"):
        intarsia.train(changed, out=stopped.path, resume=True)
    with FileLock(stopped.path / ".lock"), refused("another training"):
        intarsia.train(data, out=stopped.path, resume=True)
    record = stopped.path / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 99}))
    for attempt in (lambda: intarsia.train(data, out=stopped.path, resume=True), lambda: intarsia.load(stopped)):
        with refused("version 99", "Upgrade"):
            attempt()
    assert last(stopped).progress == before


def test_a_timed_run_resumes_with_the_time_it_had_left(data, tmp_path, monkeypatch):
    steps, step = [], TrainState.step
    monkeypatch.setattr(Clock, "elapsed", lambda clock: clock.earlier + 60 * len(steps))  # each step takes a minute
    monkeypatch.setattr(TrainState, "step", lambda *arguments: steps.append(1) or step(*arguments))
    with monkeypatch.context() as patch:
        interrupt_at(patch, 11, lambda loss: signal.raise_signal(signal.SIGINT) or loss)
        intarsia.train(data, out=tmp_path, minutes=20, **TINY)
    steps.clear()
    paces = []
    monkeypatch.setattr(Loader, "keep_pace", lambda loader, progress: paces.append(progress))
    assert intarsia.train(data, out=tmp_path, resume=True).finished
    assert len(steps) == len(paces) == 20 - 12
    assert 0 < paces[0] < paces[-1] < 1


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(data, tmp_path, monkeypatch):
    interrupt_at(monkeypatch, 10, lambda loss: loss * np.nan)
    with refused("not finite", "learning_rate"):
        intarsia.train(data, out=tmp_path, epochs=6, checkpoint_seconds=0, **TINY)
    assert json.loads(last(tmp_path).progress)["step"] == 10


def test_a_device_that_runs_out_of_memory(data, tmp_path, monkeypatch):
    interrupt_at(monkeypatch, 0, lambda loss: torch.empty(2**60, dtype=torch.uint8))
    with refused("does not fit", "accumulate"):
        intarsia.train(data, out=tmp_path, epochs=1, **TINY)


def test_two_processes_end_with_equal_weights_and_one_processs_score(tmp_path):
    data = make_dataset(tmp_path / "data", {"train": 8, "val": 5})
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    subprocess.run([*torchrun, "--master-port=29617", HERE / "two_ranks.py", data, tmp_path], check=True, timeout=200)
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    assert first["steps"] == second["steps"] > 5
    assert first["first_batch"] != second["first_batch"]
    torch.testing.assert_close(first["weights"], second["weights"], atol=0, rtol=0)
    assert first["miou"] == second["miou"] == pytest.approx(intarsia.evaluate(tmp_path / "run", data).miou, abs=1e-9)


@pytest.mark.parametrize("stored", sorted((HERE.parent / "stored").glob("v*")), ids=lambda path: path.name)
def test_runs_of_every_released_format_open_whole(stored, tmp_path):
    """These files were written by the release that introduced each format. Never make them again."""
    run, expected = shutil.copytree(stored / "run", tmp_path / "run"), pixels_of(stored / "mask.png")
    assert len(np.unique(expected)) == 3
    for model in (run, run / "checkpoints/best.safetensors", stored / "int8.onnx"):
        loaded = intarsia.load(model)
        assert loaded.classes.names == ("background", "red", "blue")
        assert np.mean(loaded.predict(stored / "data/images/val/04.png").mask == expected) > 0.99
    assert intarsia.train(stored / "data", out=run, resume=True).miou > 0.8
