/** Tests the playground's calculations that need no browser. */

import { expect, test } from "vitest";

import { show } from "./intervals";
import { streamName } from "./opening";
import { bytesOf, draftOf } from "./payloads";
import type { Digits } from "./relay/module";
import { splitRemedies, withRemedy } from "./remedies";
import { TOLERANCE_STEPS, positionOf, toleranceAt } from "./scales";
import { fitted, wholePeriods } from "./windows";

const shown = (low: Digits | null, truth: Digits, high: Digits | null) =>
  show({ name: "avg", answer: { low, value: truth, high }, truth });

test("an interval is rounded outward, however large its numbers", () => {
  expect(shown("1.23999", "1.24", "2.50001")).toMatchObject({ interval: "1.23 to 2.51", truth: "1.24" });
  expect(shown("-2.50001", "-2", "-1.23999").interval).toBe("-2.51 to -1.23");
  expect(shown("9007199254740993", "9007199254740995", "9007199254740997").interval).toBe(
    "9,007,199,254,740,993 to 9,007,199,254,740,997",
  );
  expect(shown("0.5", "1", null)).toMatchObject({ interval: "0.500 to ∞", place: undefined });
});

test("an exact answer keeps its whole part", () => {
  const whole = "18446744073709551615";
  expect(shown(whole, whole, whole)).toEqual({
    value: "18,446,744,073,709,551,615",
    truth: "18,446,744,073,709,551,615",
  });
});

test("each position of the tolerance slider is found again from its tolerance", () => {
  for (const spread of [3e-9, 0.52, 1, 52.5, 7e13]) {
    for (let position = 0; position <= TOLERANCE_STEPS; position++) {
      expect(positionOf(toleranceAt(position, { spread }), { spread, worstError: NaN })).toBe(position);
    }
  }
});

test("a window stays within the series, and keeps its length if it can", () => {
  expect(fitted([-50, 50], [0, 1000])).toEqual([0, 100]);
  expect(fitted([-5000, 5000], [0, 1000])).toEqual([0, 1000]);
  expect(fitted([7, 7], [0, 1000])).toEqual([7, 8]);
  expect(fitted([1400, 61_400], [0, 100_000])).toEqual([1000, 61_000]);
  expect(wholePeriods([-1, 61], 60)).toEqual([-60, 120]);
});

test("a stream is named after its file", () => {
  expect(["Pump 1.v2.CSV", "Größe.csv", ".csv", ""].map(streamName)).toEqual([
    "pump_1_v2",
    "größe",
    "_csv",
    "readings",
  ]);
  expect(streamName("温".repeat(99))).toBe("温".repeat(21));
});

test("hex is read as tools print it, and a payload that is not text is shown as hex", () => {
  const read = (payload: string) => [...bytesOf({ topic: "", payload, spelling: "hex" })];
  for (const hex of ["a1ff00", "A1 FF\n00", "0xa1, 0xff, 0x00", "\\xa1\\xff\\x00", "a1:ff:00"]) {
    expect(read(hex)).toEqual([0xa1, 0xff, 0]);
  }
  expect(() => read("a1f")).toThrow("pairs");
  expect(draftOf("", [0xa1, 0xff, 0])).toMatchObject({ payload: "a1ff00", spelling: "hex" });
});

test("a remedy replaces the keys that it sets, outside tables only, or else the whole policy", () => {
  const error =
    'it is unclear\nTo settle it…\n\n  # This.\n  time = "a"\n\n  # That.\n  name = "b"\n  time = "b"';
  const { problem, remedies } = splitRemedies(error);
  expect(problem).toBe("it is unclear");
  expect(
    remedies.map((remedy) => withRemedy('name = "x"\ntime = "t"\n[units]\ntime = "s"\n', remedy)),
  ).toEqual(['time = "a"\nname = "x"\n[units]\ntime = "s"\n', 'name = "b"\ntime = "b"\n']);
});
