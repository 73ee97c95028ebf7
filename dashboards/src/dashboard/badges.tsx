/** Badges that show the states of gateways, and of the orders sent to them, in words as well as colours. */

import type { Gateway, StreamStatus } from "../shared/apiTypes";
import { Badge, type Tone } from "../shared/ui";

const TONES: Partial<Record<Gateway["state"], Tone>> = { online: "good", offline: "bad", stopped: "warn" };

export function StateBadge({ state }: Pick<Gateway, "state">) {
  return <Badge tone={TONES[state]}>{state}</Badge>;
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

export function RolloutBadge({ gateway }: { gateway: Gateway }) {
  const rollout = rolloutOf(gateway);
  return (
    <Badge tone={({ running: "good", pending: "info", failed: "bad" } as const)[rollout]}>{rollout}</Badge>
  );
}
