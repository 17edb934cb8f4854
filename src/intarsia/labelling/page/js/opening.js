// Opening an image, choosing the next one, and how its bands are shown.

import { getBlob, getJson, getMask, postJson } from "./api.js";
import { $, $$, element, toast } from "./dom.js";
import { allSaved } from "./saving.js";
import { Sheet } from "./sheet.js";
import { state, update, watch } from "./state.js";

const visited = new Set();
let chosenBands = null; // { count, bands }, which holds for every image with so many
let latestOpening = 0;

/** Resolves to whether the image is then the open one. */
export async function openImage(number) {
  if (state.sheet?.number === number && state.number === number) return true;
  if (state.saving === "failed") {
    toast("Another image can be opened once the last change is saved, or discarded.");
    return false;
  }
  const opening = ++latestOpening;
  state.sheet?.commit();
  update({ number });
  $("#stage").classList.add("loading");
  await allSaved();

  const loaded = await load(number).catch((error) => ({ error }));
  if (opening !== latestOpening) return false;
  visited.add(number);
  history.replaceState(null, "", `#${number + 1}`);
  $("#stage").classList.remove("loading");
  $("#image-name").textContent = state.folder.images[number].name;
  showNote(loaded.error && "This image cannot be opened", loaded.error?.message);
  showPicture(loaded.picture);
  showBands(loaded.sheet?.bands ?? 1);
  update({ sheet: loaded.sheet ?? null, suggestion: null, suggestionError: "" });
  if (loaded.warning) toast(`Its labels cannot be shown. ${loaded.warning}`);
  refreshOffers().catch((error) => toast(error.message));
  return !loaded.error;
}

async function load(number) {
  const facts = await getJson(`images/${number}`);
  const [saved, picture] = await Promise.all([getMask(`images/${number}/labels`), loadPicture(number, facts.bands)]);
  return { sheet: new Sheet(number, facts, saved), picture, warning: facts.warning };
}

/** A decoded picture, so that it appears together with its labels. */
async function loadPicture(number, bandCount) {
  const query = new URLSearchParams(
    chosenBands?.count === bandCount ? chosenBands.bands.map((band) => ["band", band]) : [],
  );
  if ($("#stretch").checked) query.set("stretch", "");
  const src = URL.createObjectURL(await getBlob(`images/${number}/picture?${query}`));
  const picture = element("img", { src, id: "photo", alt: "", draggable: false });
  await picture.decode().finally(() => URL.revokeObjectURL(src));
  return picture;
}

function showPicture(picture) {
  const shown = $("#photo");
  shown.hidden = !picture;
  if (!picture) return;
  picture.className = shown.className;
  picture.style.cssText = shown.style.cssText;
  shown.replaceWith(picture);
}

/** Words in place of an image. Without a title, they go away. */
export function showNote(title, text, offersImages = false) {
  $("#stage-note").hidden = !title;
  $("#stage-note h2").textContent = title;
  $("#stage-note p").textContent = text;
  $("#stage-note button").hidden = !offersImages;
}

function showBands(count) {
  $("#bands").hidden = count === 1 || count === 3;
  const usual = count < 3 ? [0, 0, 0] : [0, 1, 2];
  const bands = chosenBands?.count === count ? chosenBands.bands : usual;
  $$("#bands select").forEach((select, position) => {
    select.replaceChildren(...Array.from({ length: count }, (_, band) => new Option(band + 1, band)));
    select.value = bands[position];
  });
}

async function changePicture({ target }) {
  if (target.matches("select")) target.blur(); // or it would take the keys
  const { sheet } = state;
  if (!sheet) return;
  if (!$("#bands").hidden)
    chosenBands = { count: sheet.bands, bands: $$("#bands select").map((select) => select.value) };
  const picture = await loadPicture(sheet.number, sheet.bands);
  if (sheet === state.sheet) showPicture(picture);
}

/** Ask which images are most worth labelling. The server prepares the first of them meanwhile. */
export async function refreshOffers() {
  const { number } = state;
  if (number === null) return;
  const { images } = await postJson(`images/${number}/next`, { skipped: [...visited] });
  if (number === state.number && images.join() !== state.offered.join()) update({ offered: images });
}

/** The first offer, or once every image has labels, simply the following one. */
export function openNext() {
  const offer = state.offered.find((number) => number !== state.number && state.marks[number] === "-");
  return openImage(offer ?? (state.number + 1) % state.folder.images.length);
}

export function startOpening() {
  watch(["suggestion"], () => state.suggestion && refreshOffers()); // what is worth labelling depends on the labels
  for (const control of $$("#stretch, #bands")) control.addEventListener("change", changePicture);
}
