/** The stretch of time that Explore shows, as its URL gives it. */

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

const SHORTEST = 20;
/** Within the years that central can store. */
const [EARLIEST, LATEST] = [Date.UTC(1700, 0), Date.UTC(2250, 0)];

export function bounded([from, to]: Range): Range {
  const step = to - from > MINUTE ? SECOND : 1;
  const start = Math.min(Math.max(Math.floor(from / step) * step, EARLIEST), LATEST - SHORTEST);
  return [start, Math.min(Math.max(Math.ceil(to / step) * step, start + SHORTEST), LATEST)];
}

/** Nothing if the URL has no `from` and `to` that are times. */
export function fixedRange(params: URLSearchParams): Range | undefined {
  const [from, to] = [Date.parse(params.get("from") ?? ""), Date.parse(params.get("to") ?? "")];
  return from < to ? bounded([from, to]) : undefined;
}

export function rangeParams(range: Range) {
  const [from, to] = bounded(range).map((time) => new Date(time).toISOString());
  return { from, to, last: undefined };
}
