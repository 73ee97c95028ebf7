/** Judges which gateways need an operator's attention. */

import type { Gateway } from "../../shared/apiTypes";
import { total } from "../../shared/status";
import { toneOf } from "../budgets";

/** The causes under which a message's readings are not in the store, though they should be. */
export const LOSSES = ["rejected", "quarantined", "shed", "dropped"];

/** Returns how many messages are booked under one of the `LOSSES`. */
export function uncounted(gateways: readonly Gateway[]): number {
  return total(gateways, ({ ledger }) => LOSSES.reduce((sum, cause) => sum + (ledger[cause] ?? 0), 0));
}

/** Returns a short name for each kind of condition that a gateway has, known to this release or not. */
export function conditionNames({ conditions = [] }: Pick<Gateway, "conditions">): string[] {
  return [...new Set(conditions.map(({ kind }) => kind.replaceAll("_", " ")))];
}

/** Returns a rank for sorting gateways. Higher is more urgent, 0 is healthy, and -1 is revoked. */
export function urgency(gateway: Gateway): number {
  if (gateway.state === "revoked") return -1;
  if (gateway.state === "offline") return 3;
  if (gateway.conditions?.length) return 2;
  if (gateway.module_error !== null || gateway.streams.some(({ policy_error }) => policy_error !== null))
    return 2;
  const isStrained =
    gateway.streams.some(({ lagging }) => lagging) ||
    gateway.budgets.some((budget) => toneOf(budget, Date.now()));
  return isStrained || gateway.state === "stopped" ? 1 : 0;
}
