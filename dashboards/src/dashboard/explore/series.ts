/**
 * Loads one series (one measure of one device) for a range of time. It is shown as its stored items, each of which
 * stands for one or more readings, if those are few, and otherwise as time buckets.
 */

import type { Device, DrillDown, Measure, Missing, StreamTable } from "../../shared/apiTypes";
import type { Mark, Range } from "../../shared/chart/model";
import { DAY, HOUR, MINUTE, SECOND } from "../../shared/format";
import { instant, literal, quoted } from "../../shared/sql";
import { fromWallClock, offsetAt, toWallClock } from "../../shared/time";
import { type Answer, type Cell, ask, intervalOf, timeOf } from "../answer";
import { type Buckets, bucketEnd } from "../results/buckets";
import { estimateText, exactText } from "../results/cells";
import { type Pause, type Piece, isOrdinary, pausesOf } from "./pauses";

export interface Source {
  stream: StreamTable;
  device: Device;
}

export interface Series extends Source {
  measure: Measure;
}

export interface View {
  range: Range;
  marks: Mark[];
  /** For text: the names of the values 0, 1, 2 and so on. */
  levels?: string[];
  /** The width of a bucket in milliseconds, unless the marks are items. */
  bucket?: number;
  readings: number;
  pauses: Pause[];
  missing: Missing[];
}

const BUCKETS = 400;
/** Items are listed if they are few enough to tell apart, or if there are no more readings than this. */
const FEW_ITEMS = 1200;
const FEW_READINGS = 5000;
/** Beyond this many readings, looking for few items would cost more than it is worth. */
const MANY_READINGS = 200_000;
const WIDTHS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((times) => times * unit)),
  ...[1, 2, 3, 6, 12].map((times) => times * HOUR),
];

/** Returns a bucket's width. It is whole periods where that is near enough, as those are exact and read from totals alone. */
function bucketWidth([from, to]: Range, period: number): number {
  const least = (to - from) / BUCKETS;
  const width = WIDTHS.find((each) => each >= least) ?? Math.ceil(least / DAY) * DAY;
  return width * 8 >= period ? Math.ceil(width / period) * period : width;
}

/**
 * Returns the buckets for a range. They follow the zone's clock, unless that would cut the stream's periods, or
 * they are under an hour long, when an hour that the clock repeats would be drawn over itself.
 */
function bucketsFor(range: Range, period: number, zone: string): Buckets {
  const milliseconds = bucketWidth(range, period);
  const followsZone = milliseconds >= HOUR && range.every((time) => offsetAt(time, zone) % period === 0);
  return { months: 0, milliseconds, zone: followsZone ? zone : "UTC" };
}

/** Widens a range to whole buckets. */
function wholeBuckets([from, to]: Range, { milliseconds, zone }: Buckets): Range {
  const edge = (time: number, round: (value: number) => number) =>
    fromWallClock(round(toWallClock(time, zone) / milliseconds) * milliseconds, zone);
  return [edge(from, Math.floor), edge(to, Math.ceil)];
}

/** Returns the FROM and WHERE clauses that select a device's rows. */
function fromWhereSql({ stream, device }: Source, range?: Range): string {
  const values = new Map(Object.entries(device.dimensions));
  const conditions = stream.dimensions.map((name) => {
    const value = values.get(name);
    return `${quoted(name)} ${value === undefined ? "IS NULL" : `= ${literal(value)}`}`;
  });
  if (range) conditions.push(`time >= ${instant(range[0])}`, `time < ${instant(range[1])}`);
  return `FROM ${quoted(stream.name)} WHERE ${[`gateway = ${literal(device.gateway)}`, ...conditions].join(" AND ")}`;
}

function columnOf({ name, text }: Measure): string {
  return quoted(name) + (text ? "::text" : "");
}

/** Places cells on the value axis. Text states are numbered as they are met, and numbers keep their interval. */
function scale(measure: Measure) {
  const levels = new Map<string, number>();
  const place = (cell: Cell | undefined) => {
    if (!measure.text) return intervalOf(cell);
    if (cell === null) return undefined;
    // A state that looks like a time is shown as the device sent it.
    const text = typeof cell === "string" ? cell : estimateText(cell, "UTC");
    const value = levels.get(text) ?? levels.set(text, levels.size).size - 1;
    return { value, low: value - 0.3, high: value + 0.3, text };
  };
  return { place, levels: () => (measure.text ? [...levels.keys()] : undefined) };
}

type Unjoined = Piece & Omit<Mark, "joined">;

function itemsOf(answer: Answer, measure: Measure) {
  const { place, levels } = scale(measure);
  const pieces = answer.rows.flatMap(([first, last, readings, cell]): Unjoined[] => {
    const band = place(cell);
    return band
      ? [
          {
            text: exactText(cell),
            ...band,
            from: timeOf(first),
            to: timeOf(last),
            readings: intervalOf(readings)?.value ?? 1,
          },
        ]
      : [];
  });
  return { pieces, levels: levels() };
}

function bucketsOf(answer: Answer, measure: Measure, buckets: Buckets) {
  const { place, levels } = scale(measure);
  const pieces = answer.rows.flatMap(([start, readings, cell, min, max]): Unjoined[] => {
    const band = place(cell);
    const from = timeOf(start);
    if (!band) return [];
    const low = intervalOf(min)?.low ?? band.low;
    const high = intervalOf(max)?.high ?? band.high;
    return [
      { ...band, low, high, from, to: bucketEnd(from, buckets), readings: intervalOf(readings)?.value ?? 1 },
    ];
  });
  return { pieces, levels: levels(), bucket: buckets.milliseconds };
}

/** Returns false if the stream has its own `last_time` or `readings`, which hide the columns that describe an item. */
function canListItems({ dimensions, measures }: StreamTable): boolean {
  const names = [...dimensions, ...measures.map(({ name }) => name)];
  return !names.includes("last_time") && !names.includes("readings");
}

export async function loadView(
  series: Series,
  range: Range,
  zone: string,
  signal: AbortSignal,
): Promise<View> {
  const { measure, device } = series;
  const column = columnOf(measure);
  const buckets = bucketsFor(range, device.period_ms ?? MINUTE, zone);
  const whole = wholeBuckets(range, buckets);
  const bucketSql = `time_bucket('${buckets.milliseconds}ms', time, ${literal(buckets.zone)})`;
  const [values, keys] = measure.text
    ? [column, "1, 3"]
    : [`avg(${column}), min(${column}), max(${column})`, "1"];
  const totals = await ask(
    `SELECT ${bucketSql}, count(${column}), ${values} ${fromWhereSql(series, whole)} GROUP BY ${keys}`,
    signal,
  );
  const readingsIn = (pieces: Piece[]) => pieces.reduce((sum, piece) => sum + piece.readings, 0);
  let found: { pieces: Unjoined[]; levels?: string[]; bucket?: number } = bucketsOf(totals, measure, buckets);

  const readings = readingsIn(found.pieces);
  if (readings > 0 && readings <= MANY_READINGS && canListItems(series.stream)) {
    const most = readings <= FEW_READINGS ? FEW_READINGS : FEW_ITEMS;
    const items = await ask(
      `SELECT time, last_time, readings, ${column} ${fromWhereSql(series, whole)} AND ${column} IS NOT NULL LIMIT ${most + 1}`,
      signal,
    );
    if (items.rows.length <= most) found = itemsOf(items, measure);
  }

  const pieces = found.pieces.sort((a, b) => a.from - b.from);
  const pauses = pausesOf(pieces, device.max_gap_ms);
  const marks = pieces.map((piece, index) => {
    const before = pauses[index];
    return { ...piece, joined: !measure.text && before !== undefined && isOrdinary(before) };
  });
  const visible = marks.filter((mark) => mark.to >= range[0] && mark.from < range[1]);
  return { ...found, range, marks, pauses, readings: readingsIn(visible), missing: totals.missing ?? [] };
}

/**
 * Has central fetch the range's raw readings from the gateway, by asking for exact aggregates. These three are all
 * exact only when every reading is, and their answer is one row however many readings there are.
 */
export async function fetchExact(series: Series, range: Range): Promise<DrillDown | undefined> {
  const list = ["count", "sum", "var_pop"].map((name) => `${name}(${columnOf(series.measure)})`).join(", ");
  return (await ask(`SELECT ${list} ${fromWhereSql(series, range)}`, undefined, 0)).drill_down;
}

/** Returns the range from a device's first reading to its last, or `undefined` if it has none. */
export async function lifetime(source: Source, signal?: AbortSignal): Promise<Range | undefined> {
  const { rows } = await ask(`SELECT min(time), max(time) ${fromWhereSql(source)}`, signal);
  const from = timeOf(rows[0]?.[0]);
  const to = timeOf(rows[0]?.[1]);
  return Number.isNaN(from) ? undefined : [from, to + SECOND];
}
