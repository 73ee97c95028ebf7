/** Badges that show the states of gateways, and of the orders sent to them, in words as well as colours. */

import type { Gateway, StreamStatus } from "../shared/apiTypes";
import { Badge, type Tone } from "../shared/ui";
import { spentBudget } from "./budgets";

const TONES: Partial<Record<Gateway["state"], Tone>> = { online: "good", offline: "bad", stopped: "warn" };

export function StateBadge(gateway: Gateway) {
  const { state } = gateway;
  return (
    <>
      <Badge tone={TONES[state]}>{state}</Badge>{" "}
      {spentBudget(gateway, Date.now()) && <Badge tone="bad">budget spent</Badge>}
    </>
  );
}

export function LaggingBadge({ streams }: { streams: readonly StreamStatus[] }) {
  return streams.some(({ lagging }) => lagging) ? <Badge tone="warn">lagging</Badge> : null;
}

/** Shows a badge while the controller has orders that the gateway has not confirmed. */
export function OrdersBadge({ steering_version, wanted_steering_version }: Gateway) {
  return steering_version < wanted_steering_version ? <Badge tone="info">orders pending</Badge> : null;
}

export function PolicyVersion({ stream }: { stream: StreamStatus }) {
  const { policy_version: running, wanted_policy_version: wanted, policy_error: error } = stream;
  return (
    <>
      {running === 0 ? "config file" : `version ${running}`}{" "}
      {error !== null ? (
        <Badge tone="bad">version {wanted} refused</Badge>
      ) : (
        wanted > running && <Badge tone="info">version {wanted} pending</Badge>
      )}{" "}
      {stream.pinned && <Badge>pinned</Badge>}{" "}
      {stream.steering !== null && <Badge tone="info">steered</Badge>}
    </>
  );
}

export type Rollout = "running" | "pending" | "failed";

export function rolloutOf({ deployment, wanted_deployment, module_error }: Gateway): Rollout {
  return deployment < wanted_deployment ? "pending" : module_error === null ? "running" : "failed";
}

/** The badge stands beside the module that runs, so it says when it is about another. */
const ROLLOUTS: Record<Rollout, { tone: Tone; text: string }> = {
  running: { tone: "good", text: "running" },
  pending: { tone: "info", text: "new module pending" },
  failed: { tone: "bad", text: "new module failed" },
};

export function RolloutBadge({ gateway }: { gateway: Gateway }) {
  const rollout = rolloutOf(gateway);
  return <Badge tone={ROLLOUTS[rollout].tone}>{ROLLOUTS[rollout].text}</Badge>;
}
