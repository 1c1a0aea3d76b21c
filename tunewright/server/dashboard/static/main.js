// The main loop: load the view that the address names, draw it, and keep it fresh.
//
// A page is a module with `section`, `load(id, query)`, `title(data)`, `view(data, query, caller)`, and
// `isLive(data)` if its data can change from second to second.

import { ApiError, forgetAnswers, get } from "./api.js";
import { keyed, render } from "./html.js";
import * as compare from "./pages/compare.js";
import * as database from "./pages/database.js";
import * as job from "./pages/job.js";
import * as jobs from "./pages/jobs.js";
import * as newJob from "./pages/new-job.js";
import * as record from "./pages/record.js";
import * as records from "./pages/records.js";
import { signIn } from "./pages/sign-in.js";
import * as workers from "./pages/workers.js";
import * as workload from "./pages/workload.js";
import { loading, problem, shell } from "./parts/shell.js";
import { currentRoute } from "./route.js";
import { applyTheme, token } from "./session.js";

const PAGES = [
  [/^\/jobs$/, jobs],
  [/^\/jobs\/new$/, newJob],
  [/^\/jobs\/(\d+)$/, job],
  [/^\/workloads$/, database],
  [/^\/workloads\/([0-9a-f]{32})$/, workload],
  [/^\/records$/, records],
  [/^\/records\/(\d+)$/, record],
  [/^\/compare$/, compare],
  [/^\/workers$/, workers],
];
const LIVE_SECONDS = 1;
const IDLE_SECONDS = 3;

// `data` is the last that was loaded for `path`. It stays on show through an outage.
let shown = { path: null };
let identity = null;
let turn = 0;
let timer;

function content() {
  const { page, data, error } = shown;
  if (error?.status === 401) return ["Sign in", signIn()];
  if (error && !(error.isOutage && data)) return [error.isOutage ? "Unreachable" : "Not shown", problem(error)];
  return data ? [page.title(data), page.view(data, currentRoute().query, identity.caller)] : ["Loading", loading()];
}

function draw() {
  const [title, body] = content();
  const outage = shown.error?.isOutage ? shown.error : null;
  document.title = `${title} · Tunewright`;
  render(shell(shown.page?.section, identity?.caller, outage, keyed(shown.path, body)), document.body);
}

async function identify() {
  const secret = token();
  return identity?.caller && identity.secret === secret ? identity : { secret, caller: await get("me") };
}

async function load() {
  if (!shown.page) throw new ApiError(404, "There is no such page.");
  // Side by side, so that the first view waits for one round trip less. A refused token is the first thing to report.
  const results = await Promise.allSettled([identify(), shown.page.load(shown.id, currentRoute().query)]);
  return { who: results[0].value, data: results[1].value, error: results[0].reason ?? results[1].reason };
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++turn;
  const { who, data, error } = await load().catch((reason) => ({ error: reason }));
  if (mine !== turn) return;
  const isFirst = !shown.data && !error;
  identity = who ?? identity;
  shown = { ...shown, error, data: error ? shown.data : data };
  if (error?.status === 401) [identity, shown.data] = [null, null];
  // The server that comes back may have another database.
  if (error) forgetAnswers();
  if (error && !(error instanceof ApiError)) reportError(error);
  // What was refused would be refused again, and would fill the server's log.
  const wasRefused = error?.status >= 400 && error.status < 500;
  if (!wasRefused && !document.hidden) {
    const isLive = error ? error.isOutage : shown.page.isLive?.(data);
    timer = setTimeout(refresh, 1000 * (isLive ? LIVE_SECONDS : IDLE_SECONDS));
  }
  draw();
  if (isFirst) scrollTo(0, history.state?.scroll ?? 0);
}

function navigate() {
  const { path } = currentRoute();
  const isAnotherPage = path !== shown.path;
  const hadPage = shown.path !== null;
  if (isAnotherPage) {
    const [pattern, page] = PAGES.find(([each]) => each.test(path)) ?? [];
    shown = { path, page, id: pattern?.exec(path)[1] };
  }
  draw();
  // The link that had the focus is gone, so the keyboard starts again from the top of the new page.
  if (isAnotherPage && hadPage) document.querySelector("main").focus({ preventScroll: true });
  refresh();
}

history.scrollRestoration = "manual";
addEventListener("scrollend", () => shown.data && history.replaceState({ scroll: scrollY }, ""));
addEventListener("hashchange", navigate);
addEventListener("redraw", draw);
addEventListener("refresh", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
applyTheme();
navigate();
