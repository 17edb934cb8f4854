// The line under the image that says what to do next.

import { $ } from "./dom.js";
import { classValues, state, watch } from "./state.js";

const IMAGES_TO_TRAIN_ON = 5;
const TOOL_ADVICE = {
  eraser: ["Erase labels", "Erased pixels have no label, so training leaves them out."],
  polygon: ["Click the corners", "Close the polygon with Enter or a double click. Escape drops it."],
  fill: [
    "Click an area to fill it",
    "The fill stops at other labels. With Shift, it stops at the edge of the suggested region.",
  ],
  accept: ["Click a hatched region", "It becomes a label. What you painted yourself stays as it is."],
  pan: ["Drag to move the image", "Scroll to zoom. Holding Space does this with any tool."],
};

function advice() {
  const { classes, marks, sheet, suggestion } = state;
  if (!marks.length) return ["Add some images", "They are copied into the folder, and never leave this machine."];
  if (!sheet) return ["", ""];
  if (classValues().length < 2) return ["Name your classes", "Add at least two on the right. A background is one too."];
  const mark = marks[sheet.number];
  if (mark === "p" && ["brush", "accept"].includes(state.tool) && sheet.isFull) {
    return ["Every pixel has a label", "Paint over any mistakes. Then go to the next image, or press Train."];
  }
  if (state.tool in TOOL_ADVICE) return TOOL_ADVICE[state.tool];

  const labelled = marks.replaceAll("-", "").length;
  const paintChosen = `Paint a stroke on “${classes[state.chosenClass].name}”`;
  if (mark === "l")
    return ["Correct these labels with any tool", "Corrections are saved apart. The original files never change."];
  if (!suggestion && !labelled)
    return [paintChosen, "A line through the middle is enough. There is no need to trace edges."];
  if (!suggestion && mark === "p" && state.suggester.state === "unavailable")
    return ["Go on painting", "Strokes are enough. Once each class has some on a few images, press Train."];
  if (!suggestion) return ["Paint a stroke on each class", "Choose a class on the right, or press its number."];
  if (mark === "p" && labelled >= IMAGES_TO_TRAIN_ON && !state.model && !state.training) {
    return ["Ready to train", "Press Train for a model that you can deploy, or go on labelling."];
  }
  return [
    "Paint where the suggestion is wrong",
    "It learns from every stroke. Accept it when it is right, or just move on.",
  ];
}

function showAdvice() {
  [$("#coach-title").textContent, $("#coach-text").textContent] = advice();
}

export function startCoach() {
  watch(["folder", "classes", "marks", "suggester", "model", "training"], showAdvice);
  watch(["sheet", "edits", "suggestion", "tool", "chosenClass"], showAdvice);
}
