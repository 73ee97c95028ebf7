/** The data that `BandChart` draws, and calculations on it. Times are milliseconds since 1970. */

export type Range = readonly [from: number, to: number];

/** The readings from one time to another, which all lie between `low` and `high`. Either bound may be infinite. */
export interface Mark {
  from: number;
  to: number;
  value: number;
  low: number;
  high: number;
  /** Whether a line is drawn from the previous mark. It is false after a gap. */
  joined: boolean;
  /** For the tooltip, in place of the value and bounds. */
  text?: string;
}

export interface Layer {
  label: string;
  /** The name of a CSS variable, such as `--series-0`. */
  colour: string;
  /** `line` joins the marks' middles inside one band, `boxes` gives each mark a box, and `dots` has no band. */
  style: "line" | "boxes" | "dots";
  /** In order of time. */
  marks: readonly Mark[];
}

/** A labelled range of time, such as an outage, that is drawn behind the layers. */
export interface Shade {
  from: number;
  to: number;
  label: string;
  colour: string;
  pattern: "plain" | "hatched" | "dotted" | "crossed";
}

/** Returns the value axis's range for a range of time, or `undefined` if that has no marks. */
export function extent(layers: readonly Layer[], [from, to]: Range): Range | undefined {
  let min = Infinity;
  let max = -Infinity;
  for (const mark of layers.flatMap((layer) => layer.marks)) {
    if (mark.to < from || mark.from > to) continue;
    min = Math.min(min, Number.isFinite(mark.low) ? mark.low : mark.value);
    max = Math.max(max, Number.isFinite(mark.high) ? mark.high : mark.value);
  }
  if (min > max) return undefined;
  const margin = (max - min) * 0.08 || Math.abs(max) * 0.01 || 1;
  return [min - margin, max + margin];
}

/** Returns the mark nearest to a time, if it is at max `reach` milliseconds away. */
export function markAt(marks: readonly Mark[], time: number, reach: number): Mark | undefined {
  let nearest: Mark | undefined;
  for (const mark of marks) {
    const distance = Math.max(mark.from - time, time - mark.to, 0);
    if (distance <= reach) {
      nearest = mark;
      reach = distance;
    }
  }
  return nearest;
}

/** Returns the middle of the next visible mark after or before `time`. With no time, it starts from an end. */
export function nextMarkTime(
  layers: readonly Layer[],
  [from, to]: Range,
  time: number | undefined,
  direction: -1 | 1,
): number | undefined {
  const middles = layers
    .flatMap(({ marks }) => marks)
    .filter((mark) => mark.to >= from && mark.from <= to)
    .map((mark) => (Math.max(mark.from, from) + Math.min(mark.to, to)) / 2)
    .sort((a, b) => (a - b) * direction);
  return middles.find((middle) => time === undefined || (middle - time) * direction > 0);
}

/** Splits marks into runs that no gap interrupts. */
export function runs(marks: readonly Mark[]): Mark[][] {
  const found: Mark[][] = [];
  for (const mark of marks) {
    const last = found.at(-1);
    if (mark.joined && last) last.push(mark);
    else found.push([mark]);
  }
  return found;
}

/** Scales a range about its middle, and moves it by a fraction of its length. */
export function moved([from, to]: Range, scale: number, shift: number): Range {
  const middle = (from + to) / 2 + (to - from) * shift;
  const half = ((to - from) * scale) / 2;
  return [middle - half, middle + half];
}

export function seriesColour(index: number): string {
  return `--series-${index % 8}`;
}
