// Buttons that save the records which a filter selects.

import { address, getFile } from "../api.js";
import { html } from "../html.js";
import { token } from "../session.js";
import { showError } from "./dialog.js";

/** A plain link streams to disk, but cannot carry a token. With one, the file is fetched first. */
async function saveWithToken(event) {
  if (!token()) return;
  event.preventDefault();
  const button = event.currentTarget;
  if (button.ariaBusy) return;
  button.ariaBusy = "true";
  try {
    const href = URL.createObjectURL(await getFile(button.href));
    Object.assign(document.createElement("a"), { href, download: button.download }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    showError("The records were not saved", error);
  } finally {
    button.ariaBusy = null;
  }
}

export function downloads(selection) {
  const button = ([format, text]) =>
    html`<a
      class="button"
      href=${address("export", { ...selection, format })}
      download="records.${format}"
      @click=${saveWithToken}
      >Download ${text}</a
    >`;
  return Object.entries({ jsonl: "JSON Lines", csv: "CSV" }).map(button);
}
