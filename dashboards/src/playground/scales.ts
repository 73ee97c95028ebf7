/** Maps the sliders' positions to tolerances, periods and levels of detail. */

import { DAY, HOUR, MINUTE, SECOND } from "../shared/format";
import type { Detail, Measure } from "./relay/module";

/** Position 0 is lossless. The rest rise from 0.02% to 20% of a measure's spread, ten to a decade. */
export const TOLERANCE_STEPS = 31;
/** The slider's first position, which is 2% of the spread. */
export const FIRST_TOLERANCE = 21;
const MIN_SPREAD_SHARE = 0.0002;

export function toleranceAt(position: number, { spread }: Pick<Measure, "spread">): string {
  if (position === 0) return "0";
  return String(Number((spread * MIN_SPREAD_SHARE * 10 ** ((position - 1) / 10)).toPrecision(2)));
}

export function tolerancesAt(position: number, measures: readonly Measure[]): Record<string, string> {
  const numeric = measures.filter((measure) => measure.numeric);
  return Object.fromEntries(numeric.map((measure) => [measure.name, toleranceAt(position, measure)]));
}

/** Returns a tolerance's position. A relative tolerance has no fixed size, so its worst error is used instead. */
export function positionOf(tolerance: string, measure: Pick<Measure, "spread" | "worstError">): number {
  const size = Number.isNaN(Number(tolerance)) ? measure.worstError : Number(tolerance);
  if (size <= 0 || measure.spread === 0) return 0;
  const position = Math.round(1 + 10 * Math.log10(size / measure.spread / MIN_SPREAD_SHARE));
  return Math.max(1, Math.min(TOLERANCE_STEPS, position));
}

const UNITS = { s: SECOND, m: MINUTE, h: HOUR, d: DAY };
const lengths = (unit: keyof typeof UNITS, ...amounts: number[]) =>
  amounts.map((amount) => ({ text: `${amount}${unit}`, length: amount * UNITS[unit] }));

export const PERIODS = [
  ...lengths("s", 5, 10, 15, 30),
  ...lengths("m", 1, 2, 5, 10, 15, 30),
  ...lengths("h", 1, 2, 6, 12),
  ...lengths("d", 1),
];

export const DETAILS: readonly { name: Detail; meaning: string }[] = [
  { name: "totals", meaning: "Only each period's count, sum, minimum and maximum. Tolerances do not apply." },
  { name: "bounded", meaning: "Each series gets its own bands, at most two tolerances wide." },
  { name: "exact", meaning: "A device's measures are cut together, and each item keeps its exact mean." },
  { name: "raw", meaning: "Nothing is merged: every reading is sent, tightly packed." },
];

export function usesTolerances(detail: Detail): boolean {
  return detail !== "totals";
}
