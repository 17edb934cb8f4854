// The labelling page. Each part watches the shared `state`, and `commands.js` lists all that the user can do.

import { startAdding } from "./adding.js";
import { startClasses } from "./classes.js";
import { startCoach } from "./coach.js";
import { startCommands } from "./commands.js";
import { $, toast } from "./dom.js";
import { startList } from "./list.js";
import { openImage, showNote, startOpening } from "./opening.js";
import { startOverlay } from "./overlay.js";
import { startReview } from "./review.js";
import { startSaving } from "./saving.js";
import { state, watch } from "./state.js";
import { keepInStep, refreshStatus } from "./status.js";
import { startSuggestions } from "./suggestions.js";
import { startTools } from "./tools.js";
import { startTraining } from "./training.js";
import { startView } from "./view.js";

/** The image in the address, which a reload comes back to, or else the first that is to be learnt from. */
function firstImage() {
  const { images } = state.folder;
  const inAddress = Number(location.hash.slice(1)) - 1;
  if (images[inAddress]) return inAddress;
  const isForTraining = ({ split }) => !split || split === "train";
  const unlabelled = images.findIndex((image, number) => isForTraining(image) && state.marks[number] === "-");
  return unlabelled >= 0 ? unlabelled : Math.max(0, images.findIndex(isForTraining));
}

function showFolder() {
  const { name, labelsFolder, images } = state.folder;
  document.title = `${name} · intarsia`;
  $("#folder-name").textContent = name;
  $("#labels-folder").textContent = labelsFolder;
  if (!images.length) showNote("This folder has no images yet", "Drop some here to begin.", true);
  else if (state.number === null) openImage(firstImage());
}

addEventListener("unhandledrejection", ({ reason }) => toast(reason.message));
startView();
startOverlay();
startTools();
startSaving();
startOpening();
startSuggestions();
startClasses();
startList();
startReview();
startTraining();
startAdding();
startCoach();
startCommands();

watch(["folder"], showFolder);
await refreshStatus();
keepInStep();
