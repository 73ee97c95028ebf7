/** Reads and writes the range of time that the Explore view shows, which is kept in the URL. */

import type { Range } from "../../shared/chart/model";
import { DAY, HOUR, MINUTE, SECOND } from "../../shared/format";

export const PRESETS = new Map([
  ["15m", 15 * MINUTE],
  ["1h", HOUR],
  ["6h", 6 * HOUR],
  ["1d", DAY],
  ["7d", 7 * DAY],
  ["30d", 30 * DAY],
  ["1y", 365 * DAY],
]);

const MIN_RANGE_MS = 20;
/** A range stays within the years that central can store. */
const MIN_TIME = Date.UTC(1700, 0);
const MAX_TIME = Date.UTC(2250, 0);

/** Rounds a range outward to whole seconds or milliseconds, and keeps it within the limits above. */
export function bounded([from, to]: Range): Range {
  const step = to - from > MINUTE ? SECOND : 1;
  const start = Math.min(Math.max(Math.floor(from / step) * step, MIN_TIME), MAX_TIME - MIN_RANGE_MS);
  return [start, Math.min(Math.max(Math.ceil(to / step) * step, start + MIN_RANGE_MS), MAX_TIME)];
}

/** Returns the range between the URL's `from` and `to`, or `undefined` if they do not make one. */
export function fixedRange(params: URLSearchParams): Range | undefined {
  const from = Date.parse(params.get("from") ?? "");
  const to = Date.parse(params.get("to") ?? "");
  return from < to ? bounded([from, to]) : undefined;
}

export function rangeParams(range: Range) {
  const [from, to] = bounded(range).map((time) => new Date(time).toISOString());
  return { from, to, last: undefined };
}
