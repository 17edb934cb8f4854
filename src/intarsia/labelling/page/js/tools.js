// What the pointer does on the stage.

import { chooseClass } from "./classes.js";
import { $, setAttributes, toast } from "./dom.js";
import { redraw } from "./overlay.js";
import * as shapes from "./shapes.js";
import { editable, VOID } from "./sheet.js";
import { classValues, state, watch } from "./state.js";
import { panBy, stagePoint, toImage, toStage, view } from "./view.js";

const CLOSING_DISTANCE = 8; // a click this near to a polygon's first corner closes it
const MIDDLE_BUTTON = 1;

let pointer = null; // on the stage, or null if it is elsewhere
let drag = null; // { pointerId, move(point), end() } while a button is held
let corners = []; // of the polygon under way
let isSpaceHeld = false;

/** Each gets the sheet, the point in the image and the event. One that follows the pointer returns its drag. */
const TOOLS = {
  brush: (sheet, point) => stroke(sheet, point, state.chosenClass),
  eraser: (sheet, point) => stroke(sheet, point, VOID),
  polygon: addCorner,
  fill,
  accept: acceptRegion,
};

function stroke(sheet, start, value) {
  let last = start;
  const extend = (point) => {
    if (sheet !== editable()) return;
    shapes.line(sheet, last, point, $("#size").value / 2 / view.zoom, sheet.painter(value));
    last = point;
    redraw();
  };
  extend(start);
  return { move: (point) => extend(toImage(point)), end: () => sheet.commit() };
}

function pan(start) {
  let last = start;
  const move = (point) => {
    panBy(point.x - last.x, point.y - last.y);
    last = point;
  };
  return { move, end() {} };
}

function addCorner(sheet, point) {
  const isNear = (corner) => Math.hypot(point.x - corner.x, point.y - corner.y) * view.zoom < CLOSING_DISTANCE;
  if (corners.length > 2 && isNear(corners[0])) closePolygon();
  else corners.push(point);
}

export function closePolygon() {
  const sheet = editable();
  if (!sheet) return;
  if (corners.length > 2) {
    shapes.polygon(sheet, corners, sheet.painter(state.chosenClass));
    sheet.commit();
  }
  dropCorners();
}

/** Forget the polygon's last corners, by default all. */
export function dropCorners(count = Infinity) {
  corners = corners.slice(0, Math.max(0, corners.length - count));
  drawGuides();
}

/** The area of one label, or of none. With Shift, the suggested region, which so gets another class. */
function fill(sheet, point, event) {
  const seed = sheet.indexAt(point);
  if (seed === null) return;
  if (event.shiftKey) return paintSuggestedRegion(sheet, seed, state.chosenClass);
  shapes.region(sheet, sheet.labels, seed, sheet.painter(state.chosenClass));
  sheet.commit();
}

function acceptRegion(sheet, point) {
  const seed = sheet.indexAt(point);
  if (seed !== null) paintSuggestedRegion(sheet, seed, state.suggestion?.[seed]);
}

function paintSuggestedRegion(sheet, seed, value) {
  const suggestion = shownSuggestion();
  if (!suggestion || suggestion[seed] === VOID) return toast("No suggestion is shown here.");
  shapes.region(
    sheet,
    suggestion,
    seed,
    sheet.painter(value, (index) => sheet.labels[index] === VOID),
  );
  sheet.commit();
  sheet.hasJustAccepted = value === suggestion[seed];
}

/** Only what the user can see may be accepted. */
export function shownSuggestion() {
  return $("#show-labels").checked && $("#show-suggestion").checked ? state.suggestion : null;
}

/** The suggestion becomes the label of every pixel that has none. */
export function acceptAll() {
  const suggestion = shownSuggestion();
  if (!suggestion) return toast("No suggestion is shown.");
  editable()?.changeAll((labels) => {
    for (let index = 0; index < labels.length; index++) {
      if (labels[index] === VOID) labels[index] = suggestion[index];
    }
  });
}

/** Choose the class that is labelled, or else suggested, under the pointer. */
export function pickClass() {
  const index = pointer && state.sheet?.indexAt(toImage(pointer));
  const value = [state.sheet?.labels[index], shownSuggestion()?.[index]].find((found) => found < VOID);
  chooseClass(value);
}

/** The brush's circle and the polygon's outline. */
function drawGuides() {
  const tool = isSpaceHeld ? "pan" : state.tool;
  $("#stage").dataset.tool = tool;
  const hasCircle = pointer && state.sheet && (tool === "brush" || tool === "eraser");
  setAttributes($("#cursor"), { cx: pointer?.x ?? 0, cy: pointer?.y ?? 0, r: hasCircle ? $("#size").value / 2 : 0 });
  const points = corners.map(toStage);
  if (points.length && pointer) points.push(pointer);
  $("#outline").setAttribute("points", points.map(({ x, y }) => `${x},${y}`).join(" "));
}

function onPress(event) {
  if (drag || event.button > MIDDLE_BUTTON) return;
  event.preventDefault();
  document.activeElement.blur();
  pointer = stagePoint(event);
  const sheet = editable();
  let started;
  if (event.button === MIDDLE_BUTTON || isSpaceHeld || state.tool === "pan") started = pan(pointer);
  else if (!classValues().length) $("#welcome").showModal();
  else if (sheet) {
    if (!$("#show-labels").checked) $("#show-labels").click(); // nobody means to paint blind
    started = TOOLS[state.tool](sheet, toImage(pointer), event);
  } else if ($("#stage").matches(".loading")) toast("Nothing was painted, since the image is still loading.");
  if (started) {
    drag = { ...started, pointerId: event.pointerId };
    $("#stage").setPointerCapture(event.pointerId);
  }
  drawGuides();
}

function onMove(event) {
  pointer = stagePoint(event);
  if (drag?.pointerId === event.pointerId) {
    const steps = event.getCoalescedEvents?.() ?? []; // a fast stroke moves several times between two frames
    for (const step of steps.length ? steps : [event]) drag.move(stagePoint(step));
  }
  drawGuides();
}

function onRelease(event) {
  if (drag?.pointerId !== event.pointerId) return;
  drag.end();
  drag = null;
}

function holdSpace(isHeld) {
  isSpaceHeld = isHeld;
  drawGuides();
}

export function startTools() {
  const stage = $("#stage");
  stage.addEventListener("pointerdown", onPress);
  stage.addEventListener("pointermove", onMove);
  stage.addEventListener("pointerup", onRelease);
  stage.addEventListener("pointercancel", onRelease);
  stage.addEventListener("dblclick", closePolygon);
  stage.addEventListener("pointerleave", () => {
    pointer = null;
    drawGuides();
  });
  addEventListener("keydown", (event) => event.code === "Space" && event.target === document.body && holdSpace(true));
  addEventListener("keyup", (event) => event.code === "Space" && holdSpace(false));
  addEventListener("blur", () => holdSpace(false));
  $("#size").addEventListener("input", drawGuides);
  view.addEventListener("move", drawGuides);
  watch(["tool", "sheet"], () => dropCorners());
}
