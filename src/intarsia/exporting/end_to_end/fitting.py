"""`inference.preprocess.fitted` in ONNX: how other projects resize the 8-bit images for their checkpoints."""

from intarsia.exporting.end_to_end.resizing import size_of
from intarsia.exporting.end_to_end.running import logits_between_bars
from intarsia.exporting.end_to_end.script import DOUBLE, FLOAT, INT32, INT64, Tensor, op, script
from intarsia.imaging.transforms import LARGEST_ENLARGED

WEIGHT_STEPS = 1 << 22  # Pillow's weights for 8-bit images have 22 bits
HALF = WEIGHT_STEPS // 2
LINEAR = 1.0  # a filter is known by how far it reaches
CUBIC = 2.0


@script()
def _filter(distance: Tensor, reach: Tensor) -> Tensor:
    """The weight of a pixel at this distance."""
    near = (1.5 * distance - 2.5) * distance * distance + 1.0
    far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * -0.5
    weight = op.Where(reach == LINEAR, 1.0 - distance, op.Where(distance < 1.0, near, far))
    return op.Where(distance < reach, weight, 0.0)


@script()
def _resize_rows(image: Tensor, height: Tensor, reach: Tensor) -> Tensor:
    """One pass of Pillow's resizing, in its own fixed-point arithmetic. It widens its filter as an image shrinks."""
    old_height = op.Shape(image)[0]
    step = op.Cast(old_height, to=DOUBLE) / op.Cast(height, to=DOUBLE)
    widening = op.Max(step, 1.0)
    centres = op.Unsqueeze((op.Cast(op.Range(0, height, 1), to=DOUBLE) + 0.5) * step, [1])
    taps = op.Cast(op.Ceil(op.Cast(reach * widening, to=FLOAT)), to=INT64) * 2 + 1
    rows = op.Max(op.Cast(centres - reach * widening + 0.5, to=INT64), 0) + op.Range(0, taps, 1)

    weights = _filter(op.Abs(op.Cast(rows, to=DOUBLE) - centres + 0.5) / widening, reach)
    weights = op.Where(rows < old_height, weights, 0.0)
    weights = weights / op.ReduceSum(weights, [1])
    whole_weights = op.Cast(weights * WEIGHT_STEPS + op.Sign(weights) * 0.5, to=INT32)

    total = op.Cast(op.ConstantOfShape([1, 1, 1]), to=INT32)
    for tap in range(taps):
        pixels = op.Cast(op.Gather(image, op.Min(op.Gather(rows, tap, axis=1), old_height - 1)), to=INT32)
        total = total + pixels * op.Unsqueeze(op.Gather(whole_weights, tap, axis=1), [1, 2])
    return op.Clip(op.Cast((total + HALF) / WEIGHT_STEPS, to=FLOAT), 0.0, 255.0)


@script()
def _resize_as_pillow(image: Tensor, size: Tensor, reach: Tensor) -> Tensor:
    """Pillow resizes across, and then down."""
    across = _resize_rows(op.Transpose(image, perm=[1, 0, 2]), size[1], op.Cast(reach, to=DOUBLE))
    return _resize_rows(op.Transpose(across, perm=[1, 0, 2]), size[0], op.Cast(reach, to=DOUBLE))


@script()
def with_shorter_side(image: Tensor, side: Tensor) -> Tensor:
    """The height and width that keep an image's shape, and give it this shorter side."""
    return side * size_of(image) / op.ReduceMin(size_of(image))


@script()
def smoothly_resized(image: Tensor, size: Tensor) -> Tensor:
    """Pillow's bilinear resizing. An image that would become huge is left for the next step to enlarge."""
    if op.ReduceProd(size, keepdims=0) <= LARGEST_ENLARGED:
        image = _resize_as_pillow(image, size, op.Constant(value_float=LINEAR))
    return op.Identity(image)


@script()
def boxed_logits(image: Tensor, box: Tensor, bar_value: Tensor) -> Tensor:
    """Fit an image into `box`, and run it between bars. The network has a logit for each pixel."""
    size = op.Cast(size_of(image), to=DOUBLE)
    inside = op.Max(op.Cast(size * op.ReduceMin(op.Cast(box, to=DOUBLE) / size), to=INT64), 1)
    resized = _resize_as_pillow(image, inside, op.Constant(value_float=CUBIC))
    return logits_between_bars(resized, box, bar_value, op.Constant(value_int=1))
