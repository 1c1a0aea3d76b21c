// The REST routes. Addresses are relative, so the dashboard also works under a proxy's path prefix.

import { queryString } from "./route.js";
import { token } from "./session.js";
import { redraw } from "./signals.js";

const PATIENCE_SECONDS = 15;
const MOST_REMEMBERED = 40;

export class ApiError extends Error {
  /** A status of 0 means that no answer came. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  get isOutage() {
    return [0, 502, 503, 504].includes(this.status);
  }
}

export const address = (path, query = {}) => `v1/${path}${queryString(query)}`;

/** `read` names the method of Response that gives the result. */
async function request(url, { read = "json", secret = token(), headers = {}, ...options }) {
  if (secret) headers = { ...headers, Authorization: `Bearer ${secret}` };
  let response;
  try {
    response = await fetch(url, { cache: "no-store", headers, ...options });
    if (response.ok) return await response[read]();
  } catch {
    throw new ApiError(0, "The server cannot be reached.");
  }
  const problem = await response.json().catch(() => null);
  throw new ApiError(response.status, problem?.detail ?? `The server answered with status ${response.status}.`);
}

export function get(path, query, options) {
  return request(address(path, query), { signal: AbortSignal.timeout(PATIENCE_SECONDS * 1000), ...options });
}

export const items = async (path, query) => (await get(path, query)).items;
export const allTargets = () => items("targets", { limit: 1000 });

/** `body` is a file, or a value to send as JSON. */
export function post(path, { query, body, idempotencyKey } = {}) {
  const isFile = body instanceof Blob;
  const headers = { "Content-Type": isFile ? "application/octet-stream" : "application/json" };
  if (idempotencyKey) headers["Idempotency-Key"] = idempotencyKey;
  return request(address(path, query), { method: "POST", headers, body: isFile ? body : JSON.stringify(body) });
}

export const getFile = (url) => request(url, { read: "blob" });

const remembered = new Map();

function remember(key, make) {
  const entry = remembered.get(key) ?? make();
  remembered.delete(key);
  remembered.set(key, entry);
  if (remembered.size > MOST_REMEMBERED) remembered.delete(remembered.keys().next().value);
  return entry;
}

export const forgetAnswers = () => remembered.clear();

/** For an answer that is costly to the server: it is asked for again only once `version` has changed. */
export function getOnce(path, query, version = null) {
  const key = JSON.stringify([path, query, version]);
  return remember(key, () =>
    get(path, query).catch((error) => {
      remembered.delete(key);
      throw error;
    }),
  );
}

/** For text that the page should not wait for. The result gains `text` or `error`, and the page is then redrawn. */
export function textLater(path) {
  return remember(path, () => {
    const result = {};
    request(address(path), { read: "text" })
      .then((text) => (result.text = text))
      .catch((error) => {
        result.error = error;
        if (error.isOutage || error.status === 401) setTimeout(() => remembered.delete(path), 1000);
      })
      .then(redraw);
    return result;
  });
}
