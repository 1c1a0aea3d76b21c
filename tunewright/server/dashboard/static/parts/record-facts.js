// What several pages say of a record.

import * as format from "../format.js";
import { nothing } from "../html.js";
import { badge } from "./blocks.js";

export const recordBadges = (record) => [
  record.status === "ok" ? nothing : badge(format.STATUS_NAMES[record.status] ?? record.status, "bad"),
  record.is_default ? badge("default", "warning") : nothing,
  record.confirmed ? badge("confirmed", "accent") : nothing,
];

export const decisionsOf = (record) => record.trace?.decisions ?? {};
