/** Reads how an answer's time buckets were cut, which central's answer does not say, from the call that made them. */

import { DAY, HOUR, MINUTE, SECOND } from "../../shared/format";
import { fromWallClock, offsetAt, toWallClock } from "../../shared/time";
import type { Answer } from "../answer";

export interface Buckets {
  /** A width is a number of months or a number of milliseconds. The other is zero. */
  months: number;
  milliseconds: number;
  zone: string;
}

const CALL =
  /\b(?:time_bucket(?:_gapfill)?|date_trunc)\s*\(\s*(?:interval\s*)?'([^']+)'[^,()]*,[^,()]+(?:,\s*'([a-z][^']*)')?/gi;

const UNITS: readonly (Omit<Buckets, "zone"> & { spelling: RegExp })[] = [
  { spelling: /^(ms|milliseconds?)$/, months: 0, milliseconds: 1 },
  { spelling: /^(s|secs?|seconds?)$/, months: 0, milliseconds: SECOND },
  { spelling: /^(m|mins?|minutes?)$/, months: 0, milliseconds: MINUTE },
  { spelling: /^(h|hrs?|hours?)$/, months: 0, milliseconds: HOUR },
  { spelling: /^(d|days?)$/, months: 0, milliseconds: DAY },
  { spelling: /^(w|weeks?)$/, months: 0, milliseconds: 7 * DAY },
  { spelling: /^(mons?|months?)$/, months: 1, milliseconds: 0 },
  { spelling: /^quarters?$/, months: 3, milliseconds: 0 },
  { spelling: /^(y|years?)$/, months: 12, milliseconds: 0 },
];

/** Returns the buckets that SQL or a column's name asks for, or `undefined` unless it has exactly one kind. */
export function bucketsIn(sql: string): Buckets | undefined {
  const calls = [...sql.matchAll(CALL)].map(([, width = "", zone = "UTC"]) => ({ width, zone }));
  const [first] = calls;
  if (!first || calls.some(({ width, zone }) => width !== first.width || zone !== first.zone))
    return undefined;
  const [, amount = "1", name = ""] =
    /^\s*(\d+(?:\.\d+)?)?\s*([a-z]+)\s*$/.exec(first.width.toLowerCase()) ?? [];
  const unit = UNITS.find(({ spelling }) => spelling.test(name));
  if (!unit || !isZone(first.zone)) return undefined;
  return {
    months: unit.months * Number(amount),
    milliseconds: unit.milliseconds * Number(amount),
    zone: first.zone,
  };
}

/** Returns an answer's buckets. `sql` tells them where their column has been renamed. */
export function bucketsOf({ columns }: Pick<Answer, "columns">, sql: string): Buckets | undefined {
  return bucketsIn(columns.join(", ")) ?? bucketsIn(sql);
}

/** Returns a sentence for the user if the buckets do not begin where they would in the user's zone. */
export function zoneMismatch(buckets: Buckets, zone: string, now: number): string | undefined {
  const shift = offsetAt(now, zone) - offsetAt(now, buckets.zone);
  if (shift % (buckets.milliseconds || DAY) === 0) return undefined;
  return `These buckets are cut by the clock of ${buckets.zone}, and shown in ${zone}. To cut them there, give '${zone}' as the function's third argument.`;
}

function isZone(timeZone: string): boolean {
  try {
    new Intl.DateTimeFormat("en-US", { timeZone });
    return true;
  } catch {
    return false;
  }
}

/** Returns the end of the bucket that begins at `start`. Buckets follow the wall clock, so their lengths vary. */
export function bucketEnd(start: number, { months, milliseconds, zone }: Buckets): number {
  const end = new Date(toWallClock(start, zone) + milliseconds);
  end.setUTCMonth(end.getUTCMonth() + months);
  return fromWallClock(end.getTime(), zone);
}

/** Returns a column's name for a reader who knows no SQL: a call that makes buckets becomes "Time". */
export function plainHeading(column: string): string {
  return /^(time_bucket(_gapfill)?|date_trunc)\([^()]*\)$/.test(column) ? "Time" : column;
}
