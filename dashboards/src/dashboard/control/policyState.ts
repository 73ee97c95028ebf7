/** Tells apart the policy that a gateway runs, the one that is ordered, and the user's draft. */

import type { StreamStatus } from "../../shared/apiTypes";

/** A policy's text, with the version that it has or, for a draft, that it began from. */
export interface Versioned {
  version: number;
  text: string;
}

/** An order from this tab. Central does not give the text of an order back. No text means the config file. */
export interface OwnOrder {
  version: number;
  text?: string;
}

export function latestVersion(
  stream: Pick<StreamStatus, "policy_version" | "wanted_policy_version">,
): number {
  return Math.max(stream.policy_version, stream.wanted_policy_version);
}

export interface PolicyState {
  /** What a new draft begins from: the latest order if its text is known, and otherwise what runs. */
  base: Versioned;
  /** The order that the gateway does not run yet, or has refused. `own` is set if this tab made it. */
  order?: { version: number; own?: OwnOrder };
}

/** `running` may be older than `stream` says, while its newer text is loading. */
export function policyState(
  stream: Pick<StreamStatus, "policy_version" | "wanted_policy_version">,
  running: Versioned,
  ownOrder: OwnOrder | undefined,
): PolicyState {
  const version = latestVersion(stream);
  const own = ownOrder?.version === version ? ownOrder : undefined;
  const order = version > stream.policy_version ? { version, own } : undefined;
  if (own?.text !== undefined && version > running.version)
    return { base: { version, text: own.text }, order };
  const isCurrent = running.version === stream.policy_version;
  return { base: isCurrent ? { version, text: running.text } : running, order };
}

/**
 * Returns what an order would overwrite without the user having seen it, or `undefined` if there is nothing.
 * `seen` is the version that the user's text began from.
 */
export function overwriteWarning(
  stream: Pick<StreamStatus, "policy_version" | "wanted_policy_version" | "policy_error">,
  seen: number,
  ownOrder: OwnOrder | undefined,
): string | undefined {
  const version = latestVersion(stream);
  if (version === ownOrder?.version) return undefined;
  if (version !== seen) return `The policy was changed to version ${version} after this draft began.`;
  const isPending = version > stream.policy_version && stream.policy_error === null;
  return isPending
    ? `Version ${version} was ordered elsewhere and is pending, and its text cannot be shown.`
    : undefined;
}
