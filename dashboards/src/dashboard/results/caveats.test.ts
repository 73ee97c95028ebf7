/** Tests which rows of an answer are marked. */

import { expect, test } from "vitest";

import { type Answer, parseKeepingDigits } from "../answer";
import { caveatsOf } from "./caveats";

test("a row may be possible, filled or both", () => {
  const answer = parseKeepingDigits('{"possible":[0,2],"filled":[2,3]}') as Answer;
  expect([...caveatsOf(answer)]).toEqual([
    [0, ["possible"]],
    [2, ["possible", "filled"]],
    [3, ["filled"]],
  ]);
});

test("an answer without either list has no marked row", () => {
  expect(caveatsOf({}).size).toBe(0);
});
