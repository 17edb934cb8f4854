"""Which of smp's encoders a checkpoint holds, and how that one's pretrained weights normalise images."""

import warnings
from pathlib import Path

import torch

from intarsia.errors import FileError
from intarsia.models.imported.smp import import_smp
from intarsia.storage.importers.normalisation import IMAGENET, SIGNED, Normalisation
from intarsia.storage.importers.state_dicts import Tensors, renamed, shapes_of

# timm has over a thousand networks, which would take minutes to try. Some here differ only in their padding.
COMMON_TIMM = (
    *(f"resnet{depth}" for depth in (18, 34, 50, 101)),
    *(f"{prefix}efficientnet_b{size}" for size in range(5) for prefix in ("", "tf_")),
    *(f"{prefix}mobilenetv3_{size}_100" for size in ("small", "large") for prefix in ("", "tf_")),
    *(f"convnext_{size}" for size in ("tiny", "small", "base")),
    "mobilenetv2_100",
    "resnext50_32x4d",
)
# smp itself downloads these with the weights. They go by the beginning of an encoder's name.
NORMALISATIONS = {
    ("xception", "inception", "timm-tf_efficientnet_lite"): SIGNED,
    ("dpn",): Normalisation((124 / 255, 117 / 255, 104 / 255), (0.2348245,)),
}


def find_encoder(tensors: Tensors, file: Path) -> str:
    """The name of the encoder whose tensors have the checkpoint's names and shapes.

    Args:
        tensors: The state dict of an smp model.
        file: The file to name in an error.
    """
    wanted = shapes_of(renamed(tensors, {"encoder.": "", "": None}))
    if all(name.startswith("model.") for name in wanted):
        matches = [f"tu-{name}" for name in COMMON_TIMM if _has_shapes(f"tu-{name}", wanted)]
    else:  # no two of smp's own are alike, so the first will do
        widths = {shape[0] for shape in wanted.values() if shape}
        known = import_smp().encoders.encoders
        likely_first = sorted(known, key=lambda name: not widths.issuperset(_deep_widths(known[name])))
        matches = next(([name] for name in likely_first if _has_shapes(name, wanted)), [])

    if len(matches) > 1:
        cause = f"fits the encoders {' and '.join(matches)}, which give different masks."
        raise FileError(file, f"{cause} State which it is, as in --option backbone={matches[0]}.")
    if not matches:
        cause = "is an smp model whose encoder is not known from its weights."
        raise FileError(file, f"{cause} State smp's encoder_name, as in --option backbone=tu-regnety_016.")
    return matches[0]


def _deep_widths(description: dict) -> list[int]:
    return description["params"]["out_channels"][2:]


def _has_shapes(encoder: str, wanted: dict[str, tuple[int, ...]]) -> bool:
    """Whether an encoder's tensors are the wanted ones, for any number of bands."""
    # The Mix transformers read values while they are built, and the meta device holds none.
    device = "cpu" if encoder.startswith("mit_") else "meta"
    if device == "cpu" and "patch_embed1.proj.weight" not in wanted:
        return False
    with torch.device(device), torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
        shapes = shapes_of(import_smp().encoders.get_encoder(encoder).state_dict())
    return shapes.keys() == wanted.keys() and all(_fits(shapes[name], wanted[name]) for name in wanted)


def _fits(own: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    is_stem = len(own) == 4 and own[1] == 3
    return own == wanted or (is_stem and own[:1] + own[2:] == wanted[:1] + wanted[2:])


def normalisation_of(encoder: str) -> Normalisation:
    """What smp's `get_preprocessing_fn` gives for an encoder.

    Args:
        encoder: smp's name for it.
    """
    if encoder.startswith("tu-"):
        import timm

        name = encoder.removeprefix("tu-")
        settings = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
        return Normalisation(tuple(settings.mean), tuple(settings.std)) if settings else IMAGENET
    return next((value for beginnings, value in NORMALISATIONS.items() if encoder.startswith(beginnings)), IMAGENET)
