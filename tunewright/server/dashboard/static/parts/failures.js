// Failed trials by cause, with their messages.

import { sum } from "../analysis.js";
import * as format from "../format.js";
import { html } from "../html.js";
import { link, recordLink } from "../route.js";
import { badge, card } from "./blocks.js";

/** `selection` is the filter that the causes were asked for with. */
export function failuresCard(causes, trials, selection) {
  const failed = sum(causes.map((cause) => cause.count));
  const message = (entry) =>
    html`<li>
      <span class="muted">${format.count(entry.count)}×</span>
      <a class="message" href=${recordLink(entry.record)}>${entry.message || "No message"}</a>
    </li>`;
  const cause = ({ status, count, messages }) =>
    html`<div class="cause">
      <div>
        ${badge(format.STATUS_NAMES[status] ?? status, "bad")}
        <a href=${link("/records", { ...selection, status })}>${format.counted(count, "trial")}</a>
      </div>
      <ul>${messages.map(message)}</ul>
    </div>`;
  const about = failed
    ? `${format.count(failed)} of ${format.counted(trials, "trial")} failed.`
    : "No trial has failed.";
  return card({ title: "Failures", about }, causes.map(cause));
}
