/** Works out how much of a gateway's byte budget is spent, and whether that deserves a warning. */

import type { Budget, Gateway } from "../shared/apiTypes";
import type { Tone } from "../shared/ui";

const WARNING_SHARE = 0.9;

/** Returns the share of a budget that is spent, where 1 is all of it. */
export function spentShare({ spent, limit }: Budget): number {
  return limit > 0 ? spent / limit : 1;
}

/** Returns the budget with the largest share spent. A gateway keeps to all of its budgets at once. */
export function tightest({ budgets }: Pick<Gateway, "budgets">): Budget | undefined {
  return budgets.toSorted((a, b) => spentShare(b) - spentShare(a))[0];
}

/** Returns "bad" for a spent budget, and "warn" for a nearly spent one that is running out faster than its time. */
export function toneOf(budget: Budget, now: number): Tone | undefined {
  const from = Date.parse(budget.from);
  const to = Date.parse(budget.to);
  const used = spentShare(budget);
  if (used >= 1) return "bad";
  return used >= WARNING_SHARE && used > (now - from) / (to - from) ? "warn" : undefined;
}
