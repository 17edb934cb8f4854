// An edit is the difference between two masks, as runs. It serves for saving and for undoing; edits.py has the format.

/** The edit from one mask to another, or null if they are alike. They differ only from `start` to `end`. */
export function difference(before, after, start, end) {
  const runs = [];
  let runStart = 0;
  let runChange = 0; // 0 is a run that changes nothing
  const beginRun = (index, change) => {
    if (index > runStart) runs.push(index - runStart, runChange);
    runStart = index;
    runChange = change;
  };
  for (let index = start; index < end; index++) {
    const change = before[index] === after[index] ? 0 : (before[index] << 8) | after[index];
    if (change !== runChange) beginRun(index, change);
  }
  if (runs.length === 0 && runChange === 0) return null;
  beginRun(end, 0);
  beginRun(before.length, 0);
  return Uint32Array.from(runs);
}

/** The edit that undoes one. */
export function inverse(edit) {
  return edit.map((word, position) => (position % 2 ? ((word & 0xff) << 8) | (word >> 8) : word));
}

/** Change a mask as the server does: only where it still holds what the edit expects. */
export function apply(edit, mask) {
  let start = 0;
  for (let run = 0; run < edit.length; run += 2) {
    const end = start + edit[run];
    const before = edit[run + 1] >> 8;
    const after = edit[run + 1] & 0xff;
    for (let index = start; before !== after && index < end; index++) {
      if (mask[index] === before) mask[index] = after;
    }
    start = end;
  }
}
