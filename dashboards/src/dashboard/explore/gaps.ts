/** Finds the stretches of a series that have no readings, and says why each has none. */

import type { Device, Missing, StreamStatus } from "../../shared/apiTypes";
import type { Range, Shade } from "../../shared/chart/model";
import { MINUTE } from "../../shared/format";
import { missingStatusOf } from "../../shared/status";

/** Some readings of a series over a range of time: a stored item, or a time bucket. */
export interface Piece {
  from: number;
  to: number;
  readings: number;
}

const GAPS = {
  silent: { label: "Sensor silent", colour: "--muted", pattern: "hatched" },
  uncut: { label: "Not sent yet", colour: "--info", pattern: "plain" },
  backlog: { label: "Backlog on its way", colour: "--info", pattern: "dotted" },
  offline: { label: "Gateway offline", colour: "--warn", pattern: "crossed" },
  thinned: { label: "Thinned under load", colour: "--warn", pattern: "plain" },
  unobserved: { label: "Gateway not listening", colour: "--warn", pattern: "hatched" },
  lost: { label: "Lost", colour: "--bad", pattern: "crossed" },
} as const;

/** Why a gateway has not delivered readings: their period is still open, they are queued, or it is offline. */
export type Delay = "uncut" | "backlog" | "offline";

/** Returns the longest pause that is not a gap: three times the median spacing of the readings. */
export function longestPause(pieces: readonly Piece[]): number {
  const spacings = pieces
    .flatMap((piece, index) => [
      { spacing: (piece.to - piece.from) / (piece.readings - 1), weight: piece.readings - 1 },
      { spacing: piece.from - (pieces[index - 1]?.to ?? Infinity), weight: 1 },
    ])
    .filter(({ spacing, weight }) => spacing > 0 && weight > 0)
    .sort((a, b) => a.spacing - b.spacing);
  let half = spacings.reduce((sum, { weight }) => sum + weight, 0) / 2;
  return 3 * (spacings.find(({ weight }) => (half -= weight) <= 0)?.spacing ?? 0);
}

/**
 * Returns how many milliseconds a reading may wait at a healthy gateway. The policy's period and heartbeat bound
 * that, unless the controller, a budget or load may have lengthened it.
 */
export function longestWait(
  { period_ms, heartbeat_ms }: Pick<Device, "period_ms" | "heartbeat_ms">,
  hasBudget: boolean,
  stream?: Pick<StreamStatus, "steering" | "lagging">,
): number {
  if (hasBudget || stream?.lagging || stream?.steering?.period) return Infinity;
  return 2 * (period_ms ?? MINUTE) + (heartbeat_ms ?? 0);
}

interface Situation {
  range: Range;
  /** The ranges that have readings, in order of their start. */
  marks: readonly { from: number; to: number }[];
  /** A longer time without readings is a gap. */
  pause: number;
  missing: readonly Missing[];
  delay: Delay;
  /** How long a reading may wait at a healthy gateway. */
  longestWait: number;
  now: number;
}

/** Returns a shade for each gap in the range, labelled with its cause. */
export function shadesOf({ range, marks, pause, missing, delay, longestWait, now }: Situation): Shade[] {
  const stretch = ({ from, to }: Missing) => ({
    from: from === null ? -Infinity : Date.parse(from),
    to: to === null ? now : Date.parse(to),
  });
  // A thinned stretch still has readings, but a pause between them is no proof of silence.
  const lost = missing.flatMap((each) => {
    const status = missingStatusOf(each);
    return status === "outstanding" ? [] : { ...GAPS[status], ...stretch(each) };
  });
  let awaited = Math.min(
    ...missing.filter(({ state }) => state === "outstanding").map((each) => stretch(each).from),
  );
  // After late readings a gateway reports a long past as outstanding, but an old gap in it is the sensor's silence.
  if (delay === "uncut") awaited = Math.max(awaited, now - longestWait);
  // An outage explains only what follows the last reading, unless a backlog is arriving out of order.
  if (delay !== "backlog") awaited = Math.max(awaited, marks.at(-1)?.to ?? -Infinity);

  const end = Math.min(range[1], now);
  const shades: Shade[] = [...lost];
  let reached = range[0];
  for (const next of [...marks, ...lost, { from: end, to: end }].sort((a, b) => a.from - b.from)) {
    const from = reached;
    const to = Math.min(next.from, end);
    reached = Math.max(reached, next.to);
    const turn = Math.min(Math.max(from, awaited), to);
    if (turn - from > pause) shades.push({ ...GAPS.silent, from, to: turn });
    if (to > turn && to - from > pause) shades.push({ ...GAPS[delay], from: turn, to });
  }
  return shades.filter((shade) => shade.to >= range[0] && shade.from <= range[1]);
}
