"""Finding out what a user's module takes and gives, by running a copy of it on a few small images."""

import copy
import uuid
from dataclasses import replace

import torch
from torch import Tensor, nn

from intarsia.errors import IntarsiaError
from intarsia.models.own_module import ModuleLayout, OwnModule, logits_among

MULTIPLES = (1, 2, 4, 8, 16, 32, 64, 128, 14, 28, 56)  # the last suit transformers with patches of 14 pixels
SMALLEST_SIDE = 64
LARGEST_STRIDE = 32
KEEPING_VALUES = ("Upsample", "Slice", "View", "Unsqueeze", "Permute", "Clone", "ToCopy")  # as autograd names them
LONGEST_CAUSE = 300  # characters of the module's own message


def unwrapped(module: nn.Module) -> nn.Module:
    """The module inside the wrappers of `torch.compile` and of data parallelism.

    Args:
        module: A user's module.
    """
    module = getattr(module, "_orig_mod", module)
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    return module


def own_copy(module: nn.Module) -> nn.Module:
    """A copy in float32 on the CPU, so that nothing that is done to it can disturb the user's.

    Args:
        module: A user's module.
    """
    try:
        return copy.deepcopy(unwrapped(module)).to("cpu", torch.float32).eval()
    except (RuntimeError, TypeError) as error:
        raise IntarsiaError(f"The module must allow `copy.deepcopy`, which says: {_cause(error)}") from error


def as_network(module: nn.Module, channels: int, size: tuple[int, int] | None = None) -> OwnModule:
    """A copy of a module, as a network.

    Args:
        module: A user's module.
        channels: The number of channels in the images.
        size: A height and a width to try, if it turns out not to take images of any size.
    """
    module = own_copy(module)
    with torch.no_grad(), torch.random.fork_rng([]):
        layout = _find_layout(module, channels, size)
        images = torch.randn(2, channels, *(layout.size or odd_multiples(layout.multiple)))
        layout = replace(
            layout,
            needs_contiguous=not _takes_channels_last(module, images),
            classifier=_find_classifier(module, images, layout.outputs),
            parameters=sum(parameter.numel() for parameter in module.parameters()),
        )
    return OwnModule(module, layout, channels)


def require_logits(network: OwnModule) -> None:
    """Refuse a module that gives probabilities. A loss would hardly learn from them, and none is below zero.

    Args:
        network: What `as_network` gave.
    """
    layout = network.layout
    shape = layout.size or odd_multiples(layout.multiple)
    with torch.inference_mode(False), torch.enable_grad():  # only autograd can tell which operation came last
        images = torch.zeros(1, network.channels, *shape, requires_grad=True)
        last_step = logits_among(copy.deepcopy(network.module)(images.clone()))[0].grad_fn
    while last_step and last_step.name().startswith(KEEPING_VALUES):
        last_step, _ = last_step.next_functions[0]
    for function in ("Sigmoid", "Softmax"):
        if last_step and last_step.name().startswith(function):
            raise IntarsiaError(f"{layout.name} ends in a {function.lower()}. Leave that out, so that it gives logits.")


def odd_multiples(multiple: int) -> tuple[int, int]:
    """A small height and width that are multiples of a number, but not of twice that.

    Args:
        multiple: The number.
    """
    count = -(-SMALLEST_SIDE // multiple) | 1
    return count * multiple, (count + 2) * multiple


def _find_layout(module: nn.Module, channels: int, size: tuple[int, int] | None) -> ModuleLayout:
    """Try ever coarser grids of sizes, until the logits cover the image exactly."""
    name = type(module).__name__
    attempts = [(multiple, odd_multiples(multiple)) for multiple in MULTIPLES]
    causes = {}
    for multiple, shape in [*attempts, (0, size)] if size else attempts:
        try:
            output = module(torch.zeros(1, channels, *shape))
        except Exception as error:  # the user's code may raise anything at a size that it does not take
            causes[multiple] = f"it raises {type(error).__name__}: {_cause(error)}"
            continue
        _, outputs, rows, columns = logits_among(output)[0].shape
        stride = max(1, shape[0] // rows)
        if shape == (stride * rows, stride * columns) and stride <= LARGEST_STRIDE and multiple % stride == 0:
            only_size = None if multiple else shape
            return ModuleLayout(name, uuid.uuid4().hex, outputs, stride, multiple or stride, only_size)
        causes[multiple] = f"it gives {columns}×{rows} logits, which is no whole fraction of that size."

    height, width = size or odd_multiples(32)
    raise IntarsiaError(
        f"{name} cannot segment this data. On a {width}×{height} image with {channels} band(s), "
        f"{causes[0 if size else 32]}\nIf it takes only one size, give that to `train` as `crop`."
    )


def _takes_channels_last(module: nn.Module, images: Tensor) -> bool:
    """That layout is the faster one, but `view` may refuse it."""
    try:
        moved = copy.deepcopy(module).to(memory_format=torch.channels_last)
        moved(images.contiguous(memory_format=torch.channels_last))
    except RuntimeError:
        return False
    return True


def _find_classifier(module: nn.Module, images: Tensor, outputs: int) -> str | None:
    """The layer whose bias moves each logit by just as much, so that calibration can be stored in it."""
    before = logits_among(module(images))[0]
    shift = torch.linspace(1, 2, outputs)
    for name, layer in reversed(list(module.named_modules())):
        bias = getattr(layer, "bias", None)
        if outputs > 1 and isinstance(bias, nn.Parameter) and bias.requires_grad and bias.shape == shift.shape:
            original = bias.clone()
            bias.add_(shift)
            after = logits_among(module(images))[0]
            bias.copy_(original)
            if torch.allclose(after - before, shift.view(1, -1, 1, 1), atol=1e-3):
                return name
    return None


def _cause(error: Exception) -> str:
    first_line, _, _ = str(error).strip().partition("\n")
    return first_line[:LONGEST_CAUSE]
