// What is running?

import { isActive, speedUp } from "../analysis.js";
import { allTargets, get, items } from "../api.js";
import * as format from "../format.js";
import { html, nothing, repeat } from "../html.js";
import { card, empty, facts, heading, notice, tuneCommand, when } from "../parts/blocks.js";
import { controls, maySubmit, origin, progress, STATE_TONES, stateBadge } from "../parts/job-controls.js";
import { choiceFilter, filters, named, pager, table, targetFilter, textFilter } from "../parts/table.js";
import { jobLink, link } from "../route.js";

const MOST_CARDS = 6;

export const section = "Jobs";
export const title = () => "Jobs";
export const isLive = ({ active }) => active.length > 0;

export async function load(_, { q, state, target, cursor }) {
  // Unfinished jobs are asked for by state, as they may be older than the whole first page.
  const [page, targets, ...byState] = await Promise.all([
    get("jobs", { q, state, target, cursor, limit: 25 }),
    allTargets(),
    ...["running", "paused", "queued"].map((each) => items("jobs", { state: each, limit: MOST_CARDS + 1 })),
  ]);
  // A job that changed its state between the answers is in two of them, or only in the page.
  const active = new Map([...byState.flat(), ...page.items.filter(isActive)].map((job) => [job.id, job]));
  return { page, targets, active: [...active.values()], isFiltered: Boolean(q || state || target || cursor) };
}

const latencies = (job) =>
  job.best_latency_us == null
    ? format.UNKNOWN
    : `${format.latency(job.default_latency_us)} → ${format.latency(job.best_latency_us)}`;

function activeCard(job, caller) {
  return html`<article class="card job-card" aria-label="Job ${job.id}">
    <header>
      <div>
        ${named(job.name, jobLink(job.id), facts(`Job ${job.id}`, job.target, origin(job)))}
      </div>
      ${stateBadge(job)}
    </header>
    ${progress(job)} ${job.waiting ? notice("warning", "Waiting.", job.waiting) : nothing}
    <footer>
      ${
        speedUp(job) == null
          ? html`<p class="muted">No speed-up is known yet.</p>`
          : html`<p>
              <span class="figure">${format.times(speedUp(job))}</span> <span class="muted">${latencies(job)}</span>
            </p>`
      }
      <div class="actions">${controls(job, caller)}</div>
    </footer>
  </article>`;
}

const COLUMNS = [
  ["Job", (job) => named(job.name, jobLink(job.id), facts(`Job ${job.id}`, job.target, origin(job))), "main"],
  ["State", stateBadge],
  ["Kernels", (job) => format.count(job.task_count), "numeric minor"],
  ["Trials", (job) => format.count(job.trials), "numeric minor"],
  ["Time", (job) => format.duration(job.seconds), "numeric minor"],
  ["Default → best", latencies, "numeric minor"],
  ["Speed-up", (job) => html`<strong>${format.times(speedUp(job))}</strong>`, "numeric"],
  ["Created", (job) => when(job.created_at), "numeric minor muted"],
];

function history({ page, targets }, query) {
  const states = Object.keys(STATE_TONES).map((state) => [state, state]);
  return card({ title: "All jobs" }, [
    filters(
      textFilter("Name", "q", query, "Search the names"),
      choiceFilter("State", "state", query, states),
      targetFilter(targets, query),
    ),
    page.items.length
      ? table("Jobs", COLUMNS, page.items, (job) => job.id)
      : empty("No job matches", "Clear a filter to see more."),
    pager(page, query),
  ]);
}

export function view(data, query, caller) {
  const { page, active, isFiltered } = data;
  const submit = maySubmit(caller) ? html`<a class="button primary" href=${link("/jobs/new")}>New job</a>` : nothing;
  const running = active.filter((job) => job.state === "running").length;
  const about =
    active.length > MOST_CARDS
      ? `More than ${MOST_CARDS} jobs are unfinished. Filter the list by state to see them all.`
      : running
        ? `${format.counted(running, "job")} running.`
        : "Nothing is running.";
  const first = "Tune from a terminal. A run that uses this server's database appears here as it goes.";
  return html`
    ${heading({ title: "Jobs", about, actions: submit })}
    ${
      active.length
        ? html`<div class="job-cards">
          ${repeat(
            active.slice(0, MOST_CARDS),
            (job) => job.id,
            (job) => activeCard(job, caller),
          )}
        </div>`
        : nothing
    }
    ${
      page.items.length || isFiltered
        ? history(data, query)
        : html`<div class="card">${empty("No jobs yet", first, tuneCommand())}</div>`
    }
  `;
}
