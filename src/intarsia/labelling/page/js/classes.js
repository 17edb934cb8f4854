// The list of classes, and the question that a first visit opens with.

import { postJson } from "./api.js";
import { $, $$, element, toast } from "./dom.js";
import { state, update, watch } from "./state.js";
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
  if (value < 0 || value >= state.classes.length) return;
  update({ chosenClass: value, tool: ["polygon", "fill"].includes(state.tool) ? state.tool : "brush" });
}

function classRow(entry, value) {
  const swatch = element("span", { className: "swatch" });
  swatch.style.background = shownColour(entry);
  const name = element("span", { className: "name clipped" }, entry.name);
  const key = value < NUMBER_KEYS ? [element("kbd", {}, value + 1)] : [];
  const choose = element("button", { className: "choose", title: entry.name }, swatch, name, ...key);
  choose.addEventListener("click", () => chooseClass(value));
  choose.addEventListener("dblclick", () => renameClass(value));
  const rename = $("#rename-button").content.firstElementChild.cloneNode(true);
  rename.addEventListener("click", () => renameClass(value));
  return element("div", { className: "class" }, choose, rename);
}

function showClasses() {
  $("#classes").replaceChildren(...state.classes.map(classRow));
  markChosen();
  if (state.classes.length) $("#welcome").close();
}

function markChosen() {
  const buttons = $$("#classes .class").map((row) => row.querySelector(".choose"));
  buttons.forEach((button, value) => button?.setAttribute("aria-pressed", value === state.chosenClass));
  buttons[state.chosenClass]?.scrollIntoView({ block: "nearest" });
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
    if (name !== oldName)
      await postJson(`classes/${value}`, { name }).then(refreshStatus, (error) => toast(error.message));
    setTimeout(showClasses); // not while the browser is still moving the focus
  };
  input.addEventListener("blur", finish, { once: true });
  $("#classes").children[value].replaceChildren(input);
  input.focus();
  input.select();
}

async function addClass(event) {
  event.preventDefault();
  const input = $("#add-class input");
  const { values } = await postJson("classes", { names: [input.value] });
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
  if (state.classes.length || $("#welcome").open) return;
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
