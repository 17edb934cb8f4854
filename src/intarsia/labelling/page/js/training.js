// The Train button and its dialog.

import { postJson } from "./api.js";
import { $, element, toast } from "./dom.js";
import { allSaved } from "./saving.js";
import { state, watch } from "./state.js";
import { refreshStatus } from "./status.js";

const ALMOST_DONE = 0.99;
const LINES_OF_A_FAILURE = 4;
let wasRunning = false;

const percent = (share) => (100 * share).toFixed(1);
const latestScoreLine = (lines) => lines.findLast((line) => /^ *\d+%/.test(line));
const isRunning = () => ["running", "stopping"].includes(state.training?.state);

/** `train` fits itself to its minutes, so the clock tells how far it is. Without them, its own lines do. */
function shareDone({ seconds, minutes, lines }) {
  const printed = parseInt(latestScoreLine(lines) ?? "0");
  return Math.min(ALMOST_DONE, minutes ? seconds / (60 * minutes) : printed / 100);
}

function title(training) {
  const { outcome } = training;
  const secondsLeft = Math.ceil(60 * training.minutes - training.seconds);
  if (training.state === "running" && !training.minutes) return "Training…";
  if (training.state === "running") return secondsLeft > 0 ? `Training: ${clock(secondsLeft)} left` : "Finishing…";
  if (training.state === "stopping") return "Stopping…";
  if (training.state === "failed") return "The training failed";
  if (training.state === "stopped") return "Stopped";
  if (!outcome.learnt) return "The model has not learnt its task";
  return outcome.score ? `Trained: ${outcome.score.label} ${percent(outcome.score.value)}` : "Trained";
}

function clock(seconds) {
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

function notes({ lines, outcome, suggests, run, state: stage }) {
  const freedom = "You can go on painting. New strokes count in the next training.";
  if (isRunning()) return [latestScoreLine(lines), freedom].filter(Boolean);
  if (stage === "failed") {
    const errorStart = lines.findLastIndex((line) => line.startsWith("Error: "));
    return errorStart < 0 ? lines.slice(-LINES_OF_A_FAILURE) : lines.slice(errorStart);
  }
  if (!outcome) return ["It had not begun to learn, so there is no model."];
  const { score } = outcome;
  const interval = score?.interval ? `, with a 95% interval of ${score.interval.map(percent).join(" to ")}` : "";
  return [
    score && `${score.kind} score${interval}.`,
    ...outcome.shortfalls,
    ...outcome.cautions,
    !score && outcome.finished && "For a score, label more images or give it more time.",
    suggests ? "This model now makes the suggestions." : "The suggestions stay as they were.",
    `It is saved in ${run}`,
  ].filter(Boolean);
}

function showTraining() {
  const { training } = state;
  const running = isRunning();
  $("#train-button").textContent = running ? `Training ${Math.round(100 * shareDone(training))}%` : "Train";
  $("#training-progress").hidden = !training;
  $("#networks").hidden = running || state.folder.hasRecipe;
  $("#duration").hidden = $("#start-training").hidden = running;
  $("#stop-training").hidden = $("#training-bar").hidden = !running;
  if (!training) return;
  $("#training-title").textContent = title(training);
  $("#training-bar").value = shareDone(training);
  $("#training-notes").replaceChildren(...notes(training).map((text) => element("p", {}, text)));
  $("#training-log").textContent = training.lines.join("\n");
  if (wasRunning && !running && !$("#training").open) toast(`${title(training)}. Press T for more.`);
  wasRunning = running;
}

async function send(path, choices) {
  try {
    $("#training .mistake").textContent = "";
    await allSaved();
    await postJson(path, choices);
    await refreshStatus();
  } catch (error) {
    $("#training .mistake").textContent = error.message;
  }
}

/** Once the weights turn out to be missing, only one of the choices can work. */
function avoidDownloads() {
  if (state.suggester.state === "unavailable" && !$("#training").open) $("#networks [value=offline]").checked = true;
}

export function startTraining() {
  watch(["suggester"], avoidDownloads);
  watch(["training", "folder"], showTraining);
  watch(["folder"], () => state.folder.hasRecipe && ($("#duration input").value = ""));
  $("#stop-training").addEventListener("click", () => send("training/stop"));
  $("#training form").addEventListener("submit", (event) => {
    event.preventDefault();
    const { network, minutes } = event.target.elements;
    // "fast" adds no option, so a recipe has the whole say.
    send("training", {
      network: state.folder.hasRecipe ? "fast" : network.value,
      minutes: minutes.valueAsNumber || null,
    });
  });
}
