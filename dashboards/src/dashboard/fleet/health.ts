/** What an operator should look at, and how much a gateway saves. */

import { figure } from "../../shared/format";
import { type Gateway, total } from "../status";

/** The causes under which a message's readings are not in the store, though they should be. */
export const LOSSES = ["rejected", "quarantined", "shed", "dropped"];

export function uncounted(gateways: readonly Gateway[]): number {
  return total(gateways, ({ ledger }) => LOSSES.reduce((sum, cause) => sum + (ledger[cause] ?? 0), 0));
}

/** Higher is more urgent, and 0 is well. */
export function urgency(gateway: Gateway): number {
  if (gateway.state === "revoked") return -1;
  if (gateway.state === "offline") return 3;
  if (gateway.module_error !== null || gateway.streams.some(({ policy_error }) => policy_error !== null))
    return 2;
  return Number(gateway.state === "stopped");
}

export function saving(raw: number, sent: number): string {
  return raw > 0 && sent > 0 ? `${figure(raw / sent, 3)}×` : "–";
}
