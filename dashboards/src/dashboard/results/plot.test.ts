/** Tests which kind of chart is chosen for an answer. */

import { expect, test } from "vitest";

import type { Cell } from "../answer";
import { panelsOf } from "./plot";

const exactly = (value: number): Cell => ({ value: `${value}`, low: `${value}`, high: `${value}` });
const minute = (number: number) => `2026-01-01T00:0${number}:00Z`;
const panel = (rows: Cell[][]) =>
  panelsOf({ columns: ["when", "device", "flow"], rows, complete: true }, "UTC")[0];

test("a line breaks where a bucket is absent or null", () => {
  const drawn = panel([8, 0, 1, 2, 4, 5, 6, 7].map((at) => [minute(at), "a", at === 6 ? null : exactly(at)]));
  const marks = drawn && "layers" in drawn ? drawn.layers[0]?.marks : [];
  expect(marks?.filter(({ joined }) => !joined).map(({ value }) => value)).toEqual([0, 4, 7]);
});

test("one row for each key is drawn as bars, even beside a time", () => {
  const rows = ["a", "b"].map((device, at) => [minute(at), device, exactly(at)]);
  expect(panel(rows)).toMatchObject({ bars: [{ label: "a" }, { label: "b", value: 1 }] });
});

test("a line breaks even where most buckets are absent", () => {
  const drawn = panel([0, 1, 3, 6, 9].map((at) => [minute(at), "a", exactly(at)]));
  const joined = [false, true, false, false, false].map((each) => ({ joined: each }));
  expect(drawn).toMatchObject({ layers: [{ marks: joined }] });
});

test("a row that is only possible is never drawn as a certain one", () => {
  const draw = (rows: Cell[][]) =>
    panelsOf({ columns: ["a", "b", "c"], rows, complete: true, possible: [1] }, "UTC");
  expect(draw(["a", "b"].map((device) => [minute(0), device, exactly(1)]))).toMatchObject([
    { bars: [{ label: "a" }, { label: "b (possible)" }] },
  ]);
  expect(draw([0, 1, 2].map((at) => [minute(at), "a", exactly(at)]))).toMatchObject([
    { layers: [{ label: "a", marks: [{}, { joined: false }] }, { label: "a (possible)" }] },
  ]);
});

test("a row that was filled in is never drawn as a measured one", () => {
  const draw = (rows: Cell[][], possible?: number[]) =>
    panelsOf({ columns: ["a", "b", "c"], rows, complete: true, filled: [1, 2], possible }, "UTC");
  expect(draw([0, 1, 2, 3].map((at) => [minute(at), "a", exactly(at)]))).toMatchObject([
    {
      layers: [
        { label: "a", marks: [{ value: 0 }, { value: 3, joined: false }] },
        { label: "a (filled)", marks: [{ value: 1 }, { value: 2, joined: true }] },
      ],
    },
  ]);
  const devices = ["a", "b", "c"].map((device) => [minute(0), device, exactly(1)]);
  expect(draw(devices, [2])).toMatchObject([
    { bars: [{ label: "a" }, { label: "b (filled)" }, { label: "c (possible, filled)" }] },
  ]);
});

test("evenly spaced buckets are not joined if the query's buckets are narrower", () => {
  const rows = [0, 3, 6].map((at) => [minute(at), exactly(at)]);
  const draw = (width: string) =>
    panelsOf(
      { columns: ["t", "flow"], rows, complete: true },
      "UTC",
      `SELECT time_bucket('${width}', time) AS t`,
    );
  const marks = (...joins: boolean[]) => [{ layers: [{ marks: joins.map((joined) => ({ joined })) }] }];
  expect(draw("1m")).toMatchObject(marks(false, false, false));
  expect(draw("3m")).toMatchObject(marks(false, true, true));
});

test("a flag names its groups, and a count stays a value", () => {
  const rows = [0, 1].map((open) => ["a", exactly(7 + open), exactly(open)]);
  expect(panelsOf({ columns: ["device", "n", "open"], rows, complete: true }, "UTC")).toMatchObject([
    { title: "n", bars: [{ label: "a · open = 0" }, { label: "a · open = 1" }] },
  ]);
});
