// Every view is a link: `#/path?query` holds all that is needed to show it again.

/** "?a=1", without the entries that are empty. A list repeats its name. */
export function queryString(query) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")).toString();
  return text && `?${text}`;
}

export function currentRoute() {
  const [, path, query] = /^#?([^?]*)(.*)$/s.exec(location.hash);
  return { path: path.replace(/\/$/, "") || "/jobs", query: Object.fromEntries(new URLSearchParams(query)) };
}

export const link = (path, query = {}) => `#${path}${queryString(query)}`;
export const jobLink = (id) => link(`/jobs/${id}`);
export const recordLink = (id) => link(`/records/${id}`);
export const workloadLink = (key, target) => link(`/workloads/${key}`, { target });
export const compareLink = (a, b) => link("/compare", { a, b });

/** The present view with some of its query changed. */
export function changed(changes) {
  const { path, query } = currentRoute();
  return link(path, { ...query, ...changes });
}

export function go(address) {
  location.hash = address;
}

/** Change the query without a new entry in the history, as befits each letter that is typed. */
export function amend(changes) {
  history.replaceState(history.state, "", changed(changes));
  dispatchEvent(new Event("hashchange"));
}
