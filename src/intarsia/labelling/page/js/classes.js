// The list of classes, and the question that a first visit opens with.

import { postJson } from "./api.js";
import { $, $$, element, toast } from "./dom.js";
import { allSaved } from "./saving.js";
import { classValues, state, update, watch } from "./state.js";
import { refreshStatus } from "./status.js";

const NUMBER_KEYS = 9;
const FOR_DARK_COLOURS = "#8ea0b8";

/** A background is usually black, which would look like a shadow and not like paint. */
export function shownColour({ colour }) {
  const brightest = Math.max(...[1, 3, 5].map((start) => parseInt(colour.slice(start, start + 2), 16)));
  return brightest < 48 ? FOR_DARK_COLOURS : colour;
}

/** A tool that takes no class gives way to the brush. */
export function chooseClass(value) {
  if (value === undefined) return;
  update({ chosenClass: value, tool: ["polygon", "fill"].includes(state.tool) ? state.tool : "brush" });
}

/** Choose the class that is some rows further down the list. */
export function stepClass(rows) {
  chooseClass(classValues()[classValues().indexOf(state.chosenClass) + rows]);
}

function classRow(value, row) {
  const entry = state.classes[value];
  const swatch = element("span", { className: "swatch" });
  swatch.style.background = shownColour(entry);
  const name = element("span", { className: "name clipped" }, entry.name);
  const key = row < NUMBER_KEYS ? [element("kbd", {}, row + 1)] : [];
  const choose = element("button", { className: "choose", title: entry.name }, swatch, name, ...key);
  choose.addEventListener("click", () => chooseClass(value));
  choose.addEventListener("dblclick", () => renameClass(value));
  const [rename, remove] = $("#class-buttons").content.cloneNode(true).children;
  rename.addEventListener("click", () => renameClass(value));
  remove.addEventListener("click", () => removeClass(value));
  remove.hidden = entry.isOwn;
  return element("div", { className: "class" }, choose, rename, remove);
}

function showClasses() {
  const values = classValues();
  $("#classes").replaceChildren(...values.map(classRow));
  if (!values.includes(state.chosenClass)) update({ chosenClass: values[0] ?? 0 });
  markChosen();
  if (values.length) $("#welcome").close();
}

function markChosen() {
  const buttons = $$("#classes .class").map((row) => row.querySelector(".choose"));
  const chosenRow = classValues().indexOf(state.chosenClass);
  buttons.forEach((button, row) => button?.setAttribute("aria-pressed", row === chosenRow));
  buttons[chosenRow]?.scrollIntoView({ block: "nearest" });
}

export function renameClass(value) {
  const oldName = state.classes[value].name;
  const input = element("input", { value: oldName, maxLength: 100, ariaLabel: "New name" });
  input.addEventListener("keydown", ({ key }) => {
    if (key === "Escape") input.value = oldName;
    if (key === "Enter" || key === "Escape") input.blur();
  });
  const finish = async () => {
    const name = input.value;
    if (name !== oldName) await saveName(value, name).catch((error) => toast(error.message));
    setTimeout(showClasses); // not while the browser is still moving the focus
  };
  input.addEventListener("blur", finish, { once: true });
  $("#classes").children[classValues().indexOf(value)].replaceChildren(input);
  input.focus();
  input.select();
}

async function saveName(value, name) {
  await postJson(`classes/${value}`, { name });
  if (state.model) toast("The model goes on suggesting it. In other commands it has the old name until you train again.");
  await refreshStatus();
}

/** The server refuses if the class is painted anywhere. */
export async function removeClass(value) {
  await allSaved();
  await postJson(`classes/${value}/remove`).then(refreshStatus, (error) => toast(error.message));
}

async function addClass(event) {
  event.preventDefault();
  const input = $("#add-class input");
  const known = state.classes;
  const { values } = await postJson("classes", { names: [input.value] });
  const existing = known[values[0]];
  if (existing) toast(`There is a class “${existing.name}” already.`);
  input.value = "";
  input.blur();
  await refreshStatus();
  chooseClass(values[0]);
}

async function addFirstClasses(event) {
  event.preventDefault();
  const names = $("#first-classes")
    .value.split(/[,，]/)
    .filter((name) => name.trim());
  try {
    if (names.length < 2) throw new Error("Name at least two, such as: background, crack");
    await postJson("classes", { names });
    await refreshStatus();
  } catch (error) {
    $("#welcome .mistake").textContent = error.message;
  }
}

function welcome() {
  if (classValues().length || $("#welcome").open) return;
  $("#welcome").showModal();
  const input = $("#first-classes");
  input.setSelectionRange(input.value.length, input.value.length);
}

export function startClasses() {
  watch(["classes"], showClasses);
  watch(["chosenClass"], markChosen);
  watch(["sheet"], welcome);
  $("#add-class").addEventListener("submit", addClass);
  $("#welcome form").addEventListener("submit", addFirstClasses);
}
