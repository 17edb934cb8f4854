// The list of images. Only the rows in sight exist, so ten thousand cost no more than ten.

import { getBlob } from "./api.js";
import { $, $$, counted, element } from "./dom.js";
import { openImage, refreshOffers } from "./opening.js";
import { showSuspect } from "./review.js";
import { state, update, watch } from "./state.js";

const ROW_HEIGHT = 56;
const THUMBNAILS_KEPT = 1000;
const MARKS = { p: "Painted", l: "Labelled", "-": "No labels" };

let items = []; // each has an image's `number`, and perhaps a `suspect`
let rows = new Map(); // the elements in sight, by their place among the items
const thumbnails = new Map(); // an address by the image's number, or null if it has none
let isLoading = false;

function currentItems() {
  if (state.list === "errors") return state.suspects.map((suspect) => ({ number: suspect.image, suspect }));
  if (state.list === "next") return state.offered.map((number) => ({ number }));
  const wanted = $("#search").value.trim().toLowerCase();
  return state.folder.images.flatMap(({ name }, number) => (name.toLowerCase().includes(wanted) ? [{ number }] : []));
}

function note() {
  const { list, scan } = state;
  if (list === "all") return items.length || !state.folder.images.length ? "" : "No name contains that.";
  if (list === "next") return items.length ? "Most worth labelling first." : "No other image lacks labels.";
  if (!state.model) return "Train a model, and it will point out the labels that it doubts.";
  if (scan?.done < scan?.total) return `Checking the labels: ${scan.done} of ${counted(scan.total, "image")}…`;
  return items.length ? "Labels that the model doubts, the strongest doubt first." : "The model doubts no label.";
}

function showList() {
  items = currentItems();
  rows = new Map();
  $("#rows").replaceChildren();
  $("#rows").style.height = `${items.length * ROW_HEIGHT}px`;
  $("#search").hidden = state.list !== "all";
  $("#list-note").textContent = note();
  for (const tab of $$("[data-list]")) tab.setAttribute("aria-pressed", tab.dataset.list === state.list);
  showRows();
}

function showRows() {
  const { scrollTop, clientHeight } = $("#list");
  const first = Math.floor(scrollTop / ROW_HEIGHT);
  const end = Math.min(items.length, Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT));
  for (const [place, row] of rows) {
    if (place >= first && place < end) continue;
    row.remove();
    rows.delete(place);
  }
  for (let place = first; place < end; place++) {
    if (!rows.has(place)) rows.set(place, $("#rows").appendChild(newRow(place)));
    updateRow(rows.get(place), items[place]);
  }
  loadThumbnails();
}

function newRow(place) {
  const { name } = state.folder.images[items[place].number];
  const title = element("span", { className: "clipped at-start" }, element("bdi", {}, name));
  const words = element("span", { className: "words" }, title, element("small", { className: "clipped" }));
  const row = element("button", { className: "row", title: name }, element("span", { className: "thumbnail" }), words);
  row.style.top = `${place * ROW_HEIGHT}px`;
  row.addEventListener("click", () => open(items[place]));
  return row;
}

function updateRow(row, item) {
  const { number, suspect } = item;
  const { split } = state.folder.images[number];
  const nameOf = (value) => state.classes[value]?.name;
  const mark = state.marks[number];
  row.dataset.mark = suspect ? "" : mark;
  row.setAttribute("aria-pressed", isOpen(item));
  row.querySelector("small").textContent = suspect
    ? `${nameOf(suspect.labelled)} or ${nameOf(suspect.predicted)}?`
    : [MARKS[mark], split].filter(Boolean).join(" · ");
  if (thumbnails.get(number)) row.firstChild.style.backgroundImage = `url(${thumbnails.get(number)})`;
}

const isOpen = ({ number, suspect }) => (suspect ? suspect === state.suspect : number === state.number);
const open = ({ number, suspect }) => (suspect ? showSuspect(suspect) : openImage(number));

/** One at a time, and only for the rows in sight, so that they never hold up a save or a suggestion. */
async function loadThumbnails() {
  const number = [...rows.keys()].map((place) => items[place].number).find((number) => !thumbnails.has(number));
  if (isLoading || number === undefined) return;
  isLoading = true;
  thumbnails.set(number, await getBlob(`images/${number}/thumbnail`).then(URL.createObjectURL, () => null));
  if (thumbnails.size > THUMBNAILS_KEPT) {
    const [oldest, address] = thumbnails.entries().next().value;
    URL.revokeObjectURL(address);
    thumbnails.delete(oldest);
  }
  isLoading = false;
  showRows();
}

function scrollToOpen() {
  const place = items.findIndex(isOpen);
  const list = $("#list");
  const top = place * ROW_HEIGHT;
  const isInSight = top >= list.scrollTop && top + ROW_HEIGHT <= list.scrollTop + list.clientHeight;
  if (place >= 0 && !isInSight) list.scrollTop = top - (list.clientHeight - ROW_HEIGHT) / 2;
  showRows();
}

/** Open the item after the open one, or with -1 the one before. */
export function step(direction) {
  const item = items[items.findIndex(isOpen) + direction];
  if (item) return open(item);
}

function showTally() {
  const total = state.marks.length;
  const labelled = state.marks.replaceAll("-", "").length;
  $("#tally").textContent = `${labelled.toLocaleString("en")} of ${counted(total, "image")} labelled`;
  $("#tally-bar").value = labelled / (total || 1);
}

export function startList() {
  watch(["list"], () => ($("#list").scrollTop = 0));
  watch(["folder", "list"], showList);
  watch(["offered"], () => state.list === "next" && showList());
  watch(["suspects", "model"], () => state.list === "errors" && showList());
  watch(["scan"], () => ($("#list-note").textContent = note()));
  watch(["marks", "classes"], showRows);
  watch(["marks", "folder"], showTally);
  watch(["number", "suspect", "list"], scrollToOpen);
  watch(["list"], () => state.list === "next" && refreshOffers());
  $("#search").addEventListener("input", showList);
  $("#list").addEventListener("scroll", showRows);
  new ResizeObserver(showRows).observe($("#list"));
  for (const tab of $$("[data-list]")) tab.addEventListener("click", () => update({ list: tab.dataset.list }));
}
