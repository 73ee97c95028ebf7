/** Tests how gaps in a series are found, and which cause each is given. */

import { expect, test } from "vitest";

import type { Missing } from "../../shared/apiTypes";
import { type Delay, longestPause, longestWait, shadesOf } from "./gaps";

function missing(state: Missing["state"], from: number, to?: number): Missing {
  const text = (time: number) => new Date(time).toISOString();
  return {
    gateway: "g",
    stream: "s",
    cause: "",
    kind: state === "lost" ? "dropped" : "uncut",
    state,
    from: text(from),
    to: to === undefined ? null : text(to),
  };
}

/** Readings from 0 to 20 and from 50 to 70, seen at the time 100. */
function shades(delay: Delay, ...lacking: Missing[]) {
  const marks = [
    { from: 0, to: 10 },
    { from: 11, to: 20 },
    { from: 50, to: 70 },
  ];
  return shadesOf({
    range: [0, 200],
    marks,
    pause: 3,
    missing: lacking,
    delay,
    longestWait: 20,
    now: 100,
  }).map(({ label, from, to }) => `${label} ${from}-${to}`);
}

test("with nothing outstanding every gap is silence, and the future is no gap", () => {
  expect(shades("uncut")).toEqual(["Sensor silent 20-50", "Sensor silent 70-100"]);
});

test("a healthy gateway answers only for its last periods", () => {
  expect(shades("uncut", missing("outstanding", 0))).toEqual([
    "Sensor silent 20-50",
    "Sensor silent 70-80",
    "Not sent yet 80-100",
  ]);
});

test("where periods may have been lengthened, waiting readings are not called silence", () => {
  const steering = { period: "30m", coarseness: null, ceilings: {}, thresholds: {}, alarms: [] };
  const calm = { steering: null, lagging: false };
  const policy = { period_ms: 10, heartbeat_ms: null };
  expect(longestWait(policy, false, calm)).toBe(20);
  const waits = [
    longestWait({ ...policy, heartbeat_ms: 80 }, false, calm),
    longestWait(policy, true, calm),
    longestWait(policy, false, { ...calm, steering }),
    longestWait(policy, false, { ...calm, lagging: true }),
  ];
  for (const wait of waits) {
    const found = shadesOf({
      range: [0, 200],
      marks: [{ from: 0, to: 20 }],
      pause: 3,
      missing: [missing("outstanding", 0)],
      delay: "uncut",
      longestWait: wait,
      now: 100,
    });
    expect(found).toMatchObject([{ label: "Not sent yet", from: 20, to: 100 }]);
  }
});

test("an outage explains what follows the last reading, and a backlog any gap that it may fill", () => {
  expect(shades("offline", missing("outstanding", 0))).toEqual([
    "Sensor silent 20-50",
    "Gateway offline 70-100",
  ]);
  expect(shades("backlog", missing("outstanding", 15))).toEqual([
    "Backlog on its way 20-50",
    "Backlog on its way 70-100",
  ]);
});

test("what is lost is not called silence", () => {
  expect(shades("uncut", missing("lost", 21, 40))).toEqual([
    "Lost 21-40",
    "Sensor silent 40-50",
    "Sensor silent 70-100",
  ]);
});

test("a thinned stretch is neither lost nor silent, though it has readings and pauses", () => {
  expect(shades("uncut", { ...missing("lost", 5, 60), kind: "thinned" })).toEqual([
    "Thinned under load 5-60",
    "Sensor silent 70-100",
  ]);
});

test("time in which the gateway was not listening is neither lost nor silent", () => {
  expect(shades("uncut", { ...missing("lost", 21, 49), kind: "unobserved" })).toEqual([
    "Gateway not listening 21-49",
    "Sensor silent 70-100",
  ]);
});

test("the pause comes from the usual spacing, whatever the gaps", () => {
  const merged = [
    { from: 0, to: 90, readings: 10 },
    { from: 5000, to: 5090, readings: 10 },
  ];
  const single = [0, 60, 120, 9000].map((time) => ({ from: time, to: time, readings: 1 }));
  expect([merged, single, []].map(longestPause)).toEqual([30, 180, 0]);
});
