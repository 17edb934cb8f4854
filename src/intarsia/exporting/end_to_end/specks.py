"""`inference.specks` in ONNX. It works on runs, which are a row's stretches of one class, as they are few.

A region is known by the number of its first run.
"""

from intarsia.classes import VOID
from intarsia.exporting.end_to_end.script import FLOAT, INT64, UINT8, Tensor, op, script
from intarsia.inference.specks import MOST_ROUNDS


@script()
def _zeros(count: Tensor) -> Tensor:
    return op.Expand(op.Constant(value_int=0), op.Unsqueeze(count, [0]))


@script()
def _differ(first: Tensor, second: Tensor) -> Tensor:
    return op.ReduceMax(op.Abs(first - second), keepdims=0) > 0


@script()
def _lowest_linked(count: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """For each run, the lowest one that a chain of links joins it to. Link `i` joins `first[i]` and `second[i]`."""
    roots = op.Range(0, count, 1)
    is_open = _differ(first, second)
    while is_open:
        roots = op.ScatterElements(roots, op.Max(first, second), op.Min(first, second), reduction="min")
        has_shortcuts = op.Identity(is_open)
        while has_shortcuts:
            roots = op.Gather(roots, roots)
            has_shortcuts = _differ(roots, op.Gather(roots, roots))
        first = op.Gather(roots, first)
        second = op.Gather(roots, second)
        is_open = _differ(first, second)
    return roots


@script()
def _regions(runs: Tensor, starts: Tensor, classes: Tensor, width: Tensor) -> Tensor:
    """The region of each run. Where runs of two rows touch, if only by a corner, one's start touches the other."""
    signs = op.Constant(value_ints=[-1, -1, 1, 1])
    shifts = op.Unsqueeze(signs * width + op.Constant(value_ints=[-1, 0, -1, 0]), [1])
    own = op.Range(0, op.Size(starts), 1)
    others = op.Gather(runs, starts + shifts)
    links = op.Where(op.Gather(classes, others) == classes, others, own)
    return _lowest_linked(op.Size(starts), op.Reshape(op.Expand(own, op.Shape(links)), [-1]), op.Reshape(links, [-1]))


@script()
def _contacts(runs: Tensor, regions: Tensor, is_speck: Tensor, width: Tensor) -> Tensor:
    """Three rows, with a column for each neighbour of a speck's pixel: the two regions, and 1 if they share a side."""
    down = op.Constant(value_ints=[-1, -1, -1, 0, 0, 1, 1, 1])
    across = op.Constant(value_ints=[-1, 0, 1, -1, 1, -1, 0, 1])
    inside = op.NonZero(op.Gather(is_speck, runs))
    beside = op.Gather(regions, op.Gather(runs, inside + op.Unsqueeze(down * width + across, [1])))
    specks = op.Expand(op.Gather(regions, op.Gather(runs, inside)), op.Shape(beside))
    sides = op.Expand(op.Unsqueeze(1 - op.Abs(down * across), [1]), op.Shape(beside))
    return op.Reshape(op.Concat(specks, beside, sides, axis=0), [3, -1])


@script()
def _classes_around(
    classes: Tensor, is_waiting: Tensor, contacts: Tensor, class_count: Tensor, otherwise: Tensor
) -> Tensor:
    """Give each speck the class that it shares most sides with. One among other specks waits until they have theirs."""
    specks = contacts[0]
    beside = contacts[1]
    sides = contacts[2]
    for _ in range(MOST_ROUNDS):
        neighbour = op.Gather(classes, beside)
        is_vote = op.Gather(is_waiting, specks) & op.Not(op.Gather(is_waiting, beside)) & (neighbour < VOID)
        choices = specks * class_count + op.Min(neighbour, class_count - 1)
        counted = op.Cast(is_vote, to=INT64)
        # A class has one vote for touching at all, if only by a corner, and one more for each side.
        votes = op.ScatterElements(_zeros(op.Size(classes) * class_count), choices, counted, reduction="max")
        votes = op.ScatterElements(votes, choices, counted * sides, reduction="add")
        votes = op.Reshape(votes, op.Concat([-1], op.Unsqueeze(class_count, [0]), axis=0))
        has_votes = op.ReduceMax(votes, [1], keepdims=0) > 0
        classes = op.Where(has_votes, op.ArgMax(votes, axis=1, keepdims=0), classes)
        is_waiting = is_waiting & op.Not(has_votes)
        is_settled = op.ReduceMax(votes, keepdims=0) == 0
        if is_settled:
            break
    return op.Where(is_waiting, otherwise, classes)


@script()
def without_specks(mask: Tensor, min_areas: Tensor, class_count: Tensor, otherwise: Tensor) -> Tensor:
    """Remove the regions below `min_areas`, which has a number for each value up to void, and 0 for that."""
    # A frame of void ends each run within its row, and gives every pixel of the mask all its neighbours.
    framed = op.Pad(mask, [1, 1, 1, 1], op.Cast(op.Constant(value_int=VOID), to=UINT8))
    width = op.Shape(framed)[1]
    pixels = op.Cast(op.Reshape(framed, [-1]), to=INT64)
    is_start = op.Pad(op.Not(pixels[1:] == pixels[:-1]), [1, 0])
    runs = op.CumSum(op.Cast(is_start, to=INT64), 0)  # run 0 is the frame's top
    starts = op.Concat([0], op.NonZero(is_start)[0], axis=0)
    lengths = op.Concat(starts[1:], op.Shape(pixels), axis=0) - starts
    classes = op.Gather(pixels, starts)

    regions = _regions(runs, starts, classes, width)
    areas = op.ScatterElements(_zeros(op.Size(starts)), regions, lengths, reduction="add")
    is_speck = op.Cast(op.Gather(areas, regions), to=FLOAT) < op.Gather(min_areas, classes)
    if op.ReduceMax(op.Cast(is_speck, to=INT64), keepdims=0) > 0:
        classes = _classes_around(classes, is_speck, _contacts(runs, regions, is_speck, width), class_count, otherwise)

    cleaned = op.Gather(op.Cast(op.Gather(classes, regions), to=UINT8), runs)
    return op.Reshape(cleaned, op.Shape(framed))[1:-1, 1:-1]
