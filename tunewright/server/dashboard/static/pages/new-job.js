// The form that submits an operator or an ONNX file.

import { allTargets, getOnce, post } from "../api.js";
import * as format from "../format.js";
import { html, keyed, nothing } from "../html.js";
import { card, command, empty, heading, notice, switcher, workerCommand } from "../parts/blocks.js";
import { errorLine, submitting } from "../parts/dialog.js";
import { budgetFields, maySubmit, readBudget } from "../parts/job-controls.js";
import { amend, go, jobLink, link } from "../route.js";

const PARAMETER = "parameter:";
const FIRST_KINDS = ["contraction", "reduction", "pool"];

// A form that is sent again unchanged, after its answer was lost, keeps its key and so makes no second job.
let idempotencyKey;

function renewKey() {
  idempotencyKey = crypto.getRandomValues(new Uint32Array(4)).join("-");
}

export const section = "Jobs";
export const title = () => "New job";

export async function load() {
  const [operators, targets] = await Promise.all([getOnce("operators"), allTargets()]);
  return { operators: operators.items, targets };
}

function sendOperator(fields, options, budget) {
  const given = Object.entries(fields).filter(([name, value]) => name.startsWith(PARAMETER) && value.trim());
  const params = Object.fromEntries(given.map(([name, value]) => [name.slice(PARAMETER.length), value]));
  return post("jobs", { body: { ...options, budget, workloads: [{ op: fields.op, params }] }, idempotencyKey });
}

function sendModel({ file, dims }, options, budget) {
  const dim = dims
    .replace(/\s*=\s*/g, "=")
    .split(/[\s,;]+/)
    .filter(Boolean);
  const malformed = dim.find((binding) => !/^[^=]+=\d+$/.test(binding));
  if (malformed)
    throw new Error(`"${malformed}" is not a dimension and its size. Write them as batch=1, sequence=128.`);
  const query = { ...options, ...budget, dim, name: options.name ?? file.name };
  return post("jobs/onnx", { query, body: file, idempotencyKey });
}

const submit = submitting(async (fields) => {
  if (!idempotencyKey) renewKey();
  const options = { name: fields.name.trim() || null, target: fields.target || null };
  const from = location.hash;
  const job = await (fields.file ? sendModel : sendOperator)(fields, options, readBudget(fields));
  renewKey();
  // An upload takes a while, and its sender may have gone on to another page.
  if (location.hash === from) go(jobLink(job.id));
});

function parameterField({ name, type, default: fallback, summary }) {
  const shown = Array.isArray(fallback) ? fallback.join("x") : (fallback ?? "");
  // The sizes are written out, so that the workload's name says them.
  const input =
    type === "flag"
      ? html`<select name=${PARAMETER + name} aria-label=${name} aria-describedby="about-${name}">
          <option value="">${shown}</option>
          <option>${!fallback}</option>
        </select>`
      : html`<input
          name=${PARAMETER + name}
          aria-label=${name}
          aria-describedby="about-${name}"
          placeholder=${shown}
          value=${type === "size" || name === "shape" ? shown : ""}
        />`;
  return html`<label><span>${name}</span>${input}<small id="about-${name}">${summary}</small></label>`;
}

function operatorFields(operators, query) {
  const chosen = operators.find(({ name }) => name === query.op) ?? operators.find(({ name }) => name === "matmul");
  const option = ({ name }) => html`<option .selected=${name === chosen.name}>${name}</option>`;
  const group = (kind) =>
    html`<optgroup label=${kind}>${operators.filter((each) => each.kind === kind).map(option)}</optgroup>`;
  return html`<label>
      <span>Operator</span>
      <select name="op" aria-label="Operator" @change=${(event) => amend({ op: event.target.value })}>
        ${[...new Set([...FIRST_KINDS, ...operators.map(({ kind }) => kind)])].map(group)}
      </select>
      <small>${chosen.summary}</small>
    </label>
    ${keyed(chosen.name, html`<div class="fields">${chosen.parameters.map(parameterField)}</div>`)}`;
}

const modelFields = html`<label>
    <span>ONNX file</span>
    <input type="file" name="file" accept=".onnx" required />
    <small>The server keeps its shapes and drops its weights. It may not refer to other files.</small>
  </label>
  <label>
    <span>Dimensions</span>
    <input name="dims" placeholder="batch=1, sequence=128" />
    <small>Sizes for the model's symbolic dimensions, if it has any.</small>
  </label>`;

function targetField(targets) {
  const live = targets.filter((target) => target.live_workers);
  const option = ({ key, live_workers: workers }) =>
    html`<option value=${key}>${key} (${format.counted(workers, "worker")})</option>`;
  return html`<label>
    <span>Target</span>
    <select name="target" aria-label="Target">
      ${live.length > 1 ? nothing : html`<option value="">${live[0]?.key ?? "That of the first worker"}</option>`}
      ${(live.length > 1 ? live : []).map(option)} ${targets.filter((target) => !target.live_workers).map(option)}
    </select>
  </label>`;
}

export function view({ operators, targets }, query, caller) {
  const top = heading({
    trail: [["Jobs", link("/jobs")]],
    title: "New job",
    about: "Workers tune it, and the database keeps what they find.",
  });
  if (!maySubmit(caller)) {
    const mend = command("tunewright token create NAME --role submit");
    return html`${top}
      <div class="card">${empty("This token may only read", "Sign in with one that may submit.", mend)}</div>`;
  }
  const source = query.source === "onnx" ? "onnx" : null;
  const tools = switcher(
    "What to tune",
    "source",
    [
      [null, "Operator"],
      ["onnx", "ONNX model"],
    ],
    source,
  );
  const idle = [notice("warning", "No worker is alive.", "The job will wait until one is started."), workerCommand()];
  return html`${top} ${targets.some((target) => target.live_workers) ? nothing : idle}
    <form class="split" @submit=${submit} @input=${renewKey}>
      ${card({ title: "Workload", tools }, source ? modelFields : operatorFields(operators, query))}
      ${card(
        { title: "Budget and target", about: "The job ends at the first limit that it reaches." },
        html`<div class="fields">${budgetFields({ seconds: 30, trials: null })}</div>
          ${targetField(targets)}
          <label><span>Name</span><input name="name" maxlength="1024" placeholder="Optional" /></label>
          ${errorLine}
          <button class="primary">Start tuning</button>`,
      )}
    </form>`;
}
