/** Calculates the window of time that the playground draws and queries. It is whole milliseconds, with the end excluded. */

import type { Mark, Range } from "../shared/chart/model";
import type { Series } from "./relay/module";

const FIRST_READINGS = 220;

export function wholeOf({ from, to }: Pick<Series, "from" | "to">): Range {
  return [Math.floor(from), Math.floor(to) + 1];
}

/** Moves a window inside the bounds, and shortens it only if it must. */
export function fitted([from, to]: Range, [first, last]: Range): Range {
  const length = Math.max(1, Math.min(to - from, last - first));
  // Whole seconds read better, where they are a small part of the window.
  const step = length >= 30_000 ? 1000 : 1;
  const start = Math.max(first, Math.min(from, last - length));
  // At an end of the series, rounding must not leave its reading out.
  const roundEnd = start + length >= last ? Math.ceil : Math.floor;
  return [Math.floor(start / step) * step, roundEnd((start + length) / step) * step];
}

/**
 * Returns a window with few enough readings to tell apart. It lies around the middle one of `marks`, which are the
 * times that have readings, as the middle of the series may be a gap.
 */
export function firstWindow(series: Series, marks: readonly Pick<Mark, "from">[]): Range {
  const [first, last] = wholeOf(series);
  const middle = marks[marks.length >> 1]?.from ?? (first + last) / 2;
  const half = ((last - first) * FIRST_READINGS) / series.readings / 2;
  return fitted([middle - half, middle + half], [first, last]);
}

export function wholePeriods([from, to]: Range, period: number): Range {
  return [Math.floor(from / period) * period, Math.ceil(to / period) * period];
}
