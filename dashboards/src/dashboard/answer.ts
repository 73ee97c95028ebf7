/** Answers to SQL. Numbers stay text, since a double would round 64-bit counters. */

import { request } from "../shared/api";
import type { Missing } from "../shared/status";

/** A number, or a time that is not known exactly. An unbounded end is null. */
export interface Bounds {
  value: string;
  low: string | null;
  high: string | null;
}

export type Cell = null | boolean | string | Bounds | { one_of: string[] };

export interface DrillDown {
  met: boolean;
  slices: number;
  bytes: number;
  notes: string[];
}

export interface Answer {
  columns: string[];
  rows: Cell[][];
  complete: boolean;
  possible?: number[];
  missing?: Missing[];
  drill_down?: DrillDown;
}

/** Inside a JSON string every quote is escaped, so the pattern can only match a key. */
export function parseKeepingDigits(text: string): unknown {
  return JSON.parse(text.replace(/([{,]"(?:value|low|high)":)(-?\d[\d.eE+-]*)/g, '$1"$2"'));
}

export async function ask(sql: string, signal?: AbortSignal, within?: number): Promise<Answer> {
  const response = await request("query", { method: "POST", body: { sql, within }, signal });
  return parseKeepingDigits(await response.text()) as Answer;
}

export function isBounds(cell: Cell | undefined): cell is Bounds {
  return typeof cell === "object" && cell !== null && "value" in cell;
}

const TIME = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$/;

/** The estimate in milliseconds, or NaN if the cell is no time. */
export function timeOf(cell: Cell | undefined): number {
  const text = isBounds(cell) ? cell.value : cell;
  return typeof text === "string" && TIME.test(text) ? Date.parse(text) : NaN;
}

export interface Interval {
  value: number;
  low: number;
  high: number;
}

/** For drawing. Nothing if the cell is no number. */
export function intervalOf(cell: Cell | undefined): Interval | undefined {
  if (!isBounds(cell) || TIME.test(cell.value)) return undefined;
  return {
    value: Number(cell.value),
    low: Number(cell.low ?? -Infinity),
    high: Number(cell.high ?? Infinity),
  };
}
