"""When a run cross-validates, and when it tries a teacher."""

from intarsia.errors import IntarsiaError
from intarsia.models.base import EncodingNetwork, Network
from intarsia.training.defaults import RecipeFitter
from intarsia.training.recipe import NO_TEACHER
from intarsia.training.samples import FEW_LABELS

CACHED_FOLDS = 5  # where a fold costs only a decoder
FOLDS = 3

USUAL_TEACHER = "small"
STEPS_A_MINUTE = 700  # roughly, on two cores
FEWEST_TAUGHT_STEPS = 1000  # of a run that can spare the time for a teacher
FEWEST_EPOCHS = 40  # before a network has had all that it can from the labels


def fit_folds(fitter: RecipeFitter, has_validation: bool) -> None:
    """Cross-validate where no image is held out for good.

    Args:
        fitter: Holds the recipe, with everything else fitted.
        has_validation: Whether the run has validation images.
    """
    if has_validation or fitter.stats.images < 2 or fitter.recipe.folds is not None:
        return
    folds = min(fitter.stats.images, CACHED_FOLDS if fitter.recipe.backbone_rate == 0 else FOLDS)
    fitter.fill("trial_folds", folds, "no image is held out, so short trainings on folds give the score")


def fit_teacher(fitter: RecipeFitter, network: Network, epoch_crops: int, has_unlabelled: bool) -> None:
    """Try a teacher where there is something for it to label, and the run has time to learn more than the labels.

    Args:
        fitter: Holds the recipe, with its length fitted.
        network: The run's own network.
        epoch_crops: The number of crops in an epoch.
        has_unlabelled: Whether there are images, or large parts of images, without labels.
    """
    recipe = fitter.resolved()
    obstacle = None
    if isinstance(network, EncodingNetwork):
        obstacle = f"{recipe.model} is itself the teacher, and learns only from labels"
    elif recipe.letterbox:
        obstacle = "a letterboxed network cannot be taught"
    if obstacle and recipe.teacher not in (None, NO_TEACHER):
        raise IntarsiaError(f"Leave out teacher: {obstacle}.")
    if not has_unlabelled:
        return

    minutes = fitter.light_minutes
    steps = STEPS_A_MINUTE * minutes if minutes else (recipe.epochs or 0) * epoch_crops / recipe.batch
    has_labels_to_spare = fitter.stats.images > FEW_LABELS and steps * recipe.batch < FEWEST_EPOCHS * epoch_crops
    if obstacle:
        fitter.fill("teacher", NO_TEACHER, obstacle)
    elif not recipe.pretrained or not (network.is_pretrained or recipe.unlabelled):
        fitter.fill("teacher", NO_TEACHER, "this run uses no pretrained weights, so unlabelled images are not used")
    elif steps < FEWEST_TAUGHT_STEPS or has_labels_to_spare:
        fitter.fill("teacher", NO_TEACHER, "so short a run needs all its time for the labelled images")
    else:
        fitter.fill("teacher", USUAL_TEACHER, "DINOv2 labels what has no labels, if it proves the better network")
