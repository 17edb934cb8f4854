"""Which MODELs are other projects' checkpoints, and where their files are."""

import os
from pathlib import Path
from urllib.parse import urlparse

from intarsia.errors import DownloadError, require_choice
from intarsia.storage.card import CARD_KEY
from intarsia.storage.safetensors_header import read_header
from intarsia.utils.files import PathLike

PUBLISHED = "torchvision:"
PUBLISHED_MODELS = ("deeplabv3_mobilenet_v3_large", "deeplabv3_resnet50", "deeplabv3_resnet101")
TORCH_SUFFIXES = {".pth", ".pt", ".ckpt"}
ARCHIVE_BEGINNING = b"PK"
TORCH_BEGINNINGS = (ARCHIVE_BEGINNING, b"\x80\x02")  # the second is of the plain pickles that torch wrote before 1.6
SMP_WEIGHTS = "model.safetensors"  # smp's `save_pretrained` writes a folder with these two files
SMP_CONFIG = "config.json"
ACCEPTED = (
    "MODEL may be a run folder, a checkpoint or an ONNX file of intarsia, torchvision:NAME, or the state dict of "
    "the DeepLabV3+ of bubbliiiing/deeplabv3-plus-pytorch (MobileNetV2 or Xception), of a torchvision DeepLabV3, "
    "or of smp's Unet or DeepLabV3Plus."
)


def is_foreign(model: object) -> bool:
    """Whether a MODEL names weights that another project wrote.

    Args:
        model: What the user gave.
    """
    if not isinstance(model, str | os.PathLike):
        return False
    path = Path(model)
    if path.is_dir():
        return (path / SMP_CONFIG).is_file() and is_foreign(path / SMP_WEIGHTS)
    if not path.is_file():
        return str(path).startswith(PUBLISHED)
    try:
        if path.suffix == ".safetensors":
            return CARD_KEY not in (read_header(path)[0].get("__metadata__") or {})
        with path.open("rb") as file:
            return path.suffix in TORCH_SUFFIXES or file.read(2) in TORCH_BEGINNINGS
    except OSError, ValueError:  # our own readers say what is wrong with it
        return False


def weights_file(model: PathLike) -> Path:
    """The file of a MODEL that `is_foreign`. torchvision's published weights are downloaded the first time.

    Args:
        model: What the user gave.
    """
    path = Path(model)
    if path.is_dir():
        return path / SMP_WEIGHTS
    if path.is_file():
        return path
    return _published_file(str(path).removeprefix(PUBLISHED))


def published_url(name: str) -> str:
    """Where torchvision's weights for a model are downloaded from.

    Args:
        name: One of `PUBLISHED_MODELS`.
    """
    from torchvision.models import get_model_weights

    return get_model_weights(name).DEFAULT.url


def _published_file(name: str) -> Path:
    """The place where torchvision itself keeps these weights, so that the two share one download."""
    require_choice("torchvision model", name, PUBLISHED_MODELS)
    from torch import hub

    url = published_url(name)
    file = Path(hub.get_dir(), "checkpoints", Path(urlparse(url).path).name)
    if not file.exists():
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            hub.download_url_to_file(url, str(file), hash_prefix=file.stem.rpartition("-")[2])
        except (OSError, RuntimeError) as error:
            raise DownloadError(
                f"The weights of {name} could not be downloaded: {error}\n"
                f"Check the connection, and that {file.parent} can be written: TORCH_HOME moves it. "
                f"Or fetch {url} elsewhere, and give that file as MODEL."
            ) from None
    return file
