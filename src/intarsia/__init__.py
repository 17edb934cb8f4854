"""Semantic segmentation, from a folder of labelled images to a fast, deployable model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from intarsia.assessment import compare, evaluate, score
    from intarsia.data.audit import check
    from intarsia.data.conversion import convert
    from intarsia.data.dataset import open_dataset
    from intarsia.data.splitting import split
    from intarsia.demonstration import demo
    from intarsia.errors import IntarsiaError
    from intarsia.exporting.export import export
    from intarsia.inference.batch import predict
    from intarsia.inference.predictor import Model, Prediction, load
    from intarsia.inspection import info
    from intarsia.models import create_model
    from intarsia.timing import bench
    from intarsia.training.recipe import Recipe
    from intarsia.training.run import Run, train
    from intarsia.upscaling import upscale

__version__ = "0.1.0"

# Each name is imported on first use, so that predicting never loads torch.
_MODULES = {
    "IntarsiaError": "errors",
    "Model": "inference.predictor",
    "Prediction": "inference.predictor",
    "Recipe": "training.recipe",
    "Run": "training.run",
    "bench": "timing",
    "check": "data.audit",
    "compare": "assessment",
    "convert": "data.conversion",
    "create_model": "models",
    "demo": "demonstration",
    "evaluate": "assessment",
    "export": "exporting.export",
    "info": "inspection",
    "load": "inference.predictor",
    "open_dataset": "data.dataset",
    "predict": "inference.batch",
    "score": "assessment",
    "split": "data.splitting",
    "train": "training.run",
    "upscale": "upscaling",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'intarsia' has no attribute '{name}'")
    return getattr(import_module(f"intarsia.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
