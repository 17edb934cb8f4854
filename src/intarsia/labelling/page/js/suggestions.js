// Asks for a new suggestion whenever the labels, the image or the model have changed, and says how that stands.

import { getMask } from "./api.js";
import { $ } from "./dom.js";
import { state, update, watch } from "./state.js";

let answered = {}; // what the latest request was for

/** One request at a time. Whatever changes meanwhile is covered by a single further one. */
async function refresh() {
  const { sheet, suggester, classes, model } = state;
  if (!sheet || state.suggesting || state.saving !== "saved") return;
  const lessons = [suggester.state, suggester.version, suggester.pending > 0, classes.length].join();
  if (answered.sheet === sheet && answered.lessons === lessons) return;
  // What the user is accepting region by region must not shift meanwhile.
  if (answered.sheet === sheet && answered.model === model && sheet.hasJustAccepted) return;
  answered = { sheet, lessons, model };

  update({ suggesting: true });
  const outcome = await getMask(`images/${sheet.number}/suggestion`).then(
    ({ pixels }) => ({ suggestion: pixels, suggestionError: "" }),
    (error) => ({ suggestion: null, suggestionError: error.message }),
  );
  update({ ...(sheet === state.sheet && outcome), suggesting: false });
  refresh();
}

/** The colour of the light, and the words beside it. */
function account() {
  const { suggester, model } = state;
  if (state.suggestionError) return ["failed", `No suggestion. ${state.suggestionError}`];
  if (!model && suggester.state === "unavailable")
    return ["failed", `No suggestions, but painting works. ${suggester.reason}`];
  if (!model && suggester.state === "loading")
    return ["busy", "Loading the pretrained network. You can paint meanwhile."];
  if (state.suggesting) return ["busy", "Thinking…"];
  if (model)
    return [
      "ready",
      `From the model ${model.split(/[\\/]/).slice(-2).join("/")}. They are saved only if you accept them.`,
    ];
  if (suggester.pending) return ["busy", "Learning from the labels so far…"];
  if (!state.suggestion) return ["waiting", "They appear once two classes have a stroke."];
  return ["ready", "Learnt from your strokes. They are saved only if you accept them."];
}

function showAccount() {
  [$("#suggester").dataset.state, $("#suggester").textContent] = account();
}

export function startSuggestions() {
  watch(["sheet", "suggester", "classes", "saving"], refresh);
  watch(["suggester", "model", "suggesting", "suggestion", "suggestionError"], showAccount);
  showAccount();
}
