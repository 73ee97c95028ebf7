/** Helpers for reading the fleet's status, which central sends. The fleet is all of its gateways. */

import type { Fleet, Gateway, Missing, Steering, StreamStatus } from "./apiTypes";

/**
 * What has become of the readings of a time range. In a thinned range, some were left out under load and the
 * others are stored. In an unobserved range the gateway was not listening, so there may have been none to miss.
 */
export type MissingStatus = "outstanding" | "thinned" | "unobserved" | "lost";

export function missingStatusOf({ state, kind }: Pick<Missing, "state" | "kind">): MissingStatus {
  return kind === "thinned" || kind === "unobserved" ? kind : state;
}

/** What each of the dashboard's views is given. `params` are the view's settings from the URL. */
export interface ViewProps {
  fleet: Fleet;
  params: URLSearchParams;
  admin: boolean;
}

/** Returns the sum of one figure over every stream of these gateways. */
export function total(
  gateways: readonly Gateway[],
  of: (stream: StreamStatus) => number | undefined,
): number {
  return gateways.flatMap(({ streams }) => streams).reduce((sum, stream) => sum + (of(stream) ?? 0), 0);
}

/** Returns the bytes of the stored frames of one stream, or of all. Views reload when this changes. */
export function storedBytesOf(gateways: readonly Gateway[], stream?: string): number {
  return total(gateways, ({ name, frame_bytes }) =>
    stream === undefined || name === stream ? frame_bytes : 0,
  );
}

export function takesOrders({ state }: Gateway): boolean {
  return state !== "revoked" && state !== "imported";
}

/** Returns the start of the digest of the relay module that a gateway runs, or "built-in". */
export function moduleOf({ streams }: Gateway): string {
  return streams.find(({ active }) => active)?.module?.slice(0, 12) ?? "built-in";
}

/** Returns a phrase for each setting with which the controller overrides a policy. */
export function phrasesOf({ period, coarseness, ceilings, thresholds, alarms }: Steering): string[] {
  return [
    ...(period === null ? [] : [`period ${period}`]),
    ...(coarseness === null ? [] : [`tolerances ${coarseness} times the policy's`]),
    ...Object.entries(ceilings).map(([measure, most]) => `tolerance of ${measure} at most ${most}`),
    ...Object.entries(thresholds).map(([measure, values]) => `${measure} split at ${values.join(", ")}`),
    ...alarms.map((name) => `alarm ${name}`),
  ];
}
