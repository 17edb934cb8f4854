"""The networks, by name. They know nothing of files or training."""

import inspect
from typing import Any

from pydantic import TypeAdapter, ValidationError

from intarsia.errors import IntarsiaError, require_choice
from intarsia.models.base import Network
from intarsia.models.cgpanet import CGPANet
from intarsia.models.deeplabv3 import DeepLabV3
from intarsia.models.deeplabv3plus import DeepLabV3Plus
from intarsia.models.deeplabv3plus_edge import EdgeDeepLabV3Plus
from intarsia.models.dinov2 import Dinov2
from intarsia.models.imported.bubbliiiing import BubbliiiingDeepLab
from intarsia.models.imported.smp import SmpDeepLabV3Plus, SmpUnet
from intarsia.models.imported.torchvision_deeplab import TorchvisionDeepLab
from intarsia.models.segnet import ResidualSegNet, SegNet
from intarsia.models.unet import UNet

NETWORKS: dict[str, type[Network]] = {
    "deeplabv3": DeepLabV3,
    "deeplabv3plus": DeepLabV3Plus,
    "deeplabv3plus-edge": EdgeDeepLabV3Plus,
    "unet": UNet,
    "segnet": SegNet,
    "segnet-residual": ResidualSegNet,
    "cgpanet": CGPANet,
    "dinov2": Dinov2,
    "bubbliiiing-deeplabv3plus": BubbliiiingDeepLab,
    "torchvision-deeplabv3": TorchvisionDeepLab,
    "smp-unet": SmpUnet,
    "smp-deeplabv3plus": SmpDeepLabV3Plus,
}


def create_model(name: str, classes: int, *, channels: int = 3, pretrained: bool = False, **options: Any) -> Network:
    """Build a network by name.

    Args:
        name: A key of `NETWORKS`, such as `deeplabv3plus`.
        classes: The number of classes.
        channels: The number of channels in the input images.
        pretrained: Download pretrained weights for the backbone, if the network has any.
        **options: The network's own options, which its class documents.

    Returns:
        A plain `nn.Module` from (N, channels, H, W) images to (N, classes, H, W) logits, for any H and W.
    """
    options = resolve_options(name, options)
    if classes < 1 or channels < 1:
        raise IntarsiaError(f"A network needs at least one class and one channel, not {classes} and {channels}.")
    return NETWORKS[name](classes, channels, pretrained, **options)


def resolve_options(name: str, given: dict[str, Any]) -> dict[str, Any]:
    """Check a network's options, and fill in the defaults of the rest.

    The options are the keyword-only parameters of the network's constructor, and their annotations say what is valid.

    Args:
        name: A key of `NETWORKS`.
        given: The options that the user set.
    """
    require_choice("model", name, NETWORKS)
    signature = inspect.signature(NETWORKS[name])
    known = {
        key: parameter for key, parameter in signature.parameters.items() if parameter.kind is parameter.KEYWORD_ONLY
    }
    options = {key: parameter.default for key, parameter in known.items()}
    for key, value in given.items():
        require_choice(f"{name} option", key, known)
        try:
            options[key] = TypeAdapter(known[key].annotation).validate_python(value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"]
            raise IntarsiaError(f"The {name} option {key} cannot be {value!r}. {reason}.") from None
    return options
