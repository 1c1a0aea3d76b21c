// Why is this kernel fast, or not?

import { gflopsOf, ratio, speedUp } from "../analysis.js";
import { allTargets, get, getOnce, items } from "../api.js";
import * as format from "../format.js";
import { html, nothing } from "../html.js";
import { badge, barWith, card, empty, facts, figures, heading, switcher } from "../parts/blocks.js";
import { chosenForm, codeOf, formSwitcher, listing } from "../parts/code.js";
import { failuresCard } from "../parts/failures.js";
import { recordBadges } from "../parts/record-facts.js";
import { table } from "../parts/table.js";
import { predictionCard, rooflineCard, trialsCard } from "../parts/workload-charts.js";
import { compareLink, link, recordLink, workloadLink } from "../route.js";

const MOST_POINTS = 2000;

export const section = "Database";
export const title = ({ workload }) => workload.name;

export async function load(key, query) {
  const [workload, targets] = await Promise.all([get(`workloads/${key}`), allTargets()]);
  const busiest = workload.results.toSorted((first, second) => second.trials - first.trials)[0];
  const result = query.target ? workload.results.find(({ target }) => target === query.target) : busiest;
  if (!result) return { workload, targets };
  const selection = { workload: key, target: result.target };
  const [trials, leaders, best, failures] = await Promise.all([
    getOnce(`workloads/${key}/trials`, { target: result.target, points: MOST_POINTS }, result),
    items("best", { ...selection, k: 8 }),
    result.best_record && get(`records/${result.best_record}`),
    result.failed_trials ? getOnce("failures", selection, result.failed_trials) : { items: [] },
  ]);
  return { workload, targets, result, trials, leaders, best, failures: failures.items };
}

function leadersCard({ leaders, result }) {
  const compare = (record) => {
    const isBest = record.id === result.best_record;
    const other = isBest ? result.default_record : result.best_record;
    if (other == null || other === record.id) return nothing;
    return html`<a href=${compareLink(record.id, other)}>With the ${isBest ? "default" : "best"}</a>`;
  };
  const name = (record) =>
    html`<a href=${recordLink(record.id)}>Record ${record.id}</a>
      ${record.id === result.best_record ? badge("best", "good") : nothing} ${recordBadges(record)}`;
  const columns = [
    ["Record", name, "main above"],
    ["Latency", (record) => format.latency(record.latency_us), "numeric"],
    ["Throughput", (record) => format.gflops(record.gflops || null), "numeric minor"],
    ["Noise", (record) => format.percent(record.noise), "numeric minor"],
    ["Compare", compare, "numeric"],
  ];
  const about = "A record that won when it was timed again is confirmed, and ranks above the rest.";
  return card(
    { title: "Fastest records", about },
    table("Fastest records", columns, leaders, (record) => record.id),
  );
}

function targetsCard({ workload, targets, result: chosen }) {
  const slowest = Math.max(...workload.results.map((result) => result.best_latency_us));
  const speed = (result) => gflopsOf(workload.flops, result.best_latency_us);
  const peak = (result) => targets.find(({ key }) => key === result.target)?.peak_gflops;
  const best = ({ best_latency_us: latency }) => barWith(ratio(latency, slowest), "Latency", format.latency(latency));
  const columns = [
    [
      "Target",
      ({ target }) => html`<a class="name" href=${workloadLink(workload.key, target)}>${target}</a>`,
      "main above",
    ],
    ["Best latency", best],
    ["Default", (result) => format.latency(result.default_latency_us), "numeric minor"],
    ["Speed-up", (result) => format.times(speedUp(result)), "numeric minor"],
    ["Throughput", (result) => format.gflops(speed(result)), "numeric minor"],
    ["Of peak", (result) => format.percent(ratio(speed(result), peak(result))), "numeric"],
    ["Trials", (result) => format.count(result.trials), "numeric minor"],
  ];
  const results = workload.results.toSorted(
    (a, b) => (a.best_latency_us ?? Infinity) - (b.best_latency_us ?? Infinity),
  );
  const rowClass = (result) => (result === chosen ? "chosen" : nothing);
  return card(
    { title: "Across targets" },
    table("Across targets", columns, results, ({ target }) => target, rowClass),
  );
}

function tuned(data, query) {
  const { workload, targets, result, trials, best, failures } = data;
  const target = targets.find(({ key }) => key === result.target);
  const speed = gflopsOf(workload.flops, result.best_latency_us);
  const ofPeak = ratio(speed, target?.peak_gflops);
  const selection = { workload: workload.key, target: result.target };
  const form = chosenForm(query, "loops");
  const open =
    best && html`<a href=${recordLink(best.id)}>Record ${best.id}</a>, at ${format.latency(best.latency_us)}.`;
  return html`
    ${figures(
      ["Best latency", format.latency(result.best_latency_us), `default ${format.latency(result.default_latency_us)}`],
      ["Speed-up", format.times(speedUp(result)), "over the default"],
      workload.flops
        ? ["Throughput", format.gflops(speed), ofPeak && `${format.percent(ofPeak)} of the measured peak`]
        : ["Throughput", format.bandwidth(gflopsOf(workload.bytes, result.best_latency_us)), "of inputs and outputs"],
      ["Trials", format.count(result.trials), `${format.count(result.failed_trials)} failed`],
    )}
    ${trialsCard(trials, result, html`<a class="button small" href=${link("/records", selection)}>All records</a>`)}
    <div class="halves">${rooflineCard(workload, target, result)} ${predictionCard(trials, result)}</div>
    ${
      best
        ? card({ title: "Best schedule", about: open, tools: formSwitcher(form) }, listing("Code", codeOf(best, form)))
        : nothing
    }
    ${best ? leadersCard(data) : nothing}
    ${failures.length ? failuresCard(failures, result.trials, selection) : nothing}
  `;
}

export function view(data, query) {
  const { workload, result } = data;
  const choices = workload.results.map(({ target }) => [target, target]);
  const untried = empty("No trials yet", "Nothing has been measured for this workload on this target.");
  return html`
    ${heading({
      trail: [["Database", link("/workloads")]],
      title: workload.name,
      about: facts(format.signature(workload.signature), format.flops(workload.flops), format.bytes(workload.bytes)),
      actions: choices.length ? switcher("Target", "target", choices, result?.target) : nothing,
    })}
    ${result ? tuned(data, query) : html`<div class="card">${untried}</div>`}
    ${choices.length > (result ? 1 : 0) ? targetsCard(data) : nothing}
    ${card({ title: "Program", about: "Before any schedule." }, listing("Program", workload))}
  `;
}
