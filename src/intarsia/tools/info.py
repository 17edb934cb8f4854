"""`info`: the size and cost of a stored model, or of a network given by name."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from intarsia.classes import MAX_CLASSES, Classes, default_colour
from intarsia.data.options import GivenClasses
from intarsia.errors import IntarsiaError
from intarsia.imaging.read import require_size
from intarsia.storage.card import OWN_MODULE, Card, Preprocessing
from intarsia.storage.importers.sources import is_foreign
from intarsia.storage.onnx_file import is_checkpoint, read_onnx
from intarsia.storage.run_folder import model_file
from intarsia.utils.files import PathLike

if TYPE_CHECKING:  # `bench` imports this module, and needs no torch for an ONNX file
    from intarsia.models.base import NormalisedNetwork

DEFAULT_CLASSES = 21  # as in Pascal VOC, for which papers give their figures


def info(
    model: PathLike, *, classes: int | GivenClasses | None = None, size: tuple[int, int] = (512, 512), **options: Any
) -> dict[str, Any]:
    """Describe a model.

    Args:
        model: A run folder, a checkpoint, an ONNX file, or the name of a network.
        classes: The number of classes of a named network, by default 21. For another project's checkpoint, their names.
        size: The input's height and width, for counting multiply-accumulates.
        **options: A named network's own options, or what another project's checkpoint does not show.

    Returns:
        Its `model` name, `options`, `parameters`, `macs` at `size`, `output_stride`, and the stride of its logits
        (`scores_stride`). A stored model also has `classes`, `precision`, `preprocessing`,
        the `decisions` of a tuned model or None, whether it `has_borders` between objects, and the
        `end_to_end_scale` of an end-to-end file or None. `macs` is None for a user's own module.
    """
    require_size("--size", *size)
    network: NormalisedNetwork | None
    if is_network_name(model):
        card, network = named_network(str(model), classes, options)
    else:
        card, network = _stored_architecture(stored_file(model, classes, options))

    facts = {
        "model": card.model,
        "options": card.options,
        "parameters": sum(each.numel() for each in network.parameters()) if network else card.options["parameters"],
        "macs": _count_macs(network, card.preprocessing.bands, size) if network else None,
        "size": list(size),
        "output_stride": network.network.output_stride if network else card.preprocessing.multiple,
        "scores_stride": card.stride,
    }
    if not is_network_name(model):
        facts["classes"] = list(card.classes.names)
        facts["precision"] = card.precision
        facts["preprocessing"] = asdict(card.preprocessing)
        facts["decisions"] = asdict(card.decisions) if card.decisions else None
        facts["has_borders"] = card.has_borders
        facts["end_to_end_scale"] = card.end_to_end_scale
    return facts


def is_network_name(model: PathLike) -> bool:
    """Whether a command's MODEL is a bare word that is no file or folder, and so names a network.

    Args:
        model: What the user gave.
    """
    path = Path(model)
    return not path.exists() and len(path.parts) == 1 and not path.suffix and not is_foreign(model)


def named_network(name: str, classes: object, options: dict[str, Any]) -> tuple[Card, NormalisedNetwork]:
    """Build a network for RGB images with random weights, and a card for it.

    Args:
        name: The network's name.
        classes: The number of classes, or None for the default.
        options: The network's own options.
    """
    from intarsia.models import create_model, resolve_options
    from intarsia.models.base import NormalisedNetwork

    options = resolve_options(name, options)
    if classes is None:
        classes = DEFAULT_CLASSES
    if not isinstance(classes, int):
        raise IntarsiaError(f"For a network's name, --classes is a number, and not '{classes}'.")
    if classes > MAX_CLASSES:
        raise IntarsiaError(f"--classes is {classes}, and a mask holds at most {MAX_CLASSES}.")
    network = create_model(name, classes, **options)

    names = tuple(f"class_{index}" for index in range(classes))
    colours = tuple(default_colour(index) for index in range(classes))
    preprocessing = Preprocessing(
        bands=3,
        dtype="uint8",
        mean=(128, 128, 128),
        std=(64, 64, 64),
        scale=1,
        multiple=network.output_stride,
    )
    card = Card(
        model=name,
        options=options,
        stride=network.stride,
        classes=Classes(names, colours, named=False),
        preprocessing=preprocessing,
    )
    return card, NormalisedNetwork(network, preprocessing.mean, preprocessing.std).eval()


def stored_file(model: PathLike, classes: int | GivenClasses | None, options: dict[str, Any]) -> Path:
    """The file of a stored model. Settings that apply only to a named network are refused.

    Args:
        model: A run folder, a checkpoint or an ONNX file.
        classes: The number of classes or their names, if the user gave either.
        options: Any network options that the user gave.
    """
    if is_foreign(model):
        if isinstance(classes, int):
            raise IntarsiaError(f"{model} has its own number of classes. Give --classes their names.")
        return model_file(Path(model), classes, options)
    if classes or options:
        raise IntarsiaError(
            f"{model} carries its own network and classes. Leave out --backbone, --option and --classes."
        )
    return model_file(Path(model))


def _stored_architecture(file: Path) -> tuple[Card, NormalisedNetwork | None]:
    """A stored model's card, and its network with random weights, since an int8 file has no float ones."""
    from intarsia.storage.checkpoint import Checkpoint, blank_network

    if is_checkpoint(file):
        card = Checkpoint.read(file).card
    else:
        card, _ = read_onnx(file)
    return card, None if card.model == OWN_MODULE else blank_network(card).eval()


def _count_macs(network: NormalisedNetwork, bands: int, size: tuple[int, int]) -> int:
    """The multiply-accumulates for one image. This moves the network to the meta device, where nothing is computed."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    network.to("meta")
    image = torch.zeros(1, bands, *size, device="meta")
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network(image)
    return counter.get_total_flops() // 2  # torch counts the multiplication and the addition apart
