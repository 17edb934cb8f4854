// What several parts of the page share. A part changes it with `update`, and the others hear of it through `watch`.

export const state = {
  folder: { images: [] }, // what /folder gives
  sheet: null, // the open image: see sheet.js
  number: null, // the image that is open, or being opened
  tool: "brush",
  chosenClass: 0,
  saving: "saved", // or "saving" or "failed"
  list: "all", // the tab of the list of images: "all", "next" or "errors"
  offered: [], // the images most worth labelling next
  suspects: [], // suspected label errors, the strongest first
  suspect: null, // the one that is being looked at
  scan: null, // how far the search for them has come: { done, total }
  suggesting: false, // whether a suggestion is on its way
  suggestionError: "",
  suggestion: null, // a class for each pixel of the open image
  edits: 0, // counts the changes to the open image's labels

  // These are what /status gives.
  classes: [],
  marks: "",
  suggester: { state: "loading" },
  model: null,
  training: null,
};

/** The values of the classes that have not been removed. */
export const classValues = () => state.classes.flatMap((entry, value) => (entry.isRemoved ? [] : [value]));

const watchers = [];

/** Call a function whenever any of some keys changes. */
export function watch(keys, callback) {
  watchers.push({ keys, callback });
}

export function update(changes) {
  const changed = Object.keys(changes).filter((key) => state[key] !== changes[key]);
  Object.assign(state, changes);
  for (const { keys, callback } of watchers) {
    if (keys.some((key) => changed.includes(key))) callback();
  }
}
