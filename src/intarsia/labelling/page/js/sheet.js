// The open image's labels, with undo and redo.

import { apply, difference, inverse } from "./edits.js";
import { save } from "./saving.js";
import { state, update } from "./state.js";

export const VOID = 255;
const STEPS_KEPT = 200;
const histories = new Map(); // by the image's number, so that undo still works after a look at another image

export class Sheet {
  #settled; // the labels without the stroke under way
  #top = Infinity; // the rows that the stroke has touched
  #bottom = 0;
  hasJustAccepted = false; // whether the latest step accepted a part of the suggestion

  /** `facts` has the image's `width`, `height` and `bands`, and `saved` its labels' `pixels` and `revision`. */
  constructor(number, facts, saved) {
    Object.assign(this, { number, width: facts.width, height: facts.height, bands: facts.bands });
    if (!histories.has(number)) histories.set(number, { undo: [], redo: [] });
    this.history = histories.get(number);
    this.replace(saved);
  }

  get isMidStroke() {
    return this.#bottom > 0;
  }

  get isFull() {
    return !this.labels.includes(VOID);
  }

  /** Take the labels that the server has. */
  replace({ pixels, revision }) {
    this.labels = pixels;
    this.#settled = pixels.slice();
    this.revision = revision;
  }

  /** The index of the pixel at a point, or null outside the image. */
  indexAt({ x, y }) {
    const isInside = x >= 0 && y >= 0 && x < this.width && y < this.height;
    return isInside ? Math.floor(y) * this.width + Math.floor(x) : null;
  }

  /** A `cover` for shapes.js that paints a value. With `where`, only on the pixels whose index it accepts. */
  painter(value, where) {
    return (row, left, right) => {
      this.#top = Math.min(this.#top, row);
      this.#bottom = Math.max(this.#bottom, row + 1);
      const start = row * this.width;
      if (!where) return this.labels.fill(value, start + left, start + right);
      for (let index = start + left; index < start + right; index++) {
        if (where(index)) this.labels[index] = value;
      }
    };
  }

  /** Change the whole mask at once, as one step. */
  changeAll(change) {
    this.#touchAll();
    change(this.labels);
    this.commit();
  }

  /** Save what was painted since the last call, as one step that can be undone. */
  commit() {
    const edit = this.#settle();
    if (!edit) return;
    this.history.undo = [...this.history.undo.slice(1 - STEPS_KEPT), edit];
    this.history.redo = [];
    this.#publish(edit);
  }

  undo() {
    this.#revert(this.history.undo, this.history.redo);
  }

  redo() {
    this.#revert(this.history.redo, this.history.undo);
  }

  #revert(from, to) {
    if (!from.length || this.isMidStroke) return;
    this.#touchAll();
    apply(inverse(from.pop()), this.labels);
    const edit = this.#settle(); // it leaves out whatever another tab has painted over since
    if (edit) to.push(edit);
    this.#publish(edit);
  }

  #touchAll() {
    this.#top = 0;
    this.#bottom = this.height;
  }

  #settle() {
    if (!this.isMidStroke) return null;
    const start = this.#top * this.width;
    const end = this.#bottom * this.width;
    const edit = difference(this.#settled, this.labels, start, end);
    this.#settled.set(this.labels.subarray(start, end), start);
    this.#top = Infinity;
    this.#bottom = 0;
    return edit;
  }

  #publish(edit) {
    this.hasJustAccepted = false;
    if (edit) save(this, edit);
    update({ edits: state.edits + 1 });
  }
}

/** The open sheet, if it may be changed. While a save fails it may not, so that no more work is put at risk. */
export function editable() {
  return state.saving !== "failed" && state.sheet?.number === state.number ? state.sheet : null;
}
