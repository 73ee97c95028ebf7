/** Formats an answer's cells as text. Bounds are rounded outward, so a shortened interval contains the full one. */

import { dateTime } from "../../shared/time";
import { type Bounds, type Cell, isBounds, timeOf } from "../answer";

const DIGITS = 6;

/** Drops decimals past six significant digits, but keeps two. `toward` is -1 to round down and 1 to round up. */
export function shortened(text: string, toward: -1 | 0 | 1): string {
  const [, sign = "", whole, fraction] = /^(-?)(\d+)\.(\d+)$/.exec(text) ?? [];
  if (whole === undefined || fraction === undefined) return text;
  const places = Math.max(2, whole === "0" ? fraction.search(/[1-9]/) + DIGITS : DIGITS - whole.length);
  const dropped = fraction.slice(places);
  if (!/[1-9]/.test(dropped)) return text;
  const awayFromZero = toward === 0 ? dropped >= "5" : toward > 0 === (sign === "");
  const digits = (BigInt(whole + fraction.slice(0, places)) + (awayFromZero ? 1n : 0n))
    .toString()
    .padStart(places + 1, "0");
  return `${sign}${digits.slice(0, -places)}.${digits.slice(-places)}`;
}

export function isInexact(cell: Cell): cell is Bounds {
  return isBounds(cell) && (cell.low === null || cell.low !== cell.high);
}

/** Returns every digit of an exact number, which a double might round, or `undefined` for any other cell. */
export function exactText(cell: Cell | undefined): string | undefined {
  return isBounds(cell) && cell.low !== null && cell.low === cell.high ? cell.value : undefined;
}

export function estimateText(cell: Cell | undefined, zone: string): string {
  const time = timeOf(cell);
  if (!Number.isNaN(time)) return dateTime(time, zone);
  // With no interval beside it, a shortened number would pass for exact.
  if (isBounds(cell)) return exactText(cell) ?? shortened(cell.value, 0);
  if (cell === null || cell === undefined) return "–";
  return typeof cell === "object" ? cell.one_of.join(" or ") : String(cell);
}

export function boundsText({ low, high }: Bounds, zone: string): string {
  const end = (text: string | null, toward: -1 | 1) => {
    if (text === null) return toward < 0 ? "-∞" : "∞";
    const time = timeOf(text);
    if (Number.isNaN(time)) return shortened(text, toward);
    // Parsing drops what is finer than a millisecond, so an upper bound has to be rounded up.
    const roundsUp = toward > 0 && /\.\d{3}0*[1-9]/.test(text);
    return dateTime(roundsUp ? time + 1 : time, zone);
  };
  return `${end(low, -1)} to ${end(high, 1)}`;
}
