/** Decides how to chart an answer: as lines over time, or as bars. Each numeric column gets a panel, as units differ. */

import { type Layer, type Mark, type Range, seriesColour } from "../../shared/chart/model";
import { type Answer, type Cell, type Interval, intervalOf, timeOf } from "../answer";
import { type Buckets, bucketEnd, bucketsOf } from "./buckets";
import { caveatsOf } from "./caveats";
import { estimateText, exactText } from "./cells";
import { rolesOf } from "./roles";

export const MAX_LINES = 8;
export const MAX_BARS = 40;
const MAX_PANELS = 6;

export interface Bar extends Interval {
  label: string;
  cell: Cell;
}

/** `total` counts the lines or bars before the limit. */
export type Panel = { title: string; total: number } & ({ layers: Layer[]; range: Range } | { bars: Bar[] });

/** `sql` is the answer's query, if that is known. It tells the width of buckets whose column has been renamed. */
export function panelsOf(answer: Answer, zone: string, sql = ""): Panel[] {
  const { columns, rows } = answer;
  const buckets = bucketsOf(answer, sql);
  const { time: start, keys, values } = rolesOf(answer, buckets !== undefined);
  const keyText = (row: Cell[], index: number) => {
    const text = estimateText(row[index], zone);
    return typeof row[index] === "string" ? text : `${columns[index] ?? ""} = ${text}`;
  };
  const labelOf = (row: Cell[]) => keys.map((index) => keyText(row, index)).join(" · ");
  const end = columns.indexOf("last_time");
  // If each key has only one row, its time (such as when it was last seen) is not a time axis.
  const isTimeline = start !== undefined && new Set(rows.map(labelOf)).size < rows.length;
  const drawn = end < 0 ? values : values.filter((index) => columns[index] !== "readings");
  const caveats = caveatsOf(answer);
  // Where the width is unknown, all lines share one guess, as a sparse line has no two neighbours to show it.
  const step = isTimeline && end < 0 ? minStep(rows.map((row) => timeOf(row[start]))) : undefined;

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
    for (const { row, label, cell, value, low, high } of points) {
      const from = timeOf(row[start]);
      if (Number.isNaN(from)) continue;
      const marks = lines.get(label) ?? lines.set(label, []).get(label);
      marks?.push({
        from,
        to: timeOf(row[end]) || from,
        value,
        low,
        high,
        joined: false,
        text: exactText(cell),
      });
    }
    const layers = [...lines].slice(0, MAX_LINES).map(([label, marks], index): Layer => ({
      label,
      colour: seriesColour(index),
      style: end < 0 ? "line" : "boxes",
      marks: buckets && end < 0 ? joinedBuckets(marks, buckets) : joinedBySpacing(marks, step),
    }));
    return { title, total: lines.size, layers, range: rangeOf(layers) };
  });
}

function minStep(times: number[]): number {
  const rising = [...new Set(times)].filter(Number.isFinite).sort((a, b) => a - b);
  const steps = rising.slice(1).map((time, index) => time - (rising[index] ?? time));
  return steps.reduce((least, step) => Math.min(least, step), steps[0] ?? 0);
}

/** Sorts marks, and joins each to the previous one unless a bucket is absent between them. */
function joinedBuckets(marks: Mark[], buckets: Buckets): Mark[] {
  marks.sort((a, b) => a.from - b.from);
  return marks.map((mark, index) => {
    const previous = marks[index - 1];
    return { ...mark, joined: previous !== undefined && mark.from <= bucketEnd(previous.from, buckets) };
  });
}

/** Sorts marks, and joins those that are about `spacing` apart or, without that, as far as is usual among them. */
function joinedBySpacing(marks: Mark[], spacing: number | undefined): Mark[] {
  marks.sort((a, b) => a.from - b.from);
  const steps = marks.map((mark, index) => mark.from - (marks[index - 1]?.to ?? -Infinity));
  const positive = steps.filter((step) => step > 0 && step < Infinity).sort((a, b) => a - b);
  const usual = spacing ?? positive[(positive.length - 1) >> 1] ?? 0;
  return marks.map((mark, index) => ({ ...mark, joined: (steps[index] ?? Infinity) <= usual * 1.5 }));
}

function rangeOf(layers: Layer[]): Range {
  const from = Math.min(...layers.map(({ marks }) => marks[0]?.from ?? Infinity));
  const to = Math.max(...layers.map(({ marks }) => marks.at(-1)?.to ?? -Infinity));
  // The margin keeps a lone mark at either end from being cut in half.
  const margin = (to - from) / 50 || 1000;
  return [from - margin, to + margin];
}
