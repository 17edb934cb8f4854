// Keeps the page in step with the server, and so with other tabs.

import { getJson, getMask } from "./api.js";
import { sleep, toast } from "./dom.js";
import { state, update, watch } from "./state.js";

const POLL_MILLISECONDS = 1000;
let latestRequest = 0;
let latestAnswered = 0;

export async function refreshStatus() {
  const request = ++latestRequest;
  const { sheet } = state;
  const { revision, ...status } = await getJson(sheet ? `status?image=${sheet.number}` : "status");
  const isFolderKnown = state.folder.labelsFolder && status.marks.length === state.folder.images.length;
  if (!isFolderKnown) status.folder = await getJson("folder");
  if (request < latestAnswered) return;
  latestAnswered = request;
  const isNews = ([key, value]) => JSON.stringify(value) !== JSON.stringify(state[key]);
  update(Object.fromEntries(Object.entries(status).filter(isNews)));
  if (sheet && revision !== sheet.revision) await readLabelsAgain(sheet);
}

/** It gives way to any painting in this tab, and is then tried again at the next poll. */
async function readLabelsAgain(sheet) {
  const { edits } = state;
  const isAtRest = () =>
    sheet === state.sheet && !sheet.isMidStroke && state.saving === "saved" && state.edits === edits;
  if (!isAtRest()) return;
  const saved = await getMask(`images/${sheet.number}/labels`);
  if (!isAtRest()) return;
  const differs = saved.pixels.some((value, index) => value !== sheet.labels[index]);
  sheet.replace(saved);
  if (!differs) return;
  toast("This image was also painted in another tab. You now see the work of both.");
  update({ edits: edits + 1 });
}

export async function keepInStep() {
  const refresh = () => refreshStatus().catch((error) => state.saving === "saved" && toast(error.message));
  watch(["saving"], () => state.saving === "saved" && refresh());
  while (true) {
    await sleep(POLL_MILLISECONDS);
    if (!document.hidden) await refresh();
  }
}
