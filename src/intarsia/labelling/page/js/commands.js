// Everything that a key or a button does. The buttons, the keys and the dialog of keys are all made from this table.

import { chooseClass, removeClass, renameClass, stepClass } from "./classes.js";
import { $, $$, element } from "./dom.js";
import { step } from "./list.js";
import { openNext } from "./opening.js";
import { mend, nextSuspect } from "./review.js";
import { editable } from "./sheet.js";
import { classValues, state, update, watch } from "./state.js";
import { acceptAll, closePolygon, dropCorners, pickClass } from "./tools.js";
import { fit, panBy, zoomBy } from "./view.js";

const ZOOM_STEP = 1.4;
const PAN_STEP = 80;
const SYMBOLS = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓" };

const tool = (name, title, key) => ({ title, keys: [key], run: () => update({ tool: name }) });
const panning = (title, key, dx, dy) => ({
  title,
  keys: [`Shift+${key}`],
  run: () => panBy(dx * PAN_STEP, dy * PAN_STEP),
});
const hasImages = () => state.folder.images.length > 0;

function nudge(slider, amount) {
  $(slider).valueAsNumber += amount;
  $(slider).dispatchEvent(new Event("input"));
}

/** A command has a `title`, its `keys`, a function to `run`, and perhaps one that says `when` it can be used. */
const COMMANDS = {
  brush: tool("brush", "Brush", "B"),
  eraser: tool("eraser", "Eraser", "E"),
  polygon: tool("polygon", "Polygon", "P"),
  fill: tool("fill", "Fill", "F"),
  accept: tool("accept", "Accept a suggested region", "A"),
  acceptAll: {
    title: "Accept the whole suggestion",
    keys: ["Shift+A"],
    run: acceptAll,
    when: () => state.suggestion && !state.sheet.isFull,
  },
  closePolygon: { title: "Close the polygon", keys: ["Enter"], run: closePolygon },
  dropCorner: { title: "Drop its last corner", keys: ["Backspace"], run: () => dropCorners(1) },
  dropPolygon: { title: "Drop the polygon", keys: ["Escape"], run: () => dropCorners() },
  smaller: { title: "Smaller brush", keys: ["["], run: () => nudge("#size", -Math.ceil($("#size").value / 5)) },
  larger: { title: "Larger brush", keys: ["]"], run: () => nudge("#size", Math.ceil($("#size").value / 4)) },
  undo: {
    title: "Undo",
    keys: ["Ctrl+Z"],
    run: () => editable()?.undo(),
    when: () => state.sheet?.history.undo.length,
  },
  redo: {
    title: "Redo",
    keys: ["Ctrl+Shift+Z", "Ctrl+Y"],
    run: () => editable()?.redo(),
    when: () => state.sheet?.history.redo.length,
  },
  numberedClass: {
    title: "Choose a class",
    keys: [..."123456789"],
    shown: "1 to 9",
    run: (key) => chooseClass(classValues()[key - 1]),
  },
  classAbove: { title: "The class above", keys: ["↑"], run: () => stepClass(-1) },
  classBelow: { title: "The class below", keys: ["↓"], run: () => stepClass(1) },
  pickClass: { title: "The class under the pointer", keys: ["Q"], run: pickClass },
  addClass: { title: "Add a class", keys: ["C"], run: () => $("#add-class input").focus() },
  rename: {
    title: "Rename the class",
    keys: ["F2"],
    run: () => renameClass(state.chosenClass),
    when: () => classValues().length,
  },
  remove: {
    title: "Remove the class, if unused",
    keys: ["Delete"],
    run: () => removeClass(state.chosenClass),
    when: () => classValues().length,
  },
  next: { title: "The image most worth labelling", keys: ["N"], run: openNext, when: hasImages },
  before: { title: "Up the list", keys: ["←"], run: () => step(-1) },
  after: { title: "Down the list", keys: ["→"], run: () => step(1) },
  review: { title: "The next suspected error", keys: ["R"], run: nextSuspect },
  mend: { title: "Use the model's class there", keys: ["M"], run: mend, when: () => state.suspect },
  pan: tool("pan", "Pan", "H"),
  panLeft: panning("Pan left", "←", 1, 0),
  panRight: panning("Pan right", "→", -1, 0),
  panUp: panning("Pan up", "↑", 0, 1),
  panDown: panning("Pan down", "↓", 0, -1),
  zoomIn: { title: "Zoom in", keys: ["+", "="], run: () => zoomBy(ZOOM_STEP) },
  zoomOut: { title: "Zoom out", keys: ["-"], run: () => zoomBy(1 / ZOOM_STEP) },
  fit: { title: "Fit the image", keys: ["0"], run: fit },
  fainter: { title: "Less opacity", keys: [","], run: () => nudge("#opacity", -10) },
  stronger: { title: "More opacity", keys: ["."], run: () => nudge("#opacity", 10) },
  showLabels: { title: "Show or hide the labels", keys: ["V"], run: () => $("#show-labels").click() },
  showSuggestion: { title: "Show or hide the suggestion", keys: ["S"], run: () => $("#show-suggestion").click() },
  addImages: {
    title: "Add images",
    keys: ["I"],
    run: () => $("#files").click(),
    when: () => state.folder.canAddImages,
  },
  train: { title: "Train", keys: ["T"], run: () => $("#training").showModal() },
  help: { title: "Keys", keys: ["?"], run: () => $("#help").showModal() },
};

const canRun = (command) => !command.when || Boolean(command.when());

/** A key as the table spells it. Shift is left out where it only serves to type a sign or a digit. */
function keyName(event) {
  const isLetter = /^[a-z]$/i.test(event.key);
  const control = event.ctrlKey || event.metaKey ? "Ctrl+" : "";
  const shift = event.shiftKey && (isLetter || event.key in SYMBOLS) ? "Shift+" : "";
  if (event.getModifierState("AltGraph") || (event.altKey && !isLetter && !(event.key in SYMBOLS))) return event.key;
  return (
    (event.altKey ? "Alt+" : "") +
    control +
    shift +
    (isLetter ? event.key.toUpperCase() : (SYMBOLS[event.key] ?? event.key))
  );
}

function onKey(event) {
  const key = keyName(event);
  const focus = event.target.closest("dialog") ? document.body : event.target; // it lingers in a dialog that has just closed
  const isTyping = focus.matches("select, input:not([type=range], [type=checkbox])");
  const isForControl = focus.matches("button, input") && ["Enter", ...Object.values(SYMBOLS)].includes(key);
  if (isTyping && key === "Escape") focus.blur();
  if (isTyping || isForControl || $("dialog[open]")) return;
  const command = Object.values(COMMANDS).find(({ keys }) => keys.includes(key));
  if (!command) return;
  event.preventDefault();
  if (canRun(command)) command.run(key);
}

function showButtons() {
  for (const button of $$("[data-command]")) {
    const name = button.dataset.command;
    button.disabled = !canRun(COMMANDS[name]);
    if (button.closest("#tools")) button.setAttribute("aria-pressed", name === state.tool);
  }
}

function keyRow({ title, keys, shown }) {
  return element("div", {}, element("dt", {}, title), element("dd", {}, element("kbd", {}, shown ?? keys[0])));
}

export function startCommands() {
  for (const button of $$("[data-command]")) {
    const command = COMMANDS[button.dataset.command];
    button.title = `${command.title} (${command.keys[0]})`;
    button.addEventListener("click", () => command.run());
  }
  for (const button of $$("[data-close]")) button.addEventListener("click", () => button.closest("dialog").close());
  $("#keys").append(...Object.values(COMMANDS).map(keyRow));
  addEventListener("keydown", onKey);
  // A control that was clicked gives up the focus, so that the keys go on working for the image.
  addEventListener(
    "click",
    ({ detail }) => detail && $(":is(button, [type=range], [type=checkbox]):focus")?.blur(),
    true,
  );
  watch(["folder", "tool", "sheet", "edits", "suggestion", "suspect"], showButtons);
}
