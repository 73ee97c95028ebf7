/** Sends SQL to central and reads the answer's cells. Numbers stay text, as a double would round 64-bit counters. */

import { request } from "../shared/api";
import type * as Api from "../shared/apiTypes";

/** A response as `parseKeepingDigits` returns it: every number under `value`, `low` or `high` is text. */
export type KeepingDigits<T> = T extends object
  ? { [Key in keyof T]: Key extends "value" | "low" | "high" ? AsText<T[Key]> : KeepingDigits<T[Key]> }
  : T;
type AsText<T> = T extends number ? string : T;

/** A number, or a time that is not known exactly. An unbounded end is null. */
export type Bounds = KeepingDigits<Api.Interval>;
export type Cell = KeepingDigits<Api.Cell>;
export type Answer = KeepingDigits<Api.Answer>;

/**
 * Parses JSON, with the numbers under `value`, `low` and `high` as text. Inside a JSON string every quote is
 * escaped, so the pattern can only match a key.
 */
export function parseKeepingDigits(text: string): unknown {
  return JSON.parse(text.replace(/([{,]"(?:value|low|high)":)(-?\d[\d.eE+-]*)/g, '$1"$2"'));
}

/** Runs a query. With `within`, central first fetches raw readings until no interval is wider than that. */
export async function ask(sql: string, signal?: AbortSignal, within?: number): Promise<Answer> {
  const body: Api.QueryRequest = { sql, within };
  const response = await request("query", { method: "POST", body, signal });
  return parseKeepingDigits(await response.text()) as Answer;
}

export function isBounds(cell: Cell | undefined): cell is Bounds {
  return typeof cell === "object" && cell !== null && "value" in cell;
}

const TIME = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$/;

/** Returns a cell's estimated time in milliseconds since 1970, or NaN if the cell is not a time. */
export function timeOf(cell: Cell | undefined): number {
  const text = isBounds(cell) ? cell.value : cell;
  return typeof text === "string" && TIME.test(text) ? Date.parse(text) : NaN;
}

export interface Interval {
  value: number;
  low: number;
  high: number;
}

/** Returns a cell's bounds as doubles, for drawing, or `undefined` if the cell is not a number. */
export function intervalOf(cell: Cell | undefined): Interval | undefined {
  if (!isBounds(cell) || TIME.test(cell.value)) return undefined;
  return {
    value: Number(cell.value),
    low: Number(cell.low ?? -Infinity),
    high: Number(cell.high ?? Infinity),
  };
}
