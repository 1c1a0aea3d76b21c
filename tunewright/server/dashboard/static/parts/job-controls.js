// A job's state, and the buttons that steer it.

import { isActive } from "../analysis.js";
import { post } from "../api.js";
import * as format from "../format.js";
import { html, nothing } from "../html.js";
import { refresh } from "../signals.js";
import { badge, bar, facts } from "./blocks.js";
import { openDialog, showError } from "./dialog.js";

export const STATE_TONES = {
  queued: "neutral",
  running: "accent",
  paused: "warning",
  finished: "good",
  failed: "bad",
  cancelled: "neutral",
};

export const stateBadge = (job) => badge(job.state, STATE_TONES[job.state]);
export const maySubmit = (caller) => ["submit", "admin"].includes(caller.role);
export const origin = (job) => (job.local ? "local run" : job.submitted_by && `by ${job.submitted_by}`);

export function progress(job) {
  const { trials, seconds } = job.budget;
  return html`<div class="job-progress">
    ${bar(job.progress, `Progress of job ${job.id}`, STATE_TONES[job.state])}
    <div class="muted">
      ${facts(
        format.percent(job.progress),
        trials
          ? `${format.count(job.trials)} of ${format.counted(trials, "trial")}`
          : format.counted(job.trials, "trial"),
        seconds && `${format.duration(job.seconds)} of ${format.duration(seconds)}`,
      )}
      <span>${job.seconds_left == null ? nothing : `${format.duration(job.seconds_left)} left`}</span>
    </div>
  </div>`;
}

/** Fields for a budget. `kinds` maps "trials" and "seconds" to their first values, or leaves one out. */
export function budgetFields(kinds) {
  const field = (name, label, least, step) =>
    name in kinds
      ? html`<label>
          <span>${label}</span>
          <input name=${name} type="number" min=${least} step=${step} value=${kinds[name] ?? ""} />
        </label>`
      : nothing;
  return html`${field("seconds", "Seconds", 0.1, "any")}${field("trials", "Trials", 1, 1)}`;
}

export function readBudget({ trials, seconds }) {
  if (!trials && !seconds) throw new Error("Give a budget: seconds, trials or both.");
  return { trials: trials ? Number(trials) : null, seconds: seconds ? Number(seconds) : null };
}

function extend(job) {
  // A job that has not ended can be given more only of the limits that it has.
  const kinds = Object.entries(job.budget)
    .filter(([, limit]) => limit || !isActive(job))
    .map(([kind, limit]) => [kind, limit && Math.ceil(limit)]);
  openDialog({
    title: `Extend job ${job.id}`,
    body: html`<p class="muted">How much to add. The search goes on from what it has found.</p>
      <div class="fields">${budgetFields(Object.fromEntries(kinds))}</div>`,
    verb: "Extend",
    action: (fields) => post(`jobs/${job.id}/extend`, { body: readBudget(fields) }),
  });
}

function cancel(job) {
  openDialog({
    title: `Cancel job ${job.id}?`,
    body: html`<p class="muted">What it has measured is kept.</p>`,
    verb: "Cancel the job",
    isDangerous: true,
    action: () => post(`jobs/${job.id}/cancel`),
  });
}

function pauseOrResume(job) {
  post(`jobs/${job.id}/${job.state === "paused" ? "resume" : "pause"}`)
    .catch((error) => showError(`Job ${job.id} was not changed`, error))
    .then(refresh);
}

export function controls(job, caller) {
  if (caller.role !== "admin" && !(maySubmit(caller) && job.submitted_by === caller.name)) return nothing;
  const button = (isOffered, text, action) =>
    isOffered ? html`<button @click=${() => action(job)}>${text}</button>` : nothing;
  return [
    button(isActive(job) && !job.local, job.state === "paused" ? "Resume" : "Pause", pauseOrResume),
    button(!job.local, "Extend", extend),
    button(isActive(job), "Cancel", cancel),
  ];
}
