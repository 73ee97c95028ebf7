/** Says why each gap in a series has no readings, as far as central knows. */

import type { Device, Missing, StreamStatus } from "../../shared/apiTypes";
import type { Range, Shade } from "../../shared/chart/model";
import { MINUTE } from "../../shared/format";
import { missingStatusOf } from "../../shared/status";
import type { Pause } from "./pauses";

const GAPS = {
  unexplained: { label: "No readings", colour: "--muted", pattern: "plain" },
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
  pauses: readonly Pause[];
  missing: readonly Missing[];
  delay: Delay;
  /** How long a reading may wait at a healthy gateway. */
  longestWait: number;
  /** When the gateway was last known to be connected. */
  lastContact: number;
  now: number;
}

interface Stretch {
  from: number;
  to: number;
}

function stretchOf({ from, to }: Missing, now: number): Stretch {
  return { from: from === null ? -Infinity : Date.parse(from), to: to === null ? now : Date.parse(to) };
}

/** Returns the time from which a gap may be due to readings that the gateway has not delivered. */
function awaitedFrom({ pauses, missing, delay, longestWait, lastContact, now }: Situation): number {
  const outstanding = missing.filter(({ state }) => state === "outstanding");
  const reported = Math.min(...outstanding.map((each) => stretchOf(each, now).from));
  // A backlog arrives out of order, so it may fill any gap.
  if (delay === "backlog" || outstanding.some(({ kind }) => kind === "backlog")) return reported;
  // After late readings a gateway reports a long past as outstanding, but it sent all that it had while connected.
  return Math.max(reported, lastContact - longestWait, pauses.at(-1)?.from ?? -Infinity);
}

/** Returns the parts of a stretch that none of `covers` overlaps. They are in order of their start. */
function uncovered({ from, to }: Stretch, covers: readonly Stretch[]): Stretch[] {
  const parts: Stretch[] = [];
  let reached = from;
  for (const cover of [...covers, { from: to, to }]) {
    const end = Math.min(cover.from, to);
    if (end > reached) parts.push({ from: reached, to: end });
    reached = Math.max(reached, cover.to);
  }
  return parts;
}

/** Returns a shade for each gap in the range, labelled with its cause. */
export function shadesOf(situation: Situation): Shade[] {
  const { range, pauses, missing, delay, now } = situation;
  // A thinned stretch still has readings, but a pause between them is no proof of silence.
  const lost = missing
    .flatMap((each) => {
      const status = missingStatusOf(each);
      return status === "outstanding" ? [] : { ...GAPS[status], ...stretchOf(each, now) };
    })
    .sort((a, b) => a.from - b.from);
  const unobserved = lost.filter(({ label }) => label === GAPS.unobserved.label);
  const awaited = awaitedFrom(situation);

  const shades: Shade[] = [...lost];
  for (const pause of pauses) {
    // The sensor is blamed only for a pause whose ends are both known, and in all of which the gateway listened.
    // After an outage a device takes a while to connect again, so what borders on one is not its silence.
    const isWhole = Number.isFinite(pause.from) && (Number.isFinite(pause.to) || now <= range[1]);
    const wasObserved = !unobserved.some(({ from, to }) => from < pause.to && to > pause.from);
    const quiet = isWhole && wasObserved ? GAPS.silent : GAPS.unexplained;
    const visible = { from: Math.max(pause.from, range[0]), to: Math.min(pause.to, range[1], now) };
    const isEmptyView = pauses.length === 1;
    const quietLimit = pause.limit ?? (isEmptyView ? 0 : Infinity);
    for (const { from, to } of uncovered(visible, lost)) {
      const turn = Math.min(Math.max(from, awaited), to);
      if (turn - from > quietLimit) shades.push({ ...quiet, from, to: turn });
      if (to > turn && to - from > (pause.limit ?? 0)) shades.push({ ...GAPS[delay], from: turn, to });
    }
  }
  return shades.filter((shade) => shade.to >= range[0] && shade.from <= range[1]);
}
