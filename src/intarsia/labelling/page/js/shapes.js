// Which pixels a stroke, a polygon or a fill covers. Each calls `cover(row, left, right)` for its spans, without
// the right end. A pixel belongs to a shape if its centre does, so no edge is ever a blend of two classes.

const LEAST_RADIUS = Math.SQRT1_2; // always reaches the centre of the pixel under the pointer

/** A line with round ends. */
export function line({ width, height }, from, to, brushRadius, cover) {
  const radius = Math.max(LEAST_RADIUS, brushRadius);
  const dx = to.x - from.x;
  const dy = to.y - from.y;
  const squaredLength = dx * dx + dy * dy || 1;
  const isInside = (column, row) => {
    const x = column + 0.5 - from.x;
    const y = row + 0.5 - from.y;
    const along = Math.min(1, Math.max(0, (x * dx + y * dy) / squaredLength));
    return (x - along * dx) ** 2 + (y - along * dy) ** 2 <= radius * radius;
  };

  const [top, bottom] = reach([from.y, to.y], radius, height);
  const [leftmost, rightmost] = reach([from.x, to.x], radius, width);
  for (let row = top; row < bottom; row++) {
    let left = leftmost;
    while (left < rightmost && !isInside(left, row)) left++;
    let right = left;
    while (right < rightmost && isInside(right, row)) right++;
    if (right > left) cover(row, left, right);
  }
}

/** The inside of a polygon, by the even-odd rule. */
export function polygon({ width, height }, corners, cover) {
  const [top, bottom] = reach(
    corners.map((corner) => corner.y),
    0,
    height,
  );
  for (let row = top; row < bottom; row++) {
    const y = row + 0.5;
    const crossings = [];
    corners.forEach((from, position) => {
      const to = corners[(position + 1) % corners.length];
      if (from.y <= y !== to.y <= y) crossings.push(from.x + ((y - from.y) * (to.x - from.x)) / (to.y - from.y));
    });
    crossings.sort((first, second) => first - second);
    for (let pair = 0; pair < crossings.length; pair += 2) {
      const left = Math.max(0, Math.round(crossings[pair]));
      const right = Math.min(width, Math.round(crossings[pair + 1]));
      if (right > left) cover(row, left, right);
    }
  }
}

/** The connected pixels that have the same value in a mask as the one at the index `seed`. */
export function region({ width, height }, mask, seed, cover) {
  const value = mask[seed];
  const seen = new Uint8Array(mask.length);
  const isNew = (index) => mask[index] === value && !seen[index];
  const waiting = [seed];
  while (waiting.length) {
    const index = waiting.pop();
    if (!isNew(index)) continue;
    const row = Math.floor(index / width);
    const rowStart = row * width;
    let start = index;
    while (start > rowStart && isNew(start - 1)) start--;
    let end = index + 1;
    while (end < rowStart + width && isNew(end)) end++;
    seen.fill(1, start, end);
    cover(row, start - rowStart, end - rowStart);

    for (const offset of [-width, width]) {
      if (start + offset < 0 || start + offset >= width * height) continue;
      for (let beside = start + offset; beside < end + offset; beside++) {
        if (isNew(beside) && (beside === start + offset || !isNew(beside - 1))) waiting.push(beside);
      }
    }
  }
}

/** The first and the last-plus-one whole position within a margin of some coordinates. */
function reach(coordinates, margin, size) {
  const first = Math.floor(Math.min(...coordinates) - margin);
  const end = Math.ceil(Math.max(...coordinates) + margin);
  return [Math.max(0, first), Math.min(size, end)];
}
