/** Converts and formats times in an IANA time zone. Times are milliseconds since 1970. */

import { DAY, SECOND } from "./format";

/** A formatter is slow to make, and a table needs one for each of its cells. */
const formatters = new Map<string, Intl.DateTimeFormat>();

function zonePart(time: number, timeZone: string, timeZoneName: "short" | "longOffset"): string {
  const key = `${timeZone} ${timeZoneName}`;
  const formatter = formatters.get(key) ?? new Intl.DateTimeFormat("en-US", { timeZone, timeZoneName });
  formatters.set(key, formatter);
  return formatter.formatToParts(time).find(({ type }) => type === "timeZoneName")?.value ?? timeZone;
}

/** Returns the zone's short name at a time, such as `UTC`, `EST` or `GMT+2`. */
export function zoneName(time: number, zone: string): string {
  return zonePart(time, zone, "short");
}

/** Returns how many milliseconds the zone's clocks are ahead of UTC at a time. */
export function offsetAt(time: number, zone: string): number {
  const [, sign, hours = 0, minutes = 0, seconds = 0] =
    /([+-])(\d+):(\d+)(?::(\d+))?/.exec(zonePart(time, zone, "longOffset")) ?? [];
  const size = ((Number(hours) * 60 + Number(minutes)) * 60 + Number(seconds)) * SECOND;
  return sign === "-" ? -size : size;
}

/** Returns what the zone's clocks show at a time, as the time at which UTC shows the same. */
export function toWallClock(time: number, zone: string): number {
  return time + offsetAt(time, zone);
}

/** Reverses `toWallClock`. A repeated reading gives its first time, and a skipped one a time after the jump. */
export function fromWallClock(reading: number, zone: string): number {
  const byEarlierOffset = reading - offsetAt(reading - DAY, zone);
  const byLaterOffset = reading - offsetAt(reading + DAY, zone);
  const fitting = [byEarlierOffset, byLaterOffset].find((time) => toWallClock(time, zone) === reading);
  return fitting ?? byEarlierOffset;
}

function partsOf(time: number, zone: string) {
  const [date = "", clock = ""] = new Date(toWallClock(time, zone)).toISOString().split("T");
  return { date, clock: clock.replace(/(\.000)?Z$/, ""), name: zoneName(time, zone) };
}

/** Formats a time as `2026-03-10 08:00:17 EDT`, with milliseconds if there are any. */
export function dateTime(time: number, zone: string): string {
  const { date, clock, name } = partsOf(time, zone);
  return `${date} ${clock} ${name}`;
}

/** Formats a range of time. A date or a zone that both ends share is written once. */
export function timeSpan(from: number, to: number, zone: string): string {
  if (Math.floor(from) === Math.floor(to)) return dateTime(from, zone);
  const start = partsOf(from, zone);
  const end = partsOf(to, zone);
  const startName = start.name === end.name ? "" : ` ${start.name}`;
  const endDate = start.date === end.date ? "" : `${end.date} `;
  return `${start.date} ${start.clock}${startName} – ${endDate}${end.clock} ${end.name}`;
}

export function wholeSeconds(time: number): number {
  return Math.floor(time / SECOND) * SECOND;
}

/** Rewrites the RFC 3339 times in one of central's sentences, so that they agree with the times beside it. */
export function withTimesIn(sentence: string, zone: string): string {
  return sentence.replace(/\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z/g, (text) => {
    const time = Date.parse(text);
    return Number.isNaN(time) ? text : dateTime(wholeSeconds(time), zone);
  });
}
