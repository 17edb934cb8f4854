// Zoom and pan: where the image lies on the stage.

import { $, clamp } from "./dom.js";
import { state, watch } from "./state.js";

const MARGIN = 20;
const MOST_ZOOM = 64;
const CRISP_FROM = 6; // the zoom from which single pixels are shown as squares

export const view = new EventTarget(); // it has `zoom`, and the stage's `left` and `top` of the image's corner
let isFitted = true;

export const stageSize = () => ({ width: $("#stage").clientWidth, height: $("#stage").clientHeight });
export const toImage = ({ x, y }) => ({ x: (x - view.left) / view.zoom, y: (y - view.top) / view.zoom });
export const toStage = ({ x, y }) => ({ x: x * view.zoom + view.left, y: y * view.zoom + view.top });

/** Where a pointer's event happened on the stage. */
export function stagePoint(event) {
  const { left, top } = $("#stage").getBoundingClientRect();
  return { x: event.clientX - left, y: event.clientY - top };
}

function place(zoom, left, top) {
  if (!state.sheet) return;
  const stage = stageSize();
  // A part of the image always stays in sight.
  view.left = clamp(left, 2 * MARGIN - state.sheet.width * zoom, stage.width - 2 * MARGIN);
  view.top = clamp(top, 2 * MARGIN - state.sheet.height * zoom, stage.height - 2 * MARGIN);
  view.zoom = zoom;
  isFitted = false;
  Object.assign($("#photo").style, {
    width: `${state.sheet.width}px`,
    height: `${state.sheet.height}px`,
    transform: `translate(${view.left}px, ${view.top}px) scale(${zoom})`,
  });
  $("#photo").classList.toggle("magnified", zoom >= CRISP_FROM);
  $("#zoom").textContent = `${Math.round(100 * zoom)}%`;
  view.dispatchEvent(new Event("move"));
}

function zoomToFit(width, height) {
  const stage = stageSize();
  return clamp(Math.min((stage.width - 2 * MARGIN) / width, (stage.height - 2 * MARGIN) / height), 1e-3, MOST_ZOOM);
}

function centre(x, y, zoom) {
  const stage = stageSize();
  place(zoom, stage.width / 2 - x * zoom, stage.height / 2 - y * zoom);
}

export function fit() {
  if (!state.sheet) return;
  const { width, height } = state.sheet;
  centre(width / 2, height / 2, zoomToFit(width, height));
  isFitted = true;
}

/** Show a box of the image with its surroundings. */
export function focusOn([left, top, width, height]) {
  const whole = zoomToFit(state.sheet.width, state.sheet.height);
  const zoom = Math.min(zoomToFit(4 * width, 4 * height), Math.max(whole, CRISP_FROM));
  if (zoom <= whole) fit();
  else centre(left + width / 2, top + height / 2, zoom);
}

/** Zoom about a point of the stage, by default its middle. */
export function zoomBy(factor, point) {
  if (!state.sheet) return;
  const stage = stageSize();
  const { x, y } = point ?? { x: stage.width / 2, y: stage.height / 2 };
  const fixed = toImage({ x, y });
  const least = Math.min(1, zoomToFit(state.sheet.width, state.sheet.height) / 2);
  const zoom = clamp(view.zoom * factor, least, MOST_ZOOM);
  place(zoom, x - fixed.x * zoom, y - fixed.y * zoom);
}

export function panBy(dx, dy) {
  place(view.zoom, view.left + dx, view.top + dy);
}

export function startView() {
  Object.assign(view, { zoom: 1, left: 0, top: 0 });
  watch(["sheet"], fit);
  new ResizeObserver(() => (isFitted ? fit() : panBy(0, 0))).observe($("#stage"));
  const onWheel = (event) => {
    event.preventDefault();
    const rate = event.ctrlKey ? 0.01 : 0.002; // a touchpad's pinch comes as small steps with Ctrl
    zoomBy(Math.exp(clamp(-event.deltaY * rate, -0.4, 0.4)), stagePoint(event));
  };
  $("#stage").addEventListener("wheel", onWheel, { passive: false });
}
