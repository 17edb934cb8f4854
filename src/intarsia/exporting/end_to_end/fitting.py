"""`inference.preprocess.fitted` in ONNX: how other projects resize the images for their checkpoints."""

from intarsia.exporting.end_to_end.resizing import as_batch, size_of
from intarsia.exporting.end_to_end.running import logits_between_bars
from intarsia.exporting.end_to_end.script import DOUBLE, FLOAT, INT64, Tensor, op, script
from intarsia.imaging.transforms import LARGEST_ENLARGED


@script()
def _pillow_pass(batch: Tensor, size: Tensor, levels: Tensor, mode: str) -> Tensor:
    sizes = op.Reshape(op.Concat(op.Shape(batch, end=2), size, axis=0), [4])
    resized = op.Resize(batch, None, None, sizes, mode=mode, antialias=1, exclude_outside=1, cubic_coeff_a=-0.5)
    if levels > 0:
        resized = op.Clip(op.Floor(resized + 0.5), 0.0, op.Cast(levels, to=FLOAT))
    return resized


@script()
def _resize_as_pillow(image: Tensor, size: Tensor, levels: Tensor, mode: str) -> Tensor:
    """Pillow resizes across and then down, and rounds after each."""
    batch = as_batch(op.Transpose(image, perm=[2, 0, 1]))
    widened = _pillow_pass(batch, op.Concat(op.Shape(image, end=1), size[1:], axis=0), levels, mode=mode)
    return op.Transpose(_pillow_pass(widened, size, levels, mode=mode)[0], perm=[1, 2, 0])


@script()
def with_shorter_side(image: Tensor, side: Tensor) -> Tensor:
    """The height and width that keep an image's shape, and give it this shorter side."""
    return side * size_of(image) / op.ReduceMin(size_of(image))


@script()
def smoothly_resized(image: Tensor, size: Tensor, levels: Tensor) -> Tensor:
    """Pillow's bilinear resizing. An image that would become huge is left for the next step to enlarge."""
    if op.ReduceProd(size, keepdims=0) <= LARGEST_ENLARGED:
        image = _resize_as_pillow(image, size, levels, mode="linear")
    return op.Identity(image)


@script()
def boxed_logits(image: Tensor, box: Tensor, levels: Tensor, bar_value: Tensor) -> Tensor:
    """Fit an image into `box`, and run it between bars. The network has a logit for each pixel."""
    size = op.Cast(size_of(image), to=DOUBLE)
    inside = op.Max(op.Cast(size * op.ReduceMin(op.Cast(box, to=DOUBLE) / size), to=INT64), 1)
    resized = _resize_as_pillow(image, inside, levels, mode="cubic")
    return logits_between_bars(resized, box, bar_value, op.Constant(value_int=1))
