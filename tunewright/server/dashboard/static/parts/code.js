// A record's trace, loops, LLVM IR and assembly.

import { textLater } from "../api.js";
import { html, keyed, nothing } from "../html.js";
import { copyButton, switcher } from "./blocks.js";

const FORMS = { trace: "Trace", loops: "Loops", llvm: "LLVM IR", assembly: "Assembly" };
const MOST_LINES = 5000;
const TOKEN = new RegExp(
  [
    // Two slashes are a comment in Arm assembly, and a division in loops.
    /(?<comment>(?:^|\s)(?:# |; |\/\/ (?![\d(-])).*)/,
    /\b(?<keyword>program|prepared|temporary|block|for|in|if|parallel|vectorized|unrolled|define|call|br)(?=[ (])/,
    /\b(?<multiplyAdd>v?fn?m(?:add|sub|la)\w*)/,
    /(?<![\w.%])(?<number>\d+(?:\.\d+)?)\b/,
  ]
    .map((part) => part.source)
    .join("|"),
  "g",
);

export const chosenForm = (query, fallback) => (Object.hasOwn(FORMS, query.code) ? query.code : fallback);
export const formSwitcher = (form) => switcher("Form of the code", "code", Object.entries(FORMS), form);

/** Has `text`, `error`, or neither while the server is at work. */
export const codeOf = (record, form) =>
  form === "trace" ? { text: record.trace_text || "# No steps" } : textLater(`records/${record.id}/${form}`);

function span(className, ...children) {
  const element = Object.assign(document.createElement("span"), { className });
  element.append(...children);
  return element;
}

function coloured(line) {
  const parts = [];
  let end = 0;
  for (const match of line.matchAll(TOKEN)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name]);
    parts.push(line.slice(end, match.index), span(kind, match[0]));
    end = match.index + match[0].length;
  }
  return [...parts, line.slice(end)];
}

/** Assembly runs to thousands of lines, so they are built when the text changes and not with each redraw. */
class Listing extends HTMLElement {
  connectedCallback() {
    const lines = this.text.trimEnd().split("\n");
    const others = this.other && new Set(this.other.split("\n").map((line) => line.trim()));
    const row = (line) => span(others && !others.has(line.trim()) ? "line differs" : "line", ...coloured(line), "\n");
    const rest = lines.length > MOST_LINES ? [span("comment", `… and ${lines.length - MOST_LINES} more lines`)] : [];
    this.replaceChildren(span("lines", ...lines.slice(0, MOST_LINES).map(row), ...rest));
  }
}
customElements.define("code-listing", Listing);

/** Lines that `other` lacks are marked. */
export function listing(label, { text, error }, other) {
  if (error) return html`<p class="code muted">${error.message}</p>`;
  if (text === undefined) return html`<p class="code muted" role="status">Generating…</p>`;
  return html`<div class="code-frame">
    ${keyed(
      text + (other ?? ""),
      html`<code-listing class="code" role="region" tabindex="0" aria-label=${label} .text=${text} .other=${other}>
      </code-listing>`,
    )}
    ${other ? nothing : copyButton(text)}
  </div>`;
}
