// Draws the labels and the suggestion over the image. It looks up one pixel of the masks for each pixel of the
// stage, so a frame costs the same however large the image is.

import { shownColour } from "./classes.js";
import { $, $$ } from "./dom.js";
import { VOID } from "./sheet.js";
import { state, watch } from "./state.js";
import { stageSize, view } from "./view.js";

// A pixel's kind is its label, or SUGGESTED plus its suggested class, or NOTHING.
const SUGGESTED = 256;
const NOTHING = SUGGESTED + VOID;
const HATCH_PERIOD = 8;

let frame = null; // kept, since allocating one for each drawing is slow
let isDue = false;

export function redraw() {
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    draw();
  });
}

/** For each kind, the colour of its inside, of the hatching on it, and of its edge. */
function palettes() {
  const opacity = $("#opacity").value / 100;
  const [inside, hatch, edge] = [0, 1, 2].map(() => new Uint32Array(NOTHING + 1));
  state.classes.forEach((entry, value) => {
    const rgb = parseInt(shownColour(entry).slice(1), 16);
    const withAlpha = (alpha) => (Math.round(255 * alpha) << 24) | ((rgb & 0xff) << 16) | (rgb & 0xff00) | (rgb >> 16);
    inside[value] = hatch[value] = withAlpha(opacity);
    edge[value] = edge[SUGGESTED + value] = withAlpha(1);
    // A suggested background covers most of an image, and must not veil it.
    inside[SUGGESTED + value] = entry.isBackground ? 0 : withAlpha(0.3 * opacity);
    hatch[SUGGESTED + value] = withAlpha((entry.isBackground ? 0.3 : 0.8) * opacity);
    if (entry.isBackground) inside[value] = hatch[value] = withAlpha(0.6 * opacity);
  });
  return { inside, hatch, edge };
}

/** The image's row or column under each of the stage's, and the first and the last-plus-one that have any. */
function samples(count, offset, size) {
  const first = Math.max(0, Math.ceil(offset - 0.5));
  const end = Math.min(count, Math.ceil(offset + size * view.zoom - 0.5));
  const under = Int32Array.from({ length: count }, (_, at) => Math.min(size - 1, (at + 0.5 - offset) / view.zoom));
  return { under, first, end };
}

function draw() {
  const canvas = $("#overlay");
  const { width, height } = stageSize();
  if (!width || !height) return;
  if (frame?.width !== width || frame?.height !== height) {
    frame = new ImageData(width, height);
    Object.assign(canvas, { width, height });
  }
  const pixels = new Uint32Array(frame.data.buffer).fill(0);
  if (state.sheet && $("#show-labels").checked) {
    colourIn(pixels, width, height, state.sheet, $("#show-suggestion").checked ? state.suggestion : null);
  }
  canvas.getContext("2d").putImageData(frame, 0, 0);
}

function colourIn(pixels, width, height, sheet, suggestion) {
  const { inside, hatch, edge } = palettes();
  const { labels } = sheet;
  const rows = samples(height, view.top, sheet.height);
  const { under, first, end } = samples(width, view.left, sheet.width);
  const kindsAbove = new Uint16Array(width);
  for (let y = rows.first; y < rows.end; y++) {
    const rowStart = rows.under[y] * sheet.width;
    const isTopRow = y === rows.first;
    let kindBefore = 0;
    for (let x = first; x < end; x++) {
      const index = rowStart + under[x];
      const label = labels[index];
      const kind = label !== VOID ? label : suggestion ? SUGGESTED + suggestion[index] : NOTHING;
      const before = x === first ? kind : kindBefore;
      const above = isTopRow ? kind : kindsAbove[x];
      if (before !== kind || above !== kind)
        pixels[y * width + x] = edge[edgeOwner(kind, before !== kind ? before : above)];
      else pixels[y * width + x] = (x + y) % HATCH_PERIOD < 2 ? hatch[kind] : inside[kind];
      kindBefore = kindsAbove[x] = kind;
    }
  }
}

/** Of two kinds that meet, the later class draws the line, since the background usually comes first. */
function edgeOwner(one, other) {
  if (one === NOTHING || other === NOTHING) return Math.min(one, other);
  return Math.max(one % SUGGESTED, other % SUGGESTED);
}

export function startOverlay() {
  watch(["sheet", "edits", "suggestion", "classes"], redraw);
  view.addEventListener("move", redraw);
  for (const control of $$("#opacity, #show-labels, #show-suggestion")) control.addEventListener("input", redraw);
}
