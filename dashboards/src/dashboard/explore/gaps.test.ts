/** Tests which cause each gap in a series is given. */

import { expect, test } from "vitest";

import type { Missing } from "../../shared/apiTypes";
import { type Delay, longestWait, shadesOf } from "./gaps";
import { pausesOf } from "./pauses";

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
    { from: 0, to: 10, readings: 11 },
    { from: 11, to: 20, readings: 10 },
    { from: 50, to: 70, readings: 21 },
  ];
  return shadesOf({
    range: [0, 200],
    pauses: pausesOf(marks, 3),
    lastContact: delay === "offline" ? 80 : 100,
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
      pauses: pausesOf([{ from: 0, to: 20, readings: 21 }], 3),
      lastContact: 100,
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

test("the time that a device takes to connect after an outage is not its silence", () => {
  expect(shades("uncut", { ...missing("lost", 21, 40), kind: "unobserved" })).toEqual([
    "Gateway not listening 21-40",
    "No readings 40-50",
    "Sensor silent 70-100",
  ]);
});

test("today's outage does not explain an old gap, and a gap that runs out of view has no cause", () => {
  const found = shadesOf({
    range: [0, 100],
    pauses: pausesOf([{ from: 30, to: 50, readings: 21 }], null),
    missing: [missing("outstanding", 0)],
    delay: "offline",
    longestWait: 20,
    lastContact: 900,
    now: 1000,
  });
  expect(found).toMatchObject([
    { label: "No readings", from: 0, to: 30 },
    { label: "No readings", from: 50, to: 100 },
  ]);
});
