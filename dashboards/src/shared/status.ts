/** What central says of the fleet. central/openapi.json describes each field. */

export interface Missing {
  gateway: string;
  stream: string;
  state: "outstanding" | "lost";
  kind: "uncut" | "backlog" | "lagging" | "offline" | "thinned" | "dropped" | "unobserved";
  from: string | null;
  to: string | null;
  cause: string;
}

/**
 * What has become of a stretch's readings. Of a thinned one, some were left out under load and the others are
 * stored. In an unobserved one the gateway was not listening, so there may have been no readings to miss.
 */
export type Fate = "outstanding" | "thinned" | "unobserved" | "lost";

export function fateOf({ state, kind }: Pick<Missing, "state" | "kind">): Fate {
  return kind === "thinned" || kind === "unobserved" ? kind : state;
}

/** A budget in its present day or month. */
export interface Budget {
  kind: "config" | "central" | "pool";
  budget: string;
  from: string;
  to: string;
  /** For a member of the pool, its quota. */
  limit: number;
  spent: number;
}

/** What the controller lays over a policy. */
export interface Steering {
  period: string | null;
  coarseness: string | null;
  ceilings: Record<string, string>;
  thresholds: Record<string, string[]>;
  alarms: string[];
}

export interface StreamStatus {
  name: string;
  active: boolean;
  policy_version: number;
  wanted_policy_version: number;
  policy_error: string | null;
  module: string | null;
  backlog_frames: number;
  backlog_bytes: number;
  frames: number;
  frame_bytes: number;
  billed_bytes: number;
  raw_billed_bytes: number;
  pinned: boolean;
  steering: Steering | null;
  lagging: boolean;
  ledger: Record<string, number | undefined>;
  missing: Missing[];
  notices: { time: string; topic: string; cause: string; sample: string | null }[];
}

/** Something that keeps a gateway from working as it should. Later releases may add kinds. */
export interface Condition {
  kind: string;
  message: string;
}

export interface Gateway {
  id: string;
  state: "online" | "offline" | "stopped" | "revoked" | "imported";
  last_contact: string | null;
  software: string | null;
  link_bytes: number;
  deployment: number;
  wanted_deployment: number;
  module_error: string | null;
  steering_version: number;
  wanted_steering_version: number;
  budgets: Budget[];
  conditions?: Condition[];
  streams: StreamStatus[];
}

export interface Fleet {
  gateways: Gateway[];
}

export interface ViewProps {
  fleet: Fleet;
  params: URLSearchParams;
  admin: boolean;
}

export function total(
  gateways: readonly Gateway[],
  of: (stream: StreamStatus) => number | undefined,
): number {
  return gateways.flatMap(({ streams }) => streams).reduce((sum, stream) => sum + (of(stream) ?? 0), 0);
}

/** Changes whenever readings are stored, of one stream or of any. */
export function framesOf(gateways: readonly Gateway[], stream?: string): number {
  return total(gateways, ({ name, frame_bytes }) =>
    stream === undefined || name === stream ? frame_bytes : 0,
  );
}

export function takesOrders({ state }: Gateway): boolean {
  return state !== "revoked" && state !== "imported";
}

export function moduleOf({ streams }: Gateway): string {
  return streams.find(({ active }) => active)?.module?.slice(0, 12) ?? "built-in";
}

/** One phrase for each thing that is laid over a policy. */
export function phrasesOf({ period, coarseness, ceilings, thresholds, alarms }: Steering): string[] {
  return [
    ...(period === null ? [] : [`period ${period}`]),
    ...(coarseness === null ? [] : [`tolerances ${coarseness} times the policy's`]),
    ...Object.entries(ceilings).map(([measure, most]) => `tolerance of ${measure} at most ${most}`),
    ...Object.entries(thresholds).map(([measure, values]) => `${measure} split at ${values.join(", ")}`),
    ...alarms.map((name) => `alarm ${name}`),
  ];
}
