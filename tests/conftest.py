import shutil

import pytest
from helpers import TINY, make_dataset
from hypothesis import HealthCheck, settings
from playwright.sync_api import sync_playwright

import intarsia

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def converted_models(tmp_path_factory):
    """Keep converted checkpoints out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INTARSIA_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def run(data, tmp_path_factory):
    return intarsia.train(data, out=tmp_path_factory.mktemp("runs") / "tiny", epochs=60, learning_rate=0.01, **TINY)


@pytest.fixture(scope="session")
def model(run):
    return intarsia.load(run, device="cpu")


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))
