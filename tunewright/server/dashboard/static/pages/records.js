// Every record of a job, a workload or the whole database, failures included.

import { allTargets, get } from "../api.js";
import * as format from "../format.js";
import { html, nothing } from "../html.js";
import { empty, facts, heading, when } from "../parts/blocks.js";
import { downloads } from "../parts/downloads.js";
import { recordBadges } from "../parts/record-facts.js";
import { choiceFilter, filters, pager, table, targetFilter, textFilter } from "../parts/table.js";
import { compareLink, jobLink, link, recordLink, workloadLink } from "../route.js";
import { redraw } from "../signals.js";

// The last two records that were ticked. They outlast a change of page or filter, so any two can be compared.
let ticked = [];

const selectionOf = ({ job, workload, target, status, q }) => ({ job, workload, target, status, q });

export const section = "Database";
export const title = () => "Records";

export async function load(_, query) {
  const [page, targets] = await Promise.all([
    get("records", { ...selectionOf(query), cursor: query.cursor }),
    allTargets(),
  ]);
  return { page, targets };
}

function tick(record) {
  const toggle = (event) => {
    ticked = event.target.checked ? [...ticked, record.id].slice(-2) : ticked.filter((id) => id !== record.id);
    redraw();
  };
  const label = `Compare record ${record.id}`;
  return html`<input type="checkbox" aria-label=${label} .checked=${ticked.includes(record.id)} @change=${toggle} />`;
}

const described = (record) =>
  html`<a href=${recordLink(record.id)}>Record ${record.id}</a> ${recordBadges(record)}
    <span class="detail">${record.message || facts(record.workload_name, record.target)}</span>`;

const COLUMNS = [
  ["", tick],
  ["Record", described, "main"],
  ["Latency", (record) => format.latency(record.latency_us), "numeric"],
  ["Throughput", (record) => format.gflops(record.gflops || null), "numeric minor"],
  ["Noise", (record) => format.percent(record.status === "ok" ? record.noise : null), "numeric minor"],
  ["Job", ({ job }) => (job == null ? format.UNKNOWN : html`<a href=${jobLink(job)}>${job}</a>`), "numeric minor"],
  ["Measured", (record) => when(record.created_at), "numeric minor muted"],
];

export function view({ page, targets }, query) {
  const trail = [["Database", link("/workloads")]];
  if (query.job) trail.push([`Job ${query.job}`, jobLink(query.job)]);
  if (query.workload)
    trail.push([page.items[0]?.workload_name ?? "Workload", workloadLink(query.workload, query.target)]);
  const compare = html`<a class="button primary" href=${compareLink(...ticked)}>Compare ${ticked.join(" and ")}</a>`;
  return html`
    ${heading({
      trail,
      title: "Records",
      about: "Newest first. Tick two to compare them.",
      actions: [ticked.length === 2 ? compare : nothing, downloads(selectionOf(query))],
    })}
    <div class="card">
      ${filters(
        textFilter("Workload", "q", query, "Search names and types"),
        choiceFilter("Outcome", "status", query, Object.entries(format.STATUS_NAMES)),
        targetFilter(targets, query),
      )}
      ${
        page.items.length
          ? table("Records", COLUMNS, page.items, (record) => record.id)
          : empty("No record matches", "Each trial of a job leaves one.")
      }
      ${pager(page, query)}
    </div>
  `;
}
