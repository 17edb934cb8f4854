// Walking through the labels that the model doubts.

import { getJson, getMask } from "./api.js";
import { $, setAttributes, sleep, toast } from "./dom.js";
import { openImage } from "./opening.js";
import { editable } from "./sheet.js";
import { state, update, watch } from "./state.js";
import { focusOn, toStage, view } from "./view.js";

const MOST_SUSPECTS = 500;
const WAIT_MILLISECONDS = 200;
const MARGIN_SHARE = 0.15; // of a suspect's box, which was found on a coarse grid

let checked = new Set(); // the images that the present model has looked at
let scanning = null;
let mending = Promise.resolve();
const seen = new WeakSet();
const mended = new WeakSet();

/** Check one image after another, for as long as the list of errors is showing. */
async function scan() {
  const labelled = [...state.marks].flatMap((mark, number) => (mark === "-" ? [] : [number]));
  let number;
  while (state.list === "errors" && (number = labelled.find((other) => !checked.has(other))) !== undefined) {
    const { model } = state;
    update({ scan: { done: checked.size, total: labelled.length } });
    const { suspects } = await getJson(`images/${number}/suspects`).catch((error) => {
      toast(error.message);
      return { suspects: [] };
    });
    if (model !== state.model) continue;
    checked.add(number);
    if (!suspects.length) continue;
    const strongestFirst = [...state.suspects, ...suspects].sort((one, other) => other.strength - one.strength);
    update({ suspects: strongestFirst.slice(0, MOST_SUSPECTS) });
  }
  update({ scan: null });
}

async function startScan() {
  if (scanning || !state.model || state.list !== "errors") return;
  scanning = scan();
  await scanning;
  scanning = null;
}

export async function showSuspect(suspect) {
  seen.add(suspect);
  await mending; // it waits for the model, and must not be lost by moving on
  if (!(await openImage(suspect.image))) return;
  update({ suspect });
  focusOn(suspect.box);
}

/** Go to the strongest doubt that has not been looked at. */
export async function nextSuspect() {
  update({ list: "errors" });
  const unseen = () => state.suspects.find((suspect) => !seen.has(suspect));
  while (scanning && !unseen()) await sleep(WAIT_MILLISECONDS); // a whole scan may take an hour
  if (state.list !== "errors" || !state.model) return;
  if (unseen()) return showSuspect(unseen());
  update({ suspect: null });
  toast("The model doubts no further label.");
}

/** Give the model's class to the pixels of the region on which the two disagree. */
export function mend() {
  $("#stage").classList.add("loading");
  mending = mendRegion(state.suspect)
    .catch((error) => toast(error.message))
    .finally(() => $("#stage").classList.remove("loading"));
}

async function mendRegion(suspect) {
  const { pixels: predicted } = await getMask(`images/${suspect.image}/prediction`);
  const sheet = editable();
  if (suspect !== state.suspect || !sheet) return;
  const [left, top, width, height] = suspect.box;
  const margin = Math.ceil(MARGIN_SHARE * Math.max(width, height));
  const isDisputed = (index) => sheet.labels[index] === suspect.labelled && predicted[index] === suspect.predicted;
  const paint = sheet.painter(suspect.predicted, isDisputed);
  for (let row = Math.max(0, top - margin); row < Math.min(sheet.height, top + height + margin); row++) {
    paint(row, Math.max(0, left - margin), Math.min(sheet.width, left + width + margin));
  }
  sheet.commit();
  mended.add(suspect);
  showCard();
}

function showCard() {
  const { suspect, classes } = state;
  $("#review").hidden = !suspect;
  $("#coach").hidden = Boolean(suspect);
  const [left, top, width, height] = suspect?.box ?? [0, 0, 0, 0];
  setAttributes($("#suspect-box"), {
    ...toStage({ x: left, y: top }),
    width: width * view.zoom,
    height: height * view.zoom,
  });
  if (!suspect) return;
  const belief = `the model is ${Math.round(100 * suspect.confidence)}% sure of “${classes[suspect.predicted].name}”`;
  $("#review-title").textContent = mended.has(suspect)
    ? `Changed to “${classes[suspect.predicted].name}”`
    : `Labelled “${classes[suspect.labelled].name}”, but ${belief}`;
}

export function startReview() {
  watch(["model"], () => {
    checked = new Set();
    update({ suspects: [], suspect: null });
  });
  watch(["list", "model"], startScan);
  watch(["list", "sheet"], () => update({ suspect: null }));
  watch(["suspect", "classes"], showCard);
  view.addEventListener("move", showCard);
}
