/** Tests which pauses between readings are gaps. */

import { expect, test } from "vitest";

import { isOrdinary, pausesOf } from "./pauses";

const single = (...times: number[]) => times.map((time) => ({ from: time, to: time, readings: 1 }));
const gaps = (...call: Parameters<typeof pausesOf>) =>
  pausesOf(...call)
    .slice(1, -1)
    .filter((pause) => !isOrdinary(pause))
    .map(({ from, to }) => `${from}-${to}`);

test("the limit comes from the usual spacing, whatever the gaps", () => {
  const merged = [
    { from: 0, to: 90, readings: 10 },
    { from: 5000, to: 5090, readings: 10 },
  ];
  expect(pausesOf(merged, null).map(({ limit }) => limit)).toEqual([30, 30, 30]);
  expect(pausesOf(single(0, 60, 120, 9000), null)[3]).toEqual({ from: 120, to: 9000, limit: 180 });
});

test("a sensor that slows down has no gap", () => {
  expect(gaps([{ from: 0, to: 600, readings: 601 }, ...single(660, 720, 780)], null)).toEqual([]);
});

test("a stray reading does not hide the silence on either side of it", () => {
  const pieces = [{ from: 0, to: 9, readings: 10 }, ...single(500), { from: 900, to: 909, readings: 10 }];
  expect(gaps(pieces, null)).toEqual(["9-500", "500-900"]);
});

test("one reading tells no limit, and the policy's always holds", () => {
  expect(pausesOf(single(0), null).map(({ limit }) => limit)).toEqual([undefined, undefined]);
  expect(gaps(single(0, 60, 120), 30)).toEqual(["0-60", "60-120"]);
});
