/** How much of a budget is gone. */

import type { Budget, Gateway } from "../shared/status";
import type { Tone } from "../shared/ui";

const NEARLY = 0.9;

export function usedOf({ spent, limit }: Budget): number {
  return limit > 0 ? spent / limit : 1;
}

/** The one of which most is gone. A gateway keeps to all that it has. */
export function tightest({ budgets }: Pick<Gateway, "budgets">): Budget | undefined {
  return budgets.toSorted((a, b) => usedOf(b) - usedOf(a))[0];
}

/** A budget is there to be spent, so little left is a worry only if more of the time is left. */
export function toneOf(budget: Budget, now: number): Tone | undefined {
  const [from, to, used] = [Date.parse(budget.from), Date.parse(budget.to), usedOf(budget)];
  if (used >= 1) return "bad";
  return used >= NEARLY && used > (now - from) / (to - from) ? "warn" : undefined;
}
