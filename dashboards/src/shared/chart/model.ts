/** What a chart shows. Times are milliseconds since 1970. */

export type Range = readonly [from: number, to: number];

/** Readings from one time to another, all between `low` and `high`. Either may be infinite. */
export interface Mark {
  from: number;
  to: number;
  value: number;
  low: number;
  high: number;
  /** A line may be drawn from the mark before. False after a gap. */
  joined: boolean;
  /** For the tooltip, in place of the value and bounds. */
  text?: string;
}

export interface Layer {
  label: string;
  /** A token, such as `--series-0`. */
  colour: string;
  /** `line` joins the marks' middles inside a ribbon, `boxes` gives each its own, and `dots` has no band. */
  style: "line" | "boxes" | "dots";
  /** In order of time. */
  marks: readonly Mark[];
}

/** A stretch of time with a meaning, drawn behind the layers. */
export interface Shade {
  from: number;
  to: number;
  label: string;
  colour: string;
  pattern: "plain" | "hatched" | "dotted" | "crossed";
}

/** The values to show for a range of time, or nothing if it has no marks. */
export function extent(layers: readonly Layer[], [from, to]: Range): Range | undefined {
  let [least, most] = [Infinity, -Infinity];
  for (const mark of layers.flatMap((layer) => layer.marks)) {
    if (mark.to < from || mark.from > to) continue;
    least = Math.min(least, Number.isFinite(mark.low) ? mark.low : mark.value);
    most = Math.max(most, Number.isFinite(mark.high) ? mark.high : mark.value);
  }
  if (least > most) return undefined;
  const margin = (most - least) * 0.08 || Math.abs(most) * 0.01 || 1;
  return [least - margin, most + margin];
}

/** The mark nearest to a time, if it is within reach. */
export function markAt(marks: readonly Mark[], time: number, reach: number): Mark | undefined {
  let nearest: Mark | undefined;
  for (const mark of marks) {
    const distance = Math.max(mark.from - time, time - mark.to, 0);
    if (distance <= reach) [nearest, reach] = [mark, distance];
  }
  return nearest;
}

/** Marks in runs that no gap interrupts. */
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
  const [middle, half] = [(from + to) / 2 + (to - from) * shift, ((to - from) * scale) / 2];
  return [middle - half, middle + half];
}

export function seriesColour(index: number): string {
  return `--series-${index % 8}`;
}
