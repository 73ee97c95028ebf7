/** Tests that cells keep their digits, and that shortened bounds are rounded outward. */

import { expect, test } from "vitest";

import { interval } from "../../shared/format";
import { type Answer, parseKeepingDigits } from "../answer";
import { boundsText, estimateText, shortened } from "./cells";

test("a 64-bit number keeps its digits, and text that looks like a number's JSON is left alone", () => {
  const awkward = '{"value":1,"low":2}';
  const text = `{"rows":[[{"value":18446744073709551615,"low":-1e-7,"high":null},${JSON.stringify(awkward)}]]}`;
  expect((parseKeepingDigits(text) as Answer).rows[0]?.map((cell) => estimateText(cell, "UTC"))).toEqual([
    "18446744073709551615",
    awkward,
  ]);
});

test.each([
  ["20.357142857", "20.3571", "20.3571", "20.3572"],
  ["-20.357192857", "-20.3572", "-20.3572", "-20.3571"],
  ["9.9999999", "9.99999", "10.00000", "10.00000"],
  ["0.000123456789", "0.000123456", "0.000123457", "0.000123457"],
  ["123456789.125", "123456789.12", "123456789.13", "123456789.13"],
  ["2.5", "2.5", "2.5", "2.5"],
  ["1.23456789e-30", "1.23456789e-30", "1.23456789e-30", "1.23456789e-30"],
])("%s is shortened down, to the nearest and up", (text, ...expected) => {
  expect([shortened(text, -1), shortened(text, 0), shortened(text, 1)]).toEqual(expected);
});

test("bounds round outward, and an open end is infinite", () => {
  expect(boundsText({ value: "1", low: null, high: "1.0000001" }, "UTC")).toBe("-∞ to 1.00001");
  expect(interval(-1.2345649, 1234564.9)).toBe("[-1.23457, 1,234,570]");
  expect(interval(0, Infinity)).toBe("[0, ∞]");
});

test("only a number that has an interval beside it is shortened", () => {
  const value = "48.85836712";
  const cells = [value, "49"].map((high) => ({ value, low: value, high }));
  expect(cells.map((cell) => estimateText(cell, "UTC"))).toEqual([value, "48.8584"]);
});
