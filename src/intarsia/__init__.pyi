# The public names. Type checkers read this file, and `__init__.py` loads each name from it on first use.

from .data.check import check as check
from .data.convert import convert as convert
from .data.dataset import open_dataset as open_dataset
from .data.splits.assign import split as split
from .errors import IntarsiaError as IntarsiaError
from .evaluation.evaluate import compare as compare
from .evaluation.evaluate import evaluate as evaluate
from .evaluation.evaluate import score as score
from .exporting.export import export as export
from .inference.predict import predict as predict
from .inference.predictor import Model as Model
from .inference.predictor import Prediction as Prediction
from .inference.predictor import load as load
from .labelling.label import label as label
from .models import create_model as create_model
from .tools.bench import bench as bench
from .tools.demo import demo as demo
from .tools.info import info as info
from .tools.tune import tune as tune
from .tools.upscale import upscale as upscale
from .training.callbacks import Update as Update
from .training.recipe import Recipe as Recipe
from .training.run import Run as Run
from .training.train import train as train

__version__: str
