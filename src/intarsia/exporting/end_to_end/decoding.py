"""`inference.decode` in ONNX: from (classes, rows, columns) logits to a mask."""

from intarsia.classes import VOID
from intarsia.exporting.end_to_end.resizing import neighbours, resize_planes
from intarsia.exporting.end_to_end.script import UINT8, Tensor, op, script

BAND_ROWS = 16  # the logits are upsampled a band at a time, so that they are never held at full size
NO_THRESHOLD = -1.0


@script()
def _apply_thresholds(probabilities: Tensor, thresholds: Tensor) -> Tensor:
    if_thresholded = op.Where(probabilities >= thresholds, probabilities + 2.0, -1.0)  # above any probability, or below
    ranks = op.Where(thresholds == NO_THRESHOLD, probabilities, if_thresholded)
    is_void = op.ReduceMax(ranks, [-1], keepdims=0) < 0.0
    return op.Where(is_void, op.Constant(value_int=VOID), op.ArgMax(ranks, axis=-1, keepdims=0))


@script()
def decode(logits: Tensor, size: Tensor, thresholds: Tensor, softmax_first: Tensor) -> Tensor:
    """Upsample logits to `size`, and choose each pixel's class. A class may have `NO_THRESHOLD`."""
    if softmax_first:
        logits = op.Softmax(logits, axis=0)
    height = size[0]
    bands = op.SequenceEmpty(dtype=UINT8)
    for band in range((height + BAND_ROWS - 1) / BAND_ROWS):
        rows = op.Range(band * BAND_ROWS, op.Min((band + 1) * BAND_ROWS, height), 1)
        above, below, fraction = neighbours(rows, height, op.Shape(logits)[1])
        upper = op.Gather(logits, above, axis=1)
        blended = upper + (op.Gather(logits, below, axis=1) - upper) * op.Unsqueeze(fraction, [1])
        band_size = op.Concat(op.Shape(rows), size[1:], axis=0)
        upsampled = op.Transpose(resize_planes(blended, band_size, mode="linear"), perm=[1, 2, 0])
        if op.ReduceMax(thresholds, keepdims=0) == NO_THRESHOLD:
            chosen = op.ArgMax(upsampled, axis=-1, keepdims=0)
        elif softmax_first:
            chosen = _apply_thresholds(upsampled, thresholds)
        else:
            chosen = _apply_thresholds(op.Softmax(upsampled, axis=-1), thresholds)
        bands = op.SequenceInsert(bands, op.Cast(chosen, to=UINT8))
    return op.ConcatFromSequence(bands, axis=0)
