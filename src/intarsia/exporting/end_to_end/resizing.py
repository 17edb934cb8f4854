"""`imaging.transforms.resize` and `inference.preprocess` in ONNX. An image is (height, width, bands) floats.

`levels` is the largest value of the image's integer type, or 0 if it holds floats. OpenCV rounds after each step, and
so does this, because an int8 network turns a difference of one grey level into other masks.
"""

from intarsia.exporting.end_to_end.script import DOUBLE, FLOAT, INT64, Tensor, op, script
from intarsia.imaging.transforms import LARGEST_ENLARGED

WEIGHT_STEPS = 2048.0  # OpenCV's weights for 8-bit images have 11 bits


@script()
def size_of(image: Tensor) -> Tensor:
    """The height and width."""
    return op.Shape(image, end=2)


@script()
def scaled_size(size: Tensor, scale: Tensor) -> Tensor:
    """A height and width at another scale, each at least 1."""
    return op.Max(op.Cast(op.Round(op.Cast(size, to=DOUBLE) * scale), to=INT64), 1)


@script()
def input_size(size: Tensor, scale: Tensor, smallest_side: Tensor, multiple: Tensor) -> Tensor:
    """The height and width at which the network sees an image."""
    return (op.Max(scaled_size(size, scale), smallest_side) + multiple - 1) / multiple * multiple


@script()
def neighbours(pixels: Tensor, length: Tensor, old_length: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For some pixels of a resized axis: the old pixels before and after each, and the weight of the latter."""
    step = op.Cast(old_length, to=DOUBLE) / op.Cast(length, to=DOUBLE)
    position = op.Cast((op.Cast(pixels, to=DOUBLE) + 0.5) * step - 0.5, to=FLOAT)
    before = op.Cast(op.Floor(position), to=INT64)
    last = old_length - 1
    return op.Clip(before, 0, last), op.Clip(before + 1, 0, last), position - op.Floor(position)


@script()
def _blend_columns(image: Tensor, width: Tensor) -> Tensor:
    left, right, fraction = neighbours(op.Range(0, width, 1), width, op.Shape(image)[1])
    # A weight for each band is several times faster than one that is broadcast along so short an axis.
    weight = op.Expand(op.Unsqueeze(op.Round(fraction * WEIGHT_STEPS), [1]), op.Shape(image, start=2))
    blended = op.Gather(image, left, axis=1) * (WEIGHT_STEPS - weight) + op.Gather(image, right, axis=1) * weight
    return op.Floor(blended / 16.0)


@script()
def _bilinear_8_bit(image: Tensor, size: Tensor) -> Tensor:
    """Bilinear resizing in OpenCV's fixed-point arithmetic, whose shifts are the divisions here."""
    widened = _blend_columns(image, size[1])
    above, below, fraction = neighbours(op.Range(0, size[0], 1), size[0], op.Shape(image)[0])
    weight = op.Unsqueeze(op.Round(fraction * WEIGHT_STEPS), [1, 2])
    from_above = op.Floor(op.Gather(widened, above) * ((WEIGHT_STEPS - weight) / 65536.0))
    from_below = op.Floor(op.Gather(widened, below) * (weight / 65536.0))
    return op.Floor((from_above + from_below + 2.0) / 4.0)


@script()
def as_batch(planes: Tensor) -> Tensor:
    """(planes, height, width) to a batch of one.

    With Unsqueeze, ONNX Runtime would move a transposition past it into the next Resize, and then refuse the graph.
    """
    return op.Reshape(planes, op.Reshape(op.Concat([1], op.Shape(planes), axis=0), [4]))


@script()
def resize_planes(planes: Tensor, size: Tensor, mode: str) -> Tensor:
    """Resize (planes, height, width) floats. The mode is "linear" or "cubic"."""
    sizes = op.Reshape(size, [2])  # ONNX Runtime refuses the graph wherever it has lost track of this length
    return op.Squeeze(op.Resize(as_batch(planes), None, None, sizes, axes=[2, 3], mode=mode), [0])


@script()
def interpolate(image: Tensor, size: Tensor, levels: Tensor, mode: str) -> Tensor:
    """Resize an image in floats, and round the result as its type would."""
    resized = op.Transpose(resize_planes(op.Transpose(image, perm=[2, 0, 1]), size, mode=mode), perm=[1, 2, 0])
    if levels > 0:
        resized = op.Clip(op.Round(resized), 0.0, op.Cast(levels, to=FLOAT))
    return resized


@script()
def resize_once(image: Tensor, size: Tensor, levels: Tensor) -> Tensor:
    """OpenCV's bilinear resizing."""
    if op.ReduceMax(op.Abs(size_of(image) - size), keepdims=0) == 0:
        result = op.Identity(image)
    elif levels == 255:
        result = _bilinear_8_bit(image, size)
    else:
        result = interpolate(image, size, levels, mode="linear")
    return result


@script()
def resize(image: Tensor, size: Tensor, levels: Tensor) -> Tensor:
    """Halve an image while it is twice too large, so that it does not alias, and then resize it bilinearly."""
    is_large = op.ReduceMin(size_of(image) / size, keepdims=0) >= 2
    while is_large:
        image = resize_once(image, size_of(image) / 2, levels)
        is_large = op.ReduceMin(size_of(image) / size, keepdims=0) >= 2
    return resize_once(image, size, levels)


@script()
def rescale(image: Tensor, scale: Tensor, levels: Tensor) -> Tensor:
    """Change an image's magnification. One that would become huge is left for the next step to enlarge."""
    size = scaled_size(size_of(image), scale)
    if scale <= 1.0:
        result = resize(image, size, levels)
    elif op.ReduceProd(size, keepdims=0) > LARGEST_ENLARGED:
        result = op.Identity(image)
    else:
        result = interpolate(image, size, levels, mode="cubic")
    return result
