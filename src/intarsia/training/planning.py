"""The plan of a new run: choose its images, fit its recipe to them, and build its network."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from intarsia.data.dataset import Dataset, raise_errors
from intarsia.data.sample import Sample
from intarsia.data.survey import Survey
from intarsia.errors import FileError, IntarsiaError, list_some
from intarsia.inference.modules import card_of, normalised_for_module
from intarsia.models import create_model, resolve_options
from intarsia.models.backbone_network import BackboneNetwork
from intarsia.models.base import Network, NormalisedNetwork
from intarsia.storage.card import OWN_MODULE, Card, Preprocessing
from intarsia.storage.provenance import Provenance
from intarsia.storage.recall import with_known_images
from intarsia.training.borders import has_touching_objects
from intarsia.training.cost import relative_cost
from intarsia.training.data_stats import measure_data
from intarsia.training.defaults import HURRIED_PIXELS, RecipeFitter
from intarsia.training.distributed import ProcessGroup
from intarsia.training.few_labels.defaults import fit_folds, fit_teacher
from intarsia.training.finetune import SourceCheckpoint, read_source_checkpoint
from intarsia.training.given_module import NO_MODULE, GivenModule, suited_recipe
from intarsia.training.plan import Plan, count_epoch_crops
from intarsia.training.pruning_crops import pruning_crops
from intarsia.training.recipe import NO_TEACHER, OWN_LOSS, Recipe, make_recipe
from intarsia.training.recipe_fields import merge_fields
from intarsia.training.resolutions import describe_resolution, even_out, require_comparable, rescaled
from intarsia.training.samples import choose_samples, survey_for_training
from intarsia.training.working_scale import working_scale
from intarsia.utils.console import log

TEACHER = "dinov2"
FITTED_AFRESH = ("trial_folds", "teacher")  # they follow from how many labels there are, which the next run changes
SHARED_WITH_TEACHER = {"pretrained", "epochs", "minutes", "seed", "flip", "turn", "precision", "cache_gb"}


def read_request(fields: dict[str, Any], module: GivenModule | None = None) -> tuple[Recipe, SourceCheckpoint | None]:
    """Check what was asked for, before any data is read. `--init` brings its own architecture.

    Args:
        fields: The fields that the user gave.
        module: The user's own module, if any.

    Returns:
        The recipe, and the source checkpoint if it has `init`.
    """
    recipe = make_recipe(fields)
    if OWN_LOSS in recipe.loss:
        recipe = make_recipe({"loss_stride": 1} | fields)  # a user's function gets each pixel of the crop
    if module and (recipe.init or recipe.options):
        raise IntarsiaError("Your own module takes no init, backbone or options. Build it and load its weights first.")
    if recipe.model == OWN_MODULE and not module:
        raise IntarsiaError(NO_MODULE)
    if recipe.unlabelled and not Path(recipe.unlabelled).is_dir():
        raise FileError(recipe.unlabelled, "is not a folder. Give --unlabelled a folder of images.")
    source = read_source_checkpoint(Path(recipe.init), recipe.options) if recipe.init else None
    if source and source.model == OWN_MODULE:
        raise FileError(source.file, "is your own module. Restore it with `Model.load_into`, and give that as `model`.")
    if source:
        model = fields.get("model", source.model)
        inherited = {"model": model, "options": source.options_for(model, recipe.options)}
        recipe = make_recipe(merge_fields(inherited, fields))
    with torch.device("meta"):  # builds the network without weights, only to check its options
        if not module:
            create_model(recipe.model, classes=2, **resolve_options(recipe.model, recipe.options))
        if recipe.teacher not in (None, NO_TEACHER):
            create_model(TEACHER, classes=2, backbone=recipe.teacher)
    return recipe, source


def new_plan(
    dataset: Dataset,
    recipe: Recipe,
    source: SourceCheckpoint | None,
    process_group: ProcessGroup,
    given: GivenModule | None = None,
) -> Plan:
    """Settle everything about a new run. Nothing is written.

    Args:
        dataset: The dataset, as the user's own options read it.
        recipe: What the user asked for.
        source: The weights of `--init`, if any.
        process_group: Gives the device and the number of ranks, to which the defaults are fitted.
        given: The user's own module, if any.
    """
    earlier = card_of(given.module) if given else None
    inherited = earlier.provenance if earlier else Provenance()
    if source:
        inherited = with_known_images(source.card.provenance, source.file, dataset)
    dataset, survey = survey_for_training(dataset, inherited)
    _require_usable(dataset, survey)
    folds = recipe.trial_folds if recipe.folds is None else recipe.folds
    train, val = choose_samples(dataset, survey, inherited, recipe.seed, folds)
    log.info(
        "%s: %d training and %d validation images, read as %s.", dataset.root, len(train), len(val), dataset.format
    )
    if dataset.unlabelled:
        names = list_some((image.name for image in dataset.unlabelled), 3)
        log.info("%d image(s) have no labels: %s.", len(dataset.unlabelled), names)
    log.info("%d classes: %s.", len(dataset.classes), list_some(dataset.classes.names, 20))

    own = given.new_network(recipe, dataset.classes, survey.bands) if given else None
    if own:
        recipe = suited_recipe(recipe, own)

    scales = {}
    if recipe.even_resolutions and not recipe.letterbox:  # a letterbox gives every image one size anyway
        scales = even_out(dataset, train, survey.bands, survey.dtype)
    train_data = rescaled(dataset, scales)
    stats = measure_data(train_data, train, survey.bands, survey.dtype)

    cost = _cost_of(recipe, own) if recipe.minutes and process_group.device.type == "cpu" else 1
    fitter = RecipeFitter(recipe, stats, process_group.device, cost)
    fitter.fit_to_data(process_group.world_size, multiple=own.output_stride if own else 1)
    _fit_borders(fitter, dataset, train)
    network = own or _starting_network(fitter, train_data, train, source)
    preprocessing = _fit_to_starting_weights(fitter, network, source)
    if given:
        preprocessing = normalised_for_module(preprocessing, dataset, given.normalisation, earlier)
    epoch_crops = count_epoch_crops(train_data, train, fitter.resolved())
    fitter.fit_epochs(epoch_crops)
    has_unlabelled = bool(dataset.unlabelled or recipe.unlabelled or stats.is_sparse)
    fit_teacher(fitter, network, epoch_crops, has_unlabelled)
    fit_folds(fitter, has_validation=bool(val))
    log.info("Fitted to the data (change any with --set):\n%s", "\n".join(f"  {each}" for each in fitter.reasons))
    resolved = fitter.resolved()

    digests = survey.digests()
    provenance = inherited.read_as(dataset.convention, dataset.classes.names).including(
        trained_on=(digests[sample.name] for sample in train),
        validated_on=(digests[sample.name] for sample in val),
    )
    usual_scale = preprocessing.scale_for(stats.shape)
    resolution = describe_resolution(train_data, train, stats.bands, stats.dtype, usual_scale)
    require_comparable(val, resolution.pixel_size)
    card = Card(
        model=resolved.model,
        options=own.options if own else resolved.options,
        stride=network.stride,
        classes=dataset.classes,
        preprocessing=preprocessing,
        provenance=provenance,
        resolution=resolution,
        has_borders=bool(resolved.borders),
    )
    module = NormalisedNetwork(network, preprocessing.mean, preprocessing.std)
    plan = Plan(dataset, train_data, train, val, resolved, card, module, inherited_images=inherited.trained_on)
    plan.cost = cost
    plan.not_reusable = {name for name in FITTED_AFRESH if getattr(recipe, name) is None}
    if recipe.folds:  # the recipe's minutes are those of one training
        plan.not_reusable.add("folds")
    return plan


def teacher_plan(plan: Plan, num_unlabelled: int, process_group: ProcessGroup) -> Plan:
    """The plan for a teacher that learns from the same labels as a run.

    Args:
        plan: The run's own plan.
        num_unlabelled: How many images the teacher will have to label, which limits the size at which it sees them.
        process_group: Gives the device.
    """
    shared = plan.recipe.model_dump(include=SHARED_WITH_TEACHER)
    recipe = make_recipe(shared | {"model": TEACHER, "options": {"backbone": plan.recipe.teacher}, "backbone_rate": 0})
    preprocessing = plan.card.preprocessing
    stats = measure_data(plan.train_data, plan.train, preprocessing.bands, preprocessing.dtype)
    fitter = RecipeFitter(recipe, replace(stats, images=stats.images + num_unlabelled), process_group.device)
    if fitter.is_hurried:  # its time goes on labelling, so that is where it must see the images smaller
        fitter.fill("scale", working_scale(stats, HURRIED_PIXELS, encodes=True), "there are many images to label")
    fitter.fit_to_data(process_group.world_size)
    network = _starting_network(fitter, plan.train_data, plan.train, source=None)
    preprocessing = _fit_to_starting_weights(fitter, network, source=None)
    recipe = fitter.resolved()
    card = replace(
        plan.card,
        model=recipe.model,
        options=recipe.options,
        stride=network.stride,
        preprocessing=preprocessing,
        has_borders=False,
    )
    module = NormalisedNetwork(network, preprocessing.mean, preprocessing.std)
    return replace(plan, recipe=recipe, card=card, module=module)


def _cost_of(recipe: Recipe, own: Network | None) -> float:
    with torch.device("meta"):  # builds the network without weights
        network = own or create_model(recipe.model, classes=2, **resolve_options(recipe.model, recipe.options))
    return relative_cost(network)


def _fit_borders(fitter: RecipeFitter, dataset: Dataset, train: list[Sample]) -> None:
    if fitter.recipe.borders and not dataset.has_own_objects:
        raise FileError(dataset.root, "has labels that do not tell objects apart, so no borders can be learnt.")
    if fitter.recipe.borders is None and has_touching_objects(dataset, train):
        fitter.fill("borders", True, "the labels tell apart objects that touch")


def _require_usable(dataset: Dataset, survey: Survey) -> None:
    """Raise the data's errors, and log its lesser problems."""
    raise_errors(dataset.root, dataset.problems + survey.problems)
    for problem in dataset.problems:
        log.warning("%s", problem)
    if len(dataset.classes) < 2:
        only_class = dataset.classes.names[0]
        raise FileError(dataset.root, f"has only the class '{only_class}', so there is nothing to tell apart.")


def _starting_network(
    fitter: RecipeFitter, dataset: Dataset, train: list[Sample], source: SourceCheckpoint | None
) -> Network:
    """A network with the source checkpoint's weights where they fit, else pretrained ones, else random ones."""
    recipe = fitter.recipe
    classes = dataset.classes

    def create(pretrained: bool) -> Network:
        torch.manual_seed(recipe.seed)
        outputs = len(classes) + bool(recipe.borders)
        options = dict(recipe.options)
        pruned_share = options.pop("prune", 0) if pretrained else 0  # pretrained weights are pruned by the data
        network = create_model(recipe.model, outputs, channels=fitter.stats.bands, pretrained=pretrained, **options)
        if pruned_share and isinstance(network, BackboneNetwork):
            network.prune_backbone(pruned_share, pruning_crops(dataset, train, fitter.preprocessing_for(network)))
        return network

    if source is None:
        network = create(recipe.pretrained)
        if recipe.pretrained and not network.is_pretrained:
            log.info("No pretrained weights exist for this %s, so it trains from scratch.", recipe.model)
        return network

    network = create(pretrained=False)
    if recipe.pretrained and source.missing_from_backbone(network):  # otherwise nothing need be downloaded
        network = create(pretrained=True)
    remark = " The backbone has pretrained weights in their place." if network.is_pretrained else ""
    if network.backbone_name == source.backbone_name and network.pruned_share != source.pruned_share:
        remark += f" Only a network with prune={source.pruned_share:g} can take that file's backbone."
    left_out = source.load_into(network, classes)
    if left_out:
        log.warning("Not loaded from %s: %s.%s", source.file, list_some(left_out, 40), remark)
    else:
        log.info("Every tensor of %s was loaded.", source.file)
    return network


def _fit_to_starting_weights(fitter: RecipeFitter, network: Network, source: SourceCheckpoint | None) -> Preprocessing:
    """Fit the settings that depend on where the weights came from, and return the preprocessing that suits them."""
    stem_source = source if source and source.fills_stem(network) else None
    if stem_source and stem_source.bands not in (fitter.stats.bands, 1, 3):  # grey and colour filters suit any bands
        fitter.fill("frozen_stride", 0, "the early layers were trained on other bands")
    fitter.fit_to_network(network)
    preprocessing = fitter.preprocessing_for(network)
    return stem_source.with_source_normalisation(preprocessing) if stem_source else preprocessing
