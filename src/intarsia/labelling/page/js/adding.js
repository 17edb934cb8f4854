// Adding images to the folder, by choosing them or by dropping them on the page.

import { postBytes } from "./api.js";
import { $, counted, toast } from "./dom.js";
import { state, watch } from "./state.js";
import { refreshStatus } from "./status.js";

const MOST_CAUSES = 3;

async function addImages(files) {
  const { mostUploadBytes } = state.folder;
  const mistakes = [];
  for (const [position, file] of files.entries()) {
    toast(`Adding image ${position + 1} of ${files.length}…`);
    try {
      if (file.size > mostUploadBytes)
        throw new Error(`${file.name} is over ${mostUploadBytes >> 20} MB. Copy it into the folder.`);
      await postBytes(`images?${new URLSearchParams({ name: file.name })}`, file);
    } catch (error) {
      mistakes.push(error.message);
    }
  }
  const causes = mistakes.slice(0, MOST_CAUSES).join(" ");
  const failures = mistakes.length ? ` ${counted(mistakes.length, "file")} could not be added. ${causes}` : "";
  toast(`Added ${counted(files.length - mistakes.length, "image")}.${failures}`);
  await refreshStatus();
}

export function startAdding() {
  watch(["folder"], () => ($("#add-images").hidden = !state.folder.canAddImages));
  $("#files").addEventListener("change", ({ target }) => {
    addImages([...target.files]);
    target.value = "";
  });
  addEventListener("dragover", (event) => event.preventDefault());
  addEventListener("drop", (event) => {
    event.preventDefault(); // or the browser would leave the page to show the file
    if (event.dataTransfer.files.length) addImages([...event.dataTransfer.files]);
  });
}
