"""A recipe: every setting of a training, typed and checked."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, NamedTuple, Self

import tomli_w
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from intarsia.errors import IntarsiaError, list_some, unknown

NO_TEACHER = "none"
OWN_LOSS = "own"  # stands for the function that `train` was given


class OptimiserDefaults(NamedTuple):
    """What an optimiser gets unless the recipe gives its own.

    Args:
        learning_rate: The peak learning rate.
        weight_decay: The decay of all weights but biases and norms.
    """

    learning_rate: float
    weight_decay: float


# Muon and AdamW shrink the weights apart from the gradient. SGD and Adam add the decay to the gradient, which a decay
# of the same size would swamp.
OPTIMISER_DEFAULTS = {
    "muon": OptimiserDefaults(learning_rate=7e-3, weight_decay=0.05),
    "adamw": OptimiserDefaults(learning_rate=7e-3, weight_decay=0.05),
    "adam": OptimiserDefaults(learning_rate=7e-3, weight_decay=0.0),
    "sgd": OptimiserDefaults(learning_rate=0.05, weight_decay=1e-4),
}


def _defaults_for(fields: dict[str, Any]) -> OptimiserDefaults:
    """`fields` are those validated so far, which lack an optimiser that was refused."""
    return OPTIMISER_DEFAULTS[fields.get("optimiser", "muon")]


def _square(value: Any) -> Any:
    """`160` is short for `(160, 160)`."""
    return (value, value) if isinstance(value, int) else value


def _parse_loss_sum(value: Any) -> Any:
    """`ce+dice` is short for `{ce = 1, dice = 1}`."""
    if isinstance(value, str):
        return {name.strip(): 1 for name in value.split("+")}
    return value


Share = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]
Amount = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1, le=100_000)]
BatchSize = Annotated[int, Field(ge=1, le=4096)]
Folds = Annotated[int, Field(ge=0, le=100)]
Zoom = Annotated[float, Field(ge=0.01, le=8)]
Side = Annotated[int, Field(ge=16, le=4096)]
Crop = Annotated[tuple[Side, Side], BeforeValidator(_square)]
ClassWeights = tuple[Amount, ...] | Literal["none"]
FrozenStride = Literal[0, 2, 4, 8]
Precision = Literal["fp32", "bf16", "fp16"]
LossName = Literal["ce", "balanced-ce", "focal", "dice", "own"]
LossTerms = Annotated[dict[LossName, Positive], BeforeValidator(_parse_loss_sum), Field(min_length=1)]


class Recipe(BaseModel):
    """The settings of a training. Those marked "fitted" are chosen from the data when they are left as None.

    Args:
        model: The network's name, or "module" for the one that `train` is given.
        options: The network's own options, such as `backbone`.
        pretrained: Whether the backbone starts from pretrained weights.
        init: A model or a state dict to start from.
        folds: Cross-validate with so many whole trainings, before the one on every image outside the data's own
            validation and test splits. With 0 there is no cross-validation of either kind.
        trial_folds: The folds of the short trainings that estimate the score where no image is held out. Fitted.
        unlabelled: A folder of further images without labels.
        teacher: The backbone of the `dinov2` that labels the unlabelled images, or "none". Fitted.
        epochs: The length of the run in epochs. Fitted, unless `minutes` is given.
        minutes: The time for the whole command.
        seed: Decides the initial weights, the batches and any split that has to be made.
        scale: The factor by which images are resized for the network. Fitted.
        view_scale: A smaller `scale` for the training images whose features are cached, which saves time. Fitted.
        crop: The height and width of a training crop. Fitted.
        letterbox: Whether each whole image is fitted into `crop`, with bars.
        even_resolutions: Whether training images of other magnifications are resized to match the rest.
        batch: The crops in a step, over all ranks. Fitted.
        accumulate: The number of parts in which a batch is run, to save memory.
        rare_share: The share of crops that aim at a class, with rare classes favoured. Fitted.
        optimiser: The optimiser's name.
        learning_rate: The peak learning rate. Each optimiser has its own default.
        reference_batch: If given, the learning rate is multiplied by the batch size over this.
        backbone_rate: The backbone's share of the learning rate. With 0 it is frozen. Fitted.
        momentum: The optimiser's momentum, which is Adam's first beta.
        weight_decay: The decay of all weights but biases and norms. Each optimiser has its own default.
        schedule: How the learning rate falls.
        warmup: The share of the run over which the learning rate rises.
        average: The decay of the weights' moving average, which becomes the model. 0 turns it off.
        frozen_share: The share of the run, at its start, for which the whole backbone is frozen.
        frozen_batch: The batch size of that phase, if it differs from `batch`.
        frozen_stride: The backbone's layers up to this stride never train. Fitted.
        loss: The weight of each term of the loss, or their names joined by `+`.
        class_weights: Each class's weight in the `ce` and `focal` terms, or "none". Fitted.
        focal_gamma: The exponent of the focal loss.
        auxiliary_weight: The weight of each auxiliary classifier's loss.
        loss_stride: The loss is taken at the crop's size divided by this.
        smoothness: The weight of a loss that gives neighbours of like colour one class, for sparse labels. Fitted.
        borders: Whether the network learns where objects touch, from labels that tell them apart. Fitted.
        calibrate: Whether a bias for each class's logit is fitted at the end. Fitted.
        zoom: The range of the random zoom.
        zooms: Fixed zooms to draw from, in place of that range.
        aspect: The largest random change of the aspect ratio.
        rotation: The largest random rotation, in degrees.
        flip: Whether crops are mirrored at random. Fitted.
        turn: Whether crops get random quarter turns. Fitted.
        brightness: The strength of random changes of gamma, gain and offset.
        saturation: The strength of random changes of saturation.
        hue: The largest random change of hue, in turns of the colour wheel.
        blur: The share of crops that are blurred.
        paste: The share of crops of cached features into which a part of another is pasted.
        precision: The floating-point type of the forward pass. Fitted.
        cache_gb: The memory for decoded images, or for cached features, of which the rest go to disk.
        checkpoint_seconds: The time between checkpoints.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    model: str = "deeplabv3plus"
    options: dict[str, Any] = {}
    pretrained: bool = True
    init: str | None = None

    folds: Folds | None = None
    trial_folds: Folds | None = None
    unlabelled: str | None = None
    teacher: str | None = None

    epochs: Count | None = None
    minutes: Positive | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    scale: Zoom | None = None
    view_scale: Zoom | None = None
    crop: Crop | None = None
    letterbox: bool = False
    even_resolutions: bool = True
    batch: BatchSize | None = None
    accumulate: Count = 1
    rare_share: Share | None = None

    optimiser: Literal["sgd", "adam", "adamw", "muon"] = "muon"
    learning_rate: Positive = Field(default_factory=lambda fields: _defaults_for(fields).learning_rate)
    reference_batch: Count | None = None
    backbone_rate: Amount | None = None
    momentum: BelowOne = 0.9
    weight_decay: Amount = Field(default_factory=lambda fields: _defaults_for(fields).weight_decay)
    schedule: Literal["poly", "cosine", "step"] = "poly"
    warmup: BelowOne = 0.03
    average: BelowOne = 0.98

    frozen_share: BelowOne = 0
    frozen_batch: BatchSize | None = None
    frozen_stride: FrozenStride | None = None

    loss: LossTerms = {"ce": 1, "dice": 1}
    class_weights: ClassWeights | None = None
    focal_gamma: Amount = 2
    auxiliary_weight: Amount = 0.4
    loss_stride: Literal[1, 2, 4, 8] = 2
    smoothness: Amount | None = None
    borders: bool | None = None
    calibrate: bool | None = None

    zoom: tuple[Zoom, Zoom] = (0.75, 1.5)
    zooms: tuple[Zoom, ...] = ()
    aspect: Annotated[float, Field(ge=0, le=1)] = 0.1
    rotation: Annotated[float, Field(ge=0, le=180)] = 0
    flip: bool | None = None
    turn: bool | None = None
    brightness: Share = 0.2
    saturation: Share = 0.2
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0.02
    blur: Share = 0
    paste: Share = 0.5

    precision: Precision | None = None
    cache_gb: Positive = 1.0
    checkpoint_seconds: Amount = 60

    @model_validator(mode="after")
    def _require_consistent(self) -> Self:
        if self.epochs and self.minutes:
            raise ValueError("Give --epochs or --minutes, not both")
        if self.letterbox and (self.crop is None or self.scale not in (None, 1)):
            raise ValueError("letterbox takes its fixed size from crop, so set crop and leave out scale")
        if self.folds is not None and self.trial_folds:
            raise ValueError("Give --folds or trial_folds, not both")
        if 1 in (self.folds, self.trial_folds):
            raise ValueError("Cross-validation needs 2 or more folds. With --folds 0 there is none")
        if self.frozen_batch and not self.frozen_share:
            raise ValueError("frozen_batch has no effect without frozen_share")
        return self

    def to_toml(self, without: Collection[str] = ()) -> str:
        """The recipe as the text of a file. TOML has no null, so values of None are left out.

        Args:
            without: Further fields to leave out.
        """
        fields = self.model_dump(exclude_none=True, exclude=set(without))
        fields["options"] = {name: value for name, value in self.options.items() if value is not None}
        return tomli_w.dumps(fields)


class ResolvedRecipe(Recipe):
    """A recipe in which every fitted setting has a value. Training itself takes only these."""

    scale: Zoom
    crop: Crop
    batch: BatchSize
    rare_share: Share
    backbone_rate: Amount
    frozen_stride: FrozenStride
    class_weights: ClassWeights
    flip: bool
    turn: bool
    precision: Precision

    @classmethod
    def from_recipe(cls, recipe: Recipe) -> Self:
        """Take a recipe's values exactly as they are.

        Args:
            recipe: A recipe that has been fitted to the data, or read back from a run.
        """
        values = dict(recipe)
        missing = [name for name, field in cls.model_fields.items() if field.is_required() and values[name] is None]
        if missing:
            raise IntarsiaError(f"The run's recipe lacks {list_some(missing)}. Train again with a new --out.")
        return cls.model_construct(**values)

    def batch_size(self, frozen: bool) -> int:
        """The crops in a step, over all ranks.

        Args:
            frozen: Whether the step is in the phase with a frozen backbone.
        """
        if frozen and self.frozen_batch is not None:
            return self.frozen_batch
        return self.batch


def make_recipe(fields: dict[str, Any]) -> Recipe:
    """Check a recipe's fields, and explain the first mistake among them.

    Args:
        fields: The values by name, as a file or the command line gives them.
    """
    try:
        return Recipe.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["type"] == "extra_forbidden":
            if fault["loc"][0] == "lr":  # by its spelling, the nearest is 'blur'
                raise IntarsiaError("Unknown recipe key 'lr'. Did you mean 'learning_rate'?") from None
            hint = "A network's own options go in [options], or after --option."
            raise IntarsiaError(f"{unknown('recipe key', fault['loc'][0], Recipe.model_fields)} {hint}") from None
        subject = f"The recipe's {fault['loc'][0]} cannot be {fault['input']!r}. " if fault["loc"] else ""
        reason = fault["msg"].removeprefix("Value error, ")
        raise IntarsiaError(f"{subject}{reason}.") from None
