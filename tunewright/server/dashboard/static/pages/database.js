// What does the database hold?

import { gflopsOf, speedUp } from "../analysis.js";
import { allTargets, get, getOnce } from "../api.js";
import * as format from "../format.js";
import { html } from "../html.js";
import { command, empty, heading, tuneCommand } from "../parts/blocks.js";
import { downloads } from "../parts/downloads.js";
import { filters, named, pager, table, targetFilter, textFilter } from "../parts/table.js";
import { link, recordLink, workloadLink } from "../route.js";

const selectionOf = ({ q, operator, shape, target }) => ({ q, operator, shape, target });

export const section = "Database";
export const title = () => "Database";

export async function load(_, query) {
  const selection = selectionOf(query);
  const [page, targets, operators] = await Promise.all([
    get("workloads", { ...selection, cursor: query.cursor }),
    allTargets(),
    getOnce("operators"),
  ]);
  const names = new Set([...page.items.map((each) => each.operator), ...operators.items.map((each) => each.name)]);
  return { page, targets, operators: [...names], isFiltered: Object.values(selection).some(Boolean) || query.cursor };
}

/** A cell with a line for each of a workload's targets. */
const perTarget = (line) => (workload) =>
  workload.results.length
    ? workload.results.map((result) => html`<div>${line(result, workload)}</div>`)
    : format.UNKNOWN;

const best = (result) =>
  result.best_record == null
    ? format.UNKNOWN
    : html`<a href=${recordLink(result.best_record)}>${format.latency(result.best_latency_us)}</a>`;

const COLUMNS = [
  [
    "Workload",
    (workload) => named(workload.name, workloadLink(workload.key), format.signature(workload.signature)),
    "main above",
  ],
  [
    "Target",
    perTarget(({ target }, { key }) => html`<a class="plain" href=${workloadLink(key, target)}>${target}</a>`),
  ],
  ["Trials", perTarget((result) => format.count(result.trials)), "numeric minor"],
  ["Best", perTarget(best), "numeric"],
  ["Speed-up", perTarget((result) => html`<strong>${format.times(speedUp(result))}</strong>`), "numeric minor"],
  [
    "Throughput",
    perTarget((result, { flops }) => format.gflops(gflopsOf(flops, result.best_latency_us))),
    "numeric minor",
  ],
];

export function view({ page, targets, operators, isFiltered }, query) {
  const about = "Every workload that was tuned, with its best result on each target.";
  if (!page.items.length && !isFiltered) {
    const commands = [tuneCommand(), command("tunewright db import records.jsonl")];
    return html`${heading({ title: "Database", about })}
      <div class="card">${empty("The database is empty", "Tune something, or import records.", commands)}</div>`;
  }
  const records = html`<a class="button" href=${link("/records", { q: query.q, target: query.target })}>Records</a>`;
  return html`
    ${heading({ title: "Database", about, actions: [records, downloads(selectionOf(query))] })}
    <div class="card">
      ${filters(
        textFilter("Search", "q", query, "Name or key"),
        textFilter("Operator", "operator", query, "matmul", operators),
        textFilter("Shape", "shape", query, "512x512"),
        targetFilter(targets, query),
      )}
      ${
        page.items.length
          ? table("Workloads", COLUMNS, page.items, (workload) => workload.key)
          : empty("No workload matches", "A shape must be the whole shape of an input or an output.")
      }
      ${pager(page, query)}
    </div>
  `;
}
