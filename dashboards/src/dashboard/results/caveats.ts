/** Finds the rows of an answer that must not pass for certain and measured ones. */

import type { Answer } from "../answer";

/** A `possible` row may not belong in the answer. Gap filling has added or completed a `filled` one. */
export type Caveat = "possible" | "filled";

/** Returns the caveats of each row that has any, by the row's index. */
export function caveatsOf(answer: Pick<Answer, Caveat>): Map<number, Caveat[]> {
  const caveats = new Map<number, Caveat[]>();
  for (const caveat of ["possible", "filled"] as const) {
    for (const index of answer[caveat] ?? []) caveats.set(index, [...(caveats.get(index) ?? []), caveat]);
  }
  return caveats;
}
