"""How a network meets its data: through all of its layers each time, or through cached features."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from intarsia.classes import Array
from intarsia.data.dataset import Dataset
from intarsia.data.sample import Sample
from intarsia.errors import IntarsiaError
from intarsia.inference.engines import OnnxRuntimeEngine
from intarsia.inference.engines.pytorch import TorchEngine
from intarsia.inference.predictor import Model, PredictOptions
from intarsia.models.base import EncodingNetwork, NormalisedNetwork
from intarsia.storage.checkpoint import read_network
from intarsia.storage.run_folder import RunFolder
from intarsia.storage.tracing.graph import onnx_bytes
from intarsia.training.batches import Prefetcher
from intarsia.training.distributed import ProcessGroup
from intarsia.training.features.cache import CachedEngine, CachedView, FeatureCache
from intarsia.training.features.loader import FeatureLoader
from intarsia.training.features.views import ViewMaker
from intarsia.training.loader import Loader, classes_of
from intarsia.training.logit_bias import fit_logit_bias
from intarsia.training.plan import Plan
from intarsia.utils.console import log, track

# How many views of the training images are cached.
FEWEST_VIEWS = 30  # unless that is more than one of each image
USEFUL_VIEWS = 100  # further passes over a few images gain little
MOST_PASSES = 32
TIMED_PASSES = 4  # over many images, if the time allows

# Shares of the time that is available to a timed run.
FIRST_PASS_SHARE = 0.65
ALL_PASSES_SHARE = 0.3  # with more, a short run would have time for only one fold


@dataclass(frozen=True)
class Allowance:
    """What a piece of work may use. It ends at whichever limit comes first.

    Args:
        steps: The most steps of training.
        seconds: The most time. Only a timed run limits it, so that other runs can be repeated exactly.
    """

    steps: float = math.inf
    seconds: float = math.inf

    def share(self, share: float, fewest_steps: int = 1, most_steps: float = math.inf) -> Allowance:
        """A part of this allowance.

        Args:
            share: Its share of the steps and of the time.
            fewest_steps: The steps that it gets however small the share, as far as the whole has them.
            most_steps: The steps beyond which it would gain little.
        """
        steps = min(self.steps, most_steps, max(fewest_steps, share * self.steps))
        return Allowance(steps, share * self.seconds)


class Pipeline:
    """Gives a network batches of images, and runs it whole when it is scored.

    Args:
        plan: The data, the recipe and the card.
        process_group: Gives the device, and the number of ranks that the recipe's batch is meant for.
    """

    def __init__(self, plan: Plan, process_group: ProcessGroup) -> None:
        self.plan = plan
        self.device = process_group.device
        self.world_size = process_group.world_size

    def close(self) -> None:
        """Free whatever `fill` took."""

    def fill(self, allowance: Allowance, views: int = 0) -> int:
        """Do the work that comes before the first batch.

        Args:
            allowance: What the whole training may use.
            views: What an earlier attempt at this run was given by this method, or 0.

        Returns:
            How many views of the images were cached.
        """
        return 0

    def loader(
        self, samples: Sequence[Sample], total_steps: int | None, ranks: ProcessGroup, taught: Dataset | None = None
    ) -> Prefetcher:
        """A source of batches, which the caller must close.

        Args:
            samples: Some or all of the training images.
            total_steps: How many batches will be taken, or None if the clock decides.
            ranks: The processes that share each batch.
            taught: Further images that a teacher has labelled.
        """
        plan = self.plan
        return Loader(
            plan.train_data,
            samples,
            plan.recipe,
            plan.card.preprocessing,
            total_steps,
            ranks.rank,
            ranks.world_size,
            pin_memory=self.device.type == "cuda",
            border_reach=plan.border_reach,
            taught=taught,
        )

    def usable(self, samples: Sequence[Sample]) -> list[Sample]:
        """Those of some training images that have labels to learn from.

        Args:
            samples: Some or all of the training images.
        """
        return [sample for sample in samples if self.plan.train_data.counts[sample.name].any()]

    def model(self, module: NormalisedNetwork, once: bool = False) -> Model:
        """A network behind the same predictor that users get.

        Args:
            module: The plan's network with any weights, in evaluation mode.
            once: Whether each image will be predicted only once, so that nothing of it is worth keeping.
        """
        card = self.plan.card
        if self.device.type == "cpu":
            return Model(card, OnnxRuntimeEngine(onnx_bytes(card, module.state_dict())))
        return Model(card, TorchEngine(module, self.device))

    def logit_bias(self, module: NormalisedNetwork) -> Array:
        """The bias for each class's logit that suits the training images best.

        Args:
            module: The plan's network with any weights, in evaluation mode.
        """
        model = self.model(module)

        def predict(sample: Sample) -> tuple[Array, Array]:
            image, mask = self.plan.train_data.read(sample)
            prediction = model.segment(image, sample.image, PredictOptions(scale=1), shared=True, keep_logits=True)
            return np.asarray(prediction.logits), mask

        return fit_logit_bias(predict, self.plan.calibration_samples)

    def exported_model(self, folder: RunFolder) -> Model:
        """The model that a run folder serves.

        Args:
            folder: The folder of this plan's run.
        """
        return Model(self.plan.card, OnnxRuntimeEngine(folder.onnx.read_bytes()))


class CachedPipeline(Pipeline):
    """Runs a frozen backbone once for each view of an image, so that steps and scores cost only the decoder.

    Args:
        plan: The data, the recipe and the card.
        process_group: Gives the device.
        folder: A folder on the disk that takes the features which memory cannot.
    """

    def __init__(self, plan: Plan, process_group: ProcessGroup, folder: Path) -> None:
        super().__init__(plan, process_group)
        self._folder = folder

    def close(self) -> None:
        """See `Pipeline.close`."""
        if "_cache" in vars(self):
            self._cache.close()

    @cached_property
    def _cache(self) -> FeatureCache:
        """Made late, since a resumed run gets its weights only from a checkpoint."""
        return FeatureCache(self.plan.module, self.plan.recipe, self._folder)

    def fill(self, allowance: Allowance, views: int = 0) -> int:
        """See `Pipeline.fill`."""
        plan = self.plan
        maker = ViewMaker(plan.train_data, plan.train, plan.recipe, plan.card.preprocessing, plan.border_reach)
        seconds = math.inf if views else allowance.seconds
        most_views = views or _most_views(len(maker), allowance)
        started = time.monotonic()
        made = 0
        for view in track(maker.views(most_views), "Computing features", most_views):
            self._cache.add_view(view, len(plan.card.classes))
            made += 1
            share = FIRST_PASS_SHARE if made < len(maker) else ALL_PASSES_SHARE
            is_spent = time.monotonic() - started > share * seconds or self._cache.is_full
            if is_spent and self._cache.views and made >= min(len(maker), FEWEST_VIEWS):
                break
        if not self._cache.views:
            raise IntarsiaError("No label is left at the size at which the network sees the images. Raise its scale.")
        if made < len(maker):
            remedy = "The cache is full" if self._cache.is_full else "More time would reach the rest"
            log.warning("Features cover only %.0f%% of the training images. %s.", 100 * made / len(maker), remedy)
        log.info("Computed the features of %d views in %.0f s.", made, time.monotonic() - started)
        return made

    def loader(
        self, samples: Sequence[Sample], total_steps: int | None, ranks: ProcessGroup, taught: Dataset | None = None
    ) -> Prefetcher:
        """See `Pipeline.loader`. Such a network is the teacher, and is never taught."""
        cell = self.plan.card.preprocessing.multiple
        return FeatureLoader(self._cache, samples, self.plan.recipe, cell, ranks.rank, ranks.world_size)

    def usable(self, samples: Sequence[Sample]) -> list[Sample]:
        """See `Pipeline.usable`."""
        cached = {view.name for view in self._cache.views}
        return [sample for sample in samples if sample.name in cached]

    def model(self, module: NormalisedNetwork, once: bool = False) -> Model:
        """See `Pipeline.model`."""
        return Model(self.plan.card, CachedEngine(module, self._cache, keep=not once))

    def logit_bias(self, module: NormalisedNetwork) -> Array:
        """See `Pipeline.logit_bias`. The first views serve, since they show the images as they are."""
        engine = CachedEngine(module, self._cache)
        num_classes = len(self.plan.card.classes)

        def predict(view: CachedView) -> tuple[Array, Array]:
            features, mask = self._cache.read(view)
            return engine.decode(features)[0, :num_classes].transpose(1, 2, 0), classes_of(mask)

        return fit_logit_bias(predict, self._cache.views[: len(self.plan.calibration_samples)])

    def exported_model(self, folder: RunFolder) -> Model:
        """See `Pipeline.exported_model`. Its weights are read from the file, and its features from the cache."""
        _, module = read_network(folder.onnx)
        return self.model(module)


def open_pipeline(plan: Plan, process_group: ProcessGroup, folder: Path) -> Pipeline:
    """Cache features wherever that is possible and pays. The caller must close the result.

    Args:
        plan: The data, the recipe and the network.
        process_group: Gives the device. A GPU runs a backbone faster than it could be sent the features.
        folder: A folder on the disk that takes the features which memory cannot.
    """
    network = plan.module.network
    is_constant = plan.recipe.backbone_rate == 0 and not network.random_parameters
    has_whole_cells = all(side % network.output_stride == 0 for side in plan.recipe.crop)
    is_cacheable = isinstance(network, EncodingNetwork) and is_constant and has_whole_cells
    if is_cacheable and not plan.recipe.letterbox and process_group.device.type == "cpu":
        return CachedPipeline(plan, process_group, folder)
    return Pipeline(plan, process_group)


def _most_views(pass_views: int, allowance: Allowance) -> int:
    """Every image once, and then augmented views as far as the run is long enough to use them."""
    fewest_passes = 1 if math.isinf(allowance.seconds) else TIMED_PASSES
    passes = int(np.clip(USEFUL_VIEWS // pass_views, fewest_passes, MOST_PASSES))
    return int(max(pass_views, min(passes * pass_views, allowance.steps)))
