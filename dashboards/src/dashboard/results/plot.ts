/** Decides how to chart an answer: as lines over time, or as bars. Each numeric column gets a panel, as units differ. */

import { type Layer, type Mark, type Range, seriesColour } from "../../shared/chart/model";
import { type Answer, type Cell, type Interval, intervalOf, timeOf } from "../answer";
import { caveatsOf } from "./caveats";
import { estimateText } from "./cells";

export const MAX_LINES = 8;
export const MAX_BARS = 40;
const MAX_PANELS = 6;

export interface Bar extends Interval {
  label: string;
  cell: Cell;
}

/** `total` counts the lines or bars before the limit. */
export type Panel = { title: string; total: number } & ({ layers: Layer[]; range: Range } | { bars: Bar[] });

export function panelsOf({ columns, rows, possible, filled }: Answer): Panel[] {
  const indices = (fits: (cell: Cell | undefined) => unknown) =>
    [...columns.keys()].filter((index) => rows.some((row) => fits(row[index])));
  const numbers = indices(intervalOf);
  const times = indices((cell) => !Number.isNaN(timeOf(cell)));
  const keys = [...columns.keys()].filter((index) => !numbers.includes(index) && !times.includes(index));
  const labelOf = (row: Cell[]) => keys.map((index) => estimateText(row[index])).join(" · ");
  const start = times[0];
  const end = columns.indexOf("last_time");
  // If each key has only one row, its time (such as when it was last seen) is not a time axis.
  const isTimeline = start !== undefined && new Set(rows.map(labelOf)).size < rows.length;
  const drawn = end < 0 ? numbers : numbers.filter((index) => columns[index] !== "readings");
  const caveats = caveatsOf({ possible, filled });
  // One width for all lines, as a sparse line has no two neighbouring buckets to show it.
  const bucket = isTimeline && end < 0 ? minStep(rows.map((row) => timeOf(row[start]))) : undefined;

  return drawn.slice(0, MAX_PANELS).map((column) => {
    const title = columns[column] ?? "";
    const points = rows.flatMap((row, index) => {
      const interval = intervalOf(row[column]);
      const caveat = caveats.get(index)?.join(", ");
      const label = (labelOf(row) || title) + (caveat === undefined ? "" : ` (${caveat})`);
      return interval ? [{ ...interval, row, label, cell: row[column] ?? null }] : [];
    });
    if (!isTimeline) return { title, total: points.length, bars: points.slice(0, MAX_BARS) };
    const lines = new Map<string, Mark[]>();
    for (const { row, label, value, low, high } of points) {
      const from = timeOf(row[start]);
      if (Number.isNaN(from)) continue;
      const marks = lines.get(label) ?? lines.set(label, []).get(label);
      marks?.push({ from, to: timeOf(row[end]) || from, value, low, high, joined: false });
    }
    const layers = [...lines].slice(0, MAX_LINES).map(([label, marks], index): Layer => ({
      label,
      colour: seriesColour(index),
      style: end < 0 ? "line" : "boxes",
      marks: joined(marks, bucket),
    }));
    return { title, total: lines.size, layers, range: rangeOf(layers) };
  });
}

function minStep(times: number[]): number {
  const rising = [...new Set(times)].filter(Number.isFinite).sort((a, b) => a - b);
  const steps = rising.slice(1).map((time, index) => time - (rising[index] ?? time));
  return steps.reduce((least, step) => Math.min(least, step), steps[0] ?? 0);
}

/** Sorts marks, and joins neighbouring buckets, or items that are no further apart than is usual among them. */
function joined(marks: Mark[], bucket: number | undefined): Mark[] {
  marks.sort((a, b) => a.from - b.from);
  const steps = marks.map((mark, index) => mark.from - (marks[index - 1]?.to ?? -Infinity));
  const positive = steps.filter((step) => step > 0 && step < Infinity).sort((a, b) => a - b);
  const usual = bucket ?? positive[(positive.length - 1) >> 1] ?? 0;
  return marks.map((mark, index) => ({ ...mark, joined: (steps[index] ?? Infinity) <= usual * 1.5 }));
}

function rangeOf(layers: Layer[]): Range {
  const from = Math.min(...layers.map(({ marks }) => marks[0]?.from ?? Infinity));
  const to = Math.max(...layers.map(({ marks }) => marks.at(-1)?.to ?? -Infinity));
  return from < to ? [from, to] : [from - 1000, from + 1000];
}
