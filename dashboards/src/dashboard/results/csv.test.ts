/** Tests the parts of the CSV that the browser tests, which compare it with central's, do not reach. */

import { expect, test } from "vitest";

import { csvOf } from "./csv";

test("open bounds are empty, and uncertain rows are marked", () => {
  const rows = [
    [{ value: "-1", low: null, high: "2" }, { one_of: ["a", "b"] }],
    [null, true],
  ];
  expect(csvOf({ columns: ["x", "y"], rows, possible: [0], filled: [1] })).toBe(
    "x,x_low,x_high,y,certain,filled\n-1,,2,one of a | b,false,false\n,,,true,true,true\n",
  );
});

test("a row of one null is not a blank line", () => {
  expect(csvOf({ columns: ["=x"], rows: [[null]] })).toBe(`'=x\n""\n`);
});
