"""One step of training, and all the state that it changes."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from intarsia.models.base import Inputs, NormalisedNetwork
from intarsia.storage.checkpoint import WEIGHTS
from intarsia.training.cpu_kernels import use_fast_kernels
from intarsia.training.distributed import ProcessGroup
from intarsia.training.losses import Loss, LossFunction
from intarsia.training.optimisers import load_optimiser_state, make_optimisers, optimiser_state
from intarsia.training.recipe import ResolvedRecipe
from intarsia.training.schedule import rate_factor
from intarsia.training.seeds import dropout_seed
from intarsia.training.smoothness import smoothness_loss
from intarsia.utils.devices import autocast, memory_format, to_device

AVERAGE_WARMUP = 9  # the step at which the moving average's decay reaches a half
SMOOTHNESS_RAMP = 0.5  # the share of the run after which the smoothness loss has its full weight


class TrainState:
    """A network with its loss, its optimisers and the moving average of its weights.

    Args:
        module: The network. It is moved to the device and trained in place.
        recipe: The run's settings.
        class_shares: Each class's share of the labelled training pixels.
        process_group: This process's device and rank.
        own_loss: The user's loss function, if the recipe has one.

    Attributes:
        averaged: The network with the averaged weights, which is validated and becomes the model.
        learning_rate: The rate of the latest step.
    """

    def __init__(
        self,
        module: NormalisedNetwork,
        recipe: ResolvedRecipe,
        class_shares: Sequence[float],
        process_group: ProcessGroup,
        own_loss: LossFunction | None = None,
    ) -> None:
        device = process_group.device
        self.recipe = recipe
        self.process_group = process_group
        self.module = module.to(device, memory_format=memory_format(device))  # type: ignore[call-overload]
        self.averaged = copy.deepcopy(self.module).eval().requires_grad_(False)
        if process_group.syncs_batch_norm:
            self.module = synchronise_batch_norm(self.module)
        if device.type == "cpu":
            use_fast_kernels(self.module)
        self.loss = Loss(recipe, class_shares, own_loss).to(device)
        self.optimisers = make_optimisers(self.module, recipe, device)
        self.scaler = torch.GradScaler(device.type, enabled=recipe.precision == "fp16")
        self.learning_rate = 0.0
        self._frozen: bool | None = None  # None until the first step enters a phase

    def step(self, inputs: Inputs, masks: Tensor, step: int, done: float, frozen: bool) -> Tensor:
        """Learn from one batch.

        Args:
            inputs: This rank's crops, as in a `Batch`.
            masks: Their labels, likewise.
            step: The number of steps before this one.
            done: The share of the run that is done, which decides the learning rate.
            frozen: Whether the step is in the phase with a frozen backbone.

        Returns:
            The loss, still on the device, so that nothing waits for it.
        """
        if frozen != self._frozen:
            self._enter_phase(frozen)
        self._seed_dropout(step)
        self._set_learning_rate(done, frozen)
        loss = self._accumulate_gradients(inputs, masks, done)
        self._step_optimisers()
        self._update_average(step)
        return loss

    def is_finite(self) -> bool:
        """Whether the weights are free of NaN and infinity."""
        return all(tensor.isfinite().all() for tensor in self.module.state_dict().values())

    def state_dict(self) -> dict[str, dict[str, Tensor]]:
        """Every tensor that resuming needs, in a checkpoint's groups."""
        groups = {WEIGHTS: self.averaged.state_dict(), "live": self._changing(self.module)}
        for name, optimiser in self.optimisers.items():
            groups[name] = optimiser_state(optimiser)
        scaler = self.scaler.state_dict()
        groups["scaler"] = {key: torch.tensor(value, dtype=torch.float64) for key, value in scaler.items()}
        return groups

    def load_state_dict(self, groups: dict[str, dict[str, Tensor]]) -> None:
        """Continue from a checkpoint.

        Args:
            groups: What `state_dict` gave. A checkpoint leaves out the groups that were empty.
        """
        self.averaged.load_state_dict(groups[WEIGHTS])
        self.module.load_state_dict(groups[WEIGHTS] | groups["live"])
        for name, optimiser in self.optimisers.items():
            load_optimiser_state(optimiser, groups.get(name, {}))
        if groups.get("scaler"):
            types = {key: type(value) for key, value in self.scaler.state_dict().items()}  # its counts are ints
            self.scaler.load_state_dict({key: types[key](value.item()) for key, value in groups["scaler"].items()})

    def _enter_phase(self, frozen: bool) -> None:
        self._frozen = frozen
        self.module.train().requires_grad_(True)
        for name in self.module.network.fixed_parameters:
            self.module.network.get_parameter(name).requires_grad_(False)
        if frozen or self.recipe.backbone_rate == 0:
            self.module.network.freeze_backbone()
        elif self.recipe.frozen_stride:
            self.module.network.freeze_backbone(self.recipe.frozen_stride)
        # DistributedDataParallel notes which parameters train when it is built, so each phase needs its own.
        self._parallel = self.process_group.data_parallel(self.module)
        self._live_tensors = _float_tensors(self._changing(self.module))
        self._averaged_tensors = _float_tensors(self._changing(self.averaged))

    def _changing(self, module: NormalisedNetwork) -> dict[str, Tensor]:
        """A state dict without the weights that stay frozen for the whole run, which may be nearly all of them."""
        constant = module.network.backbone_parameters() if self.recipe.backbone_rate == 0 else {}
        state = module.state_dict()
        return {name: tensor for name, tensor in state.items() if name.removeprefix("network.") not in constant}

    def _seed_dropout(self, step: int) -> None:
        seed = dropout_seed(self.recipe.seed, step, self.process_group.rank)
        device = self.process_group.device
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":  # `torch.manual_seed` would seed every other device too
            torch.get_device_module(device).manual_seed(seed)

    def _set_learning_rate(self, done: float, frozen: bool) -> None:
        recipe = self.recipe
        batch = recipe.batch_size(frozen)
        peak = recipe.learning_rate * batch / (recipe.reference_batch or batch)
        self.learning_rate = peak * rate_factor(recipe, done)
        for optimiser in self.optimisers.values():
            for group in optimiser.param_groups:
                group["lr"] = self.learning_rate * group["share"]

    def _accumulate_gradients(self, inputs: Inputs, masks: Tensor, done: float) -> Tensor:
        """Run the batch forwards and backwards in `accumulate` parts. Returns its loss."""
        device = self.process_group.device
        num_parts = self.recipe.accumulate
        parts = zip(_parts_on(device, inputs, num_parts), masks.tensor_split(num_parts), strict=True)
        total = torch.zeros((), device=device)
        for number, (part, target) in enumerate(parts, start=1):
            with self._gradient_sync(enabled=number == num_parts):
                with autocast(device, self.recipe.precision):
                    outputs = self._parallel(part)
                loss = self.loss(outputs, to_device(target, device))
                if self.recipe.smoothness:
                    class_logits = outputs[0][:, : self.loss.num_classes]
                    roughness = smoothness_loss(class_logits, self.module.colours(part), self.recipe.crop)
                    # It is phased in, since at first it would be met by giving every pixel the same class.
                    loss = loss + self.recipe.smoothness * min(1, done / SMOOTHNESS_RAMP) * roughness
                loss = loss * len(target) / len(masks)
                self.scaler.scale(loss).backward()
            total += loss.detach()
        return total

    def _gradient_sync(self, enabled: bool) -> AbstractContextManager[None]:
        """The ranks need exchange gradients only after a batch's last part."""
        if not enabled and isinstance(self._parallel, DistributedDataParallel):
            return self._parallel.no_sync()
        return nullcontext()

    def _step_optimisers(self) -> None:
        for optimiser in self.optimisers.values():
            if _has_gradients(optimiser):  # the scaler refuses an optimiser whose parameters are all frozen
                self.scaler.step(optimiser)
            optimiser.zero_grad()
        self.scaler.update()

    def _update_average(self, step: int) -> None:
        # timm's ModelEmaV3 makes this same call, but lists the tensors anew at each step and measures 6 times slower.
        decay = min(self.recipe.average, step / (step + AVERAGE_WARMUP))
        torch._foreach_lerp_(self._averaged_tensors, self._live_tensors, 1 - decay)


def synchronise_batch_norm(module: NormalisedNetwork) -> NormalisedNetwork:
    """Make every BatchNorm layer take its statistics over all ranks.

    timm's layers hold their activation too, which PyTorch's own converter would drop.

    Args:
        module: The network to convert.
    """
    from timm.layers import convert_sync_batchnorm  # here, since timm is slow to import

    return convert_sync_batchnorm(module)


def _parts_on(device: torch.device, inputs: Inputs, num_parts: int) -> Iterator[Inputs]:
    """Divide a batch, and move each part to the device when its turn comes."""
    if isinstance(inputs, Tensor):
        return (to_device(part, device) for part in inputs.tensor_split(num_parts))
    split_maps = [maps.tensor_split(num_parts) for maps in inputs]
    return ([to_device(maps, device) for maps in part] for part in zip(*split_maps, strict=True))


def _float_tensors(state: dict[str, Tensor]) -> list[Tensor]:
    return [tensor for tensor in state.values() if tensor.is_floating_point()]


def _has_gradients(optimiser: torch.optim.Optimizer) -> bool:
    return any(parameter.grad is not None for group in optimiser.param_groups for parameter in group["params"])
