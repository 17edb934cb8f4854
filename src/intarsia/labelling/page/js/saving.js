// Sends each edit to the server at once, in order, and keeps trying until it is saved.

import { postBytes } from "./api.js";
import { $, sleep } from "./dom.js";
import { state, update, watch } from "./state.js";

const RETRY_MILLISECONDS = 1500;
const MOST_EDITS = 50; // in one request
const MOST_KEEPALIVE_BYTES = 30_000; // a browser lets about twice this much outlive a closed tab
const WORDS = { saved: "Saved", saving: "Saving…", failed: "Not saved" };

const waiting = []; // all are of one image, since another is opened only once they are saved
let target = null;
let sending = Promise.resolve();

export function save(sheet, edit) {
  target = sheet;
  waiting.push(edit);
  if (waiting.length === 1) sending = sendAll();
}

/** Resolves once nothing is left to save. */
export const allSaved = () => sending;

async function sendAll() {
  update({ saving: "saving" });
  while (waiting.length) {
    const edits = waiting.slice(0, MOST_EDITS);
    try {
      const { earlier, revision } = await send(edits);
      // Otherwise another tab has painted too. The old revision stays, so that the labels are read again.
      if (earlier === target.revision) target.revision = revision;
      waiting.splice(0, edits.length);
    } catch (error) {
      $("#alarm p").textContent = `Your last change is not saved. ${error.message} Trying again…`;
      update({ saving: "failed" });
      await sleep(RETRY_MILLISECONDS);
    }
  }
  update({ saving: "saved" });
}

function send(edits) {
  const body = new Blob(edits);
  return postBytes(`images/${target.number}/labels`, body, { keepalive: body.size < MOST_KEEPALIVE_BYTES });
}

/** The way out when a save can never succeed, as after its image was deleted. */
function discard() {
  waiting.length = 0;
  location.reload();
}

function showState() {
  $("#save-state").textContent = WORDS[state.saving];
  $("#save-state").dataset.state = state.saving;
  $("#alarm").hidden = state.saving !== "failed";
}

export function startSaving() {
  watch(["saving"], showState);
  showState();
  $("#alarm button").addEventListener("click", discard);
  addEventListener("beforeunload", (event) => waiting.length && event.preventDefault());
  addEventListener("pagehide", () => waiting.length && send(waiting)); // an edit that arrives twice does no harm
}
