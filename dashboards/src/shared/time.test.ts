/** Tests times in zones, above all where the clocks change. */

import { expect, test } from "vitest";

import { dateTime, fromWallClock, timeSpan, withTimesIn } from "./time";

const NEW_YORK = "America/New_York";
const at = (text: string) => Date.parse(`${text}Z`);

test("a time names its zone", () => {
  const time = at("2026-12-01T00:00:00.250");
  expect(["UTC", NEW_YORK, "Asia/Kolkata"].map((zone) => dateTime(time, zone))).toEqual([
    "2026-12-01 00:00:00.250 UTC",
    "2026-11-30 19:00:00.250 EST",
    "2026-12-01 05:30:00.250 GMT+5:30",
  ]);
});

test("a span tells the two passes of a repeated hour apart", () => {
  expect(timeSpan(at("2026-11-01T05:30"), at("2026-11-01T06:30"), NEW_YORK)).toBe(
    "2026-11-01 01:30:00 EDT – 01:30:00 EST",
  );
});

test("a reading of the wall clock is found on both sides of a change, and within it", () => {
  const readings = ["2026-11-01T01:30", "2026-11-01T02:00", "2026-03-08T02:00", "2026-03-08T03:00"];
  expect(readings.map((reading) => fromWallClock(at(reading), NEW_YORK))).toEqual(
    ["2026-11-01T05:30", "2026-11-01T07:00", "2026-03-08T07:00", "2026-03-08T07:00"].map(at),
  );
});

test("the times in a sentence move to the zone, and what is no time stays", () => {
  expect(withTimesIn("since 2026-12-01T00:00:00.123456Z, not 2026-13-01T00:00:00Z", NEW_YORK)).toBe(
    "since 2026-11-30 19:00:00 EST, not 2026-13-01T00:00:00Z",
  );
});
