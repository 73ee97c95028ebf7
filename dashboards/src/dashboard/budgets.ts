/** Works out how much of a gateway's byte budget is spent, and whether that deserves a warning. */

import type { Budget, Gateway } from "../shared/apiTypes";
import type { Tone } from "../shared/ui";

const WARNING_SHARE = 0.9;
/** A gateway plans to spend this share of a budget, and may hang up from there on. */
const PLANNED_SHARE = 0.96;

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

/** Returns the spent budget that keeps an offline gateway away the longest, or `undefined` if none does. */
export function spentBudget(
  { state, budgets, remote_commands = [] }: Gateway,
  now: number,
): Budget | undefined {
  // A gateway that takes commands stays connected whatever it has spent.
  if (state !== "offline" || remote_commands.length > 0) return undefined;
  return budgets
    .filter((budget) => spentShare(budget) >= PLANNED_SHARE && Date.parse(budget.to) > now)
    .toSorted((a, b) => Date.parse(b.to) - Date.parse(a.to))[0];
}
