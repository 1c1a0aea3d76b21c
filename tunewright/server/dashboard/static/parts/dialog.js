// Forms that talk to the server, and the dialog that holds one.

import { html, nothing, render } from "../html.js";
import { refresh } from "../signals.js";

export const errorLine = html`<p class="error" role="alert"></p>`;

/** A handler that gives a form's fields to `action`, once at a time, and shows a refusal in the form's `errorLine`. */
export function submitting(action) {
  return async (event) => {
    event.preventDefault();
    const form = event.currentTarget;
    if (form.ariaBusy) return;
    const line = form.querySelector(".error");
    [form.ariaBusy, line.textContent] = ["true", ""];
    try {
      await action(Object.fromEntries(new FormData(form)));
    } catch (error) {
      line.textContent = error.message.replaceAll("`", "");
    } finally {
      form.ariaBusy = null;
    }
  };
}

/** Without an `action` the dialog only informs. */
export function openDialog({ title, body, verb, isDangerous, action }) {
  const dialog = document.createElement("dialog");
  const submit = submitting(async (fields) => {
    await action(fields);
    dialog.close();
    refresh();
  });
  const form = html`<form @submit=${submit}>
    <h2>${title}</h2>
    ${body} ${errorLine}
    <div class="actions">
      <button type="button" @click=${() => dialog.close()}>Close</button>
      ${action ? html`<button class=${isDangerous ? "danger" : "primary"}>${verb}</button>` : nothing}
    </div>
  </form>`;
  render(form, dialog);
  dialog.ariaLabel = title;
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

export const showError = (title, error) => openDialog({ title, body: html`<p>${error.message}</p>` });
