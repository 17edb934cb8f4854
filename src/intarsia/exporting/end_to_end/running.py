"""`inference.forward` and `inference.tiling` in ONNX: from an image to its (classes, rows, columns) logits."""

from intarsia.exporting.end_to_end.resizing import as_batch, interpolate, resize, resize_planes, scaled_size, size_of
from intarsia.exporting.end_to_end.script import DOUBLE, FLOAT, INT64, Tensor, op, script
from intarsia.inference.tiling import WIDEST_OVERLAP


@script()
def network(image: Tensor) -> Tensor:
    """Holds the place of the model's own network, which replaces it in the file."""
    return op.Identity(image)


@script()
def _logits(image: Tensor, stride: Tensor) -> Tensor:
    """Run the network. One whose convolutions have no padding gives too few logits, which are stretched."""
    logits = network(as_batch(op.Transpose(image, perm=[2, 0, 1])))
    return resize_planes(logits[0], size_of(image) / stride, mode="linear")


@script()
def _spans(length: Tensor, tile: Tensor, multiple: Tensor, stride: Tensor) -> tuple[Tensor, Tensor]:
    """The first pixel of each tile along an axis, and the (tiles, logits in a tile) weights that blend them."""
    overlap = op.Min(tile / 4, WIDEST_OVERLAP)
    longest_step = op.Max(multiple, (tile - overlap) / multiple * multiple)
    steps = (length - tile + longest_step - 1) / longest_step
    step = op.Cast((length - tile) / multiple, to=DOUBLE) / op.Cast(op.Max(steps, 1), to=DOUBLE)
    starts = op.Cast(op.Round(op.Cast(op.Range(0, steps + 1, 1), to=DOUBLE) * step), to=INT64) * multiple

    offsets = op.Range(0, tile / stride, 1)
    distance_to_edge = op.Cast(op.Min(offsets, tile / stride - 1 - offsets), to=FLOAT) + 0.5
    ramp_length = op.Max(op.Cast(overlap, to=FLOAT) / op.Cast(stride, to=FLOAT), 1.0)
    places = op.Unsqueeze(starts / stride, [1]) + offsets
    ramps = op.Expand(op.Min(distance_to_edge, ramp_length) ** 2.0, op.Shape(places))
    zeros = op.ConstantOfShape(op.Unsqueeze(length / stride, [0]))
    total = op.ScatterElements(zeros, op.Reshape(places, [-1]), op.Reshape(ramps, [-1]), reduction="add")
    return starts, ramps / op.Gather(total, places)


@script()
def _add_at(total: Tensor, part: Tensor, start: Tensor, axis: Tensor) -> Tensor:
    """Add `part` to `total` from `start` on, along an axis. It reaches at least as far, so `total` grows."""
    length = op.Gather(op.Shape(total), axis)
    growth = start + op.Gather(op.Shape(part), axis) - length
    grown = op.Pad(total, op.Concat([0], growth, axis=0), None, axis)
    return grown + op.Pad(part, op.Concat(op.Unsqueeze(start, [0]), [0], axis=0), None, axis)


@script()
def tiled_logits(
    image: Tensor, size: Tensor, levels: Tensor, tile: Tensor, largest_whole: Tensor, multiple: Tensor, stride: Tensor
) -> Tensor:
    """Resize an image to `size`, and run it in blended tiles. An image that is small enough is one tile."""
    area = op.ReduceProd(size, keepdims=0)
    is_tiled = area > largest_whole
    tile_size = op.Where(is_tiled, op.Min(size, tile), size)
    if is_tiled & (area >= op.ReduceProd(size_of(image), keepdims=0)):
        resized = interpolate(image, size, levels, mode="linear")  # as the predictor warps each tile out of the image
    else:
        resized = resize(image, size, levels)

    tops, row_weights = _spans(size[0], tile_size[0], multiple, stride)
    lefts, column_weights = _spans(size[1], tile_size[1], multiple, stride)
    logits = op.ConstantOfShape([1, 1, 1])
    for row in range(op.Size(tops)):
        strip = op.ConstantOfShape([1, 1, 1])
        for column in range(op.Size(lefts)):
            corner = op.Concat(op.Unsqueeze(tops[row], [0]), op.Unsqueeze(lefts[column], [0]), axis=0)
            weights = op.Unsqueeze(row_weights[row], [1]) * column_weights[column]
            weighted = _logits(op.Slice(resized, corner, corner + tile_size), stride) * weights
            strip = _add_at(strip, weighted, lefts[column] / stride, op.Constant(value_ints=[2]))
        logits = _add_at(logits, strip, tops[row] / stride, op.Constant(value_ints=[1]))
    return logits


@script()
def logits_between_bars(image: Tensor, size: Tensor, bar_value: Tensor, stride: Tensor) -> Tensor:
    """Centre an image between bars on a canvas of `size`, and keep the logits that lie between them."""
    # These three count logits, not pixels.
    inside = size_of(image) / stride
    before = (size / stride - inside) / 2
    after = size / stride - inside - before
    canvas = op.Pad(image, op.Concat(before, [0], after, [0], axis=0) * stride, op.Cast(bar_value, to=FLOAT))
    return op.Slice(_logits(canvas, stride), before, before + inside, [1, 2])


@script()
def letterboxed_logits(
    image: Tensor, size: Tensor, levels: Tensor, box: Tensor, bar_value: Tensor, stride: Tensor
) -> Tensor:
    """Fit an image into `box`, with its edges on multiples of the stride, and run it on a canvas of `size`."""
    factor = op.ReduceMin(op.Cast(box, to=DOUBLE) / op.Cast(size_of(image), to=DOUBLE), keepdims=0)
    inside = scaled_size(size_of(image), factor / op.Cast(stride, to=DOUBLE)) * stride
    return logits_between_bars(resize(image, inside, levels), size, bar_value, stride)
